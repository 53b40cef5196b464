#![cfg(test)]

use ballast_link::{Error, Identity, Peer, Wire};
use ballast_pki::{Authority, fresh_key};
use jiff::{SignedDuration, Timestamp};
use tokio::net::TcpListener;

const ORDERS: Peer = Peer::Agent { namespace: "shop", component: "orders" };
type Ends = (Result<Wire<u32, u32>, Error>, Result<Wire<u32, u32>, Error>);

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn authority() -> Authority {
    Authority::create(fresh_key().unwrap(), Timestamp::now(), HOUR).unwrap()
}

fn issue(authority: &Authority, peer: Peer) -> Identity {
    Identity(authority.issue(&[peer.dns_name()], fresh_key().unwrap(), Timestamp::now(), HOUR).unwrap())
}

async fn connect(server: &Identity, client: &Identity) -> Ends {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::join!(
        async { server.accept(listener.accept().await.unwrap().0).await },
        client.dial(address, Peer::Operator)
    )
}

#[tokio::test]
async fn an_agent_can_speak_only_for_its_own_component() {
    let first = authority();
    let reloaded = Authority::restore(&first.stored()).unwrap();
    let (server, client) = connect(&issue(&reloaded, Peer::Operator), &issue(&first, ORDERS)).await;
    let (mut server, mut client) = (server.unwrap(), client.unwrap());
    client.send(&7).await.unwrap();
    assert_eq!(server.receive().await.unwrap(), 7);
    assert!(server.check_peer(ORDERS).is_ok());
    assert!(server.check_peer(Peer::Agent { namespace: "bank", component: "orders" }).is_err());
}

#[tokio::test]
async fn an_agent_cannot_pass_for_the_operator() {
    let agent = issue(&authority(), ORDERS);
    assert!(connect(&agent, &agent).await.1.is_err());
}

#[tokio::test]
async fn a_certificate_of_another_authority_is_turned_away() {
    let (operator, mut stranger) = (issue(&authority(), Peer::Operator), issue(&authority(), ORDERS));
    stranger.0.authorities.clone_from(&operator.0.authorities);
    assert!(connect(&operator, &stranger).await.0.is_err());
}

#[tokio::test]
async fn either_end_can_be_the_first_to_have_a_new_authority() {
    let old = authority();
    let new = old.successor(fresh_key().unwrap(), Timestamp::now(), HOUR).unwrap();
    for (of_operator, of_agent) in [(&old, &new), (&new, &old)] {
        let (server, client) = connect(&issue(of_operator, Peer::Operator), &issue(of_agent, ORDERS)).await;
        assert!(server.is_ok() && client.is_ok());
    }
}

#[tokio::test]
async fn a_message_that_is_too_large_leaves_the_connection_usable() {
    let authority = authority();
    let (server, client) = connect(&issue(&authority, Peer::Operator), &issue(&authority, ORDERS)).await;
    let (mut server, mut client) =
        (server.unwrap().then::<String, ()>(), client.unwrap().then::<(), String>());
    assert!(matches!(server.send(&"x".repeat(300 << 10)).await, Err(Error::MessageTooLarge(_))));
    server.send(&"small".to_owned()).await.unwrap();
    assert_eq!(client.receive().await.unwrap(), "small");
}
