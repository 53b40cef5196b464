//! Talking to this pod's server.

use std::{io, net::Ipv4Addr, time::Duration};

use ballast_model::Password;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use sha1::{Digest, Sha1};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use zookeeper_client::{Client, EnsembleUpdate, SaslOptions};

use super::{config::plain_address, logins::AGENT};

const LOOK: Duration = Duration::from_secs(2);
const CHANGE: Duration = Duration::from_secs(10);

/// The agent's own, for one run of the server. A digest makes it the super user.
pub struct Login {
    pub password: Password,
    /// The server turns away a session without SASL. Otherwise `JVMFLAGS` may name a JAAS file that lacks the agent.
    pub needs_sasl: bool,
}

/// Of a server that serves clients.
#[derive(Debug, PartialEq)]
pub struct Status {
    pub version: String,
    pub leads: bool,
    pub epoch: u64,
    /// The last transaction that it has applied.
    pub zxid: u64,
    pub nodes: u64,
}

impl Status {
    fn parse(answer: &str) -> Option<Self> {
        let field = |name| answer.lines().find_map(|line| line.strip_prefix(name));
        let zxid = u64::from_str_radix(field("Zxid: 0x")?, 16).ok()?;
        Some(Self {
            version: field("Zookeeper version: ")?.split(['-', ',']).next()?.to_owned(),
            leads: matches!(field("Mode: ").filter(|mode| *mode != "read-only")?, "leader" | "standalone"),
            epoch: zxid >> 32,
            zxid,
            nodes: field("Node count: ").and_then(|it| it.parse().ok()).unwrap_or(0),
        })
    }
}

/// Nothing, from a server that answers and has no leader.
pub async fn status() -> io::Result<Option<Status>> {
    Ok(Status::parse(&say("srvr").await?))
}

/// Sends one of the four-letter words.
pub async fn say(word: &str) -> io::Result<String> {
    let ask = async {
        let (mut socket, mut answer) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, plain_address().port())).await?, String::new());
        socket.write_all(word.as_bytes()).await?;
        socket.read_to_string(&mut answer).await?;
        Ok(answer)
    };
    timeout(LOOK, ask).await?
}

fn digest_login(password: &Password) -> String {
    format!("super:{}", password.expose())
}

pub fn super_digest(password: &Password) -> String {
    format!("super:{}", BASE64_STANDARD.encode(Sha1::digest(digest_login(password))))
}

async fn in_session<T>(
    Login { password, needs_sasl }: &Login,
    deadline: Duration,
    work: impl AsyncFnOnce(Client) -> Result<T, zookeeper_client::Error>,
) -> io::Result<T> {
    let mut connector =
        Client::connector().with_auth("digest", digest_login(password).as_bytes()).with_fail_eagerly();
    if *needs_sasl {
        connector = connector.with_sasl(SaslOptions::digest_md5(AGENT, password.expose().to_owned()));
    }
    let session = async {
        work(connector.connect(&format!("{}:{}", Ipv4Addr::LOCALHOST, plain_address().port())).await?).await
    };
    timeout(deadline, session).await?.map_err(io::Error::other)
}

/// The member list and its version, if the server keeps one. It is read after a write, and so after any change.
pub async fn read_list(login: &Login, is_fixed: bool) -> io::Result<(String, i64)> {
    in_session(login, LOOK, async |client| {
        // It changes nothing, and goes through the log.
        client.new_check_writer("/", None)?.commit().await?;
        let list = if is_fixed { Vec::new() } else { client.get_config().await?.0 };
        let list = String::from_utf8_lossy(&list).into_owned();
        let version =
            list.lines().find_map(|line| i64::from_str_radix(line.strip_prefix("version=")?, 16).ok());
        Ok((list, version.unwrap_or_default()))
    })
    .await
}

/// It fails unless the list is still at `version`.
pub async fn change_list(
    login: &Login,
    joining: Option<&str>,
    leaving: Option<&str>,
    version: i64,
) -> io::Result<()> {
    let update = EnsembleUpdate::Incremental { joinings: joining.into_iter(), leavings: leaving.into_iter() };
    in_session(login, CHANGE, async |client| client.update_ensemble(update, Some(version)).await.map(drop))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_serves_has_a_status() {
        let answer =
            "Zookeeper version: 3.9.3-1, built on 2025\nZxid: 0x30000000a\nMode: leader\nNode count: 5\n";
        assert_eq!(
            Status::parse(answer),
            Some(Status { version: "3.9.3".into(), leads: true, epoch: 3, zxid: 0x3_0000_000a, nodes: 5 })
        );
        assert_eq!(Status::parse("This ZooKeeper instance is not currently serving requests\n"), None);
    }
}
