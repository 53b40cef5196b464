#![cfg(test)]

use ballast_link::{Authority, Error, Identity, Peer, Wire};
use tokio::net::TcpListener;

const ORDERS: Peer = Peer::Agent { namespace: "shop", component: "orders" };
type Ends = (Result<Wire<u32, u32>, Error>, Result<Wire<u32, u32>, Error>);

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
    let first = Authority::generate().unwrap();
    let reloaded = Authority::from_pem(first.certificate(), &first.key()).unwrap();
    let (server, client) =
        connect(&reloaded.issue(Peer::Operator).unwrap(), &first.issue(ORDERS).unwrap()).await;
    let (mut server, mut client) = (server.unwrap(), client.unwrap());
    client.send(&7).await.unwrap();
    assert_eq!(server.receive().await.unwrap(), 7);
    assert!(server.check_peer(ORDERS).is_ok());
    assert!(server.check_peer(Peer::Agent { namespace: "bank", component: "orders" }).is_err());
}

#[tokio::test]
async fn an_agent_cannot_pass_for_the_operator() {
    let agent = Authority::generate().unwrap().issue(ORDERS).unwrap();
    assert!(connect(&agent, &agent).await.1.is_err());
}

#[tokio::test]
async fn a_certificate_of_another_authority_is_turned_away() {
    let ours = Authority::generate().unwrap();
    let stranger = Identity {
        authority: ours.certificate().into(),
        ..Authority::generate().unwrap().issue(ORDERS).unwrap()
    };
    assert!(connect(&ours.issue(Peer::Operator).unwrap(), &stranger).await.0.is_err());
}
