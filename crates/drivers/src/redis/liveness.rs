//! Telling a busy server from a dead one.
//!
//! One slow command keeps a server from answering anybody, and it takes writes again the moment that the command ends.
//! A failover meanwhile would drop those. So only its own agent, which can kill it first, goes by slow answers. The
//! others go by its kernel, which accepts connections for a busy server and for no dead one.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ballast_model::pod::HEALTH_PORT;
use ballast_protocol::Contact;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use super::layout::PORT;

/// How long its own agent waits for a server that says nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
/// And for one that answers `BUSY`, as it does during a long script.
const LONGEST_SCRIPT: Duration = Duration::from_secs(45);
/// How long the others wait for a primary that is not gone. Its own agent has had its turn by then.
pub const PATIENCE: Duration = Duration::from_secs(60);
const CONNECT: Duration = Duration::from_millis(700);

/// When the agent last heard from its own server.
#[derive(Clone, Copy)]
pub struct Heard {
    answer: Instant,
    /// An answer, or `BUSY`.
    anything: Instant,
}

impl Heard {
    pub fn at(now: Instant) -> Self {
        Self { answer: now, anything: now }
    }

    pub fn busy_at(self, now: Instant) -> Self {
        Self { anything: now, ..self }
    }

    pub fn is_overdue(self, now: Instant) -> bool {
        now > self.anything + LONGEST_SILENCE || now > self.answer + LONGEST_SCRIPT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Connection {
    Accepted,
    Refused,
    Unanswered,
}

async fn connect(address: SocketAddr) -> Connection {
    match timeout(CONNECT, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Connection::Accepted,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Connection::Refused,
        Ok(Err(_)) | Err(_) => Connection::Unanswered,
    }
}

/// Whether a member's server has ended or cannot be reached. So it is with one that has no pod, or is no member any more.
pub async fn is_gone(member: Option<&Contact>) -> bool {
    match member.and_then(|it| it.address) {
        Some(pod) => is_gone_from(pod, PORT, HEALTH_PORT).await,
        None => true,
    }
}

async fn is_gone_from(pod: IpAddr, server: u16, agent: u16) -> bool {
    match tokio::join!(connect((pod, server).into()), connect((pod, agent).into())) {
        (Connection::Accepted, _) => false,
        (Connection::Refused, _) => true,
        // Clients that keep trying fill a busy server's backlog, and its kernel then ignores the rest.
        (Connection::Unanswered, agent) => agent != Connection::Accepted,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    fn bound() -> (TcpSocket, u16) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((HERE, 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        (socket, port)
    }

    /// A listener whose backlog is full.
    async fn swamped() -> (TcpListener, u16) {
        let (socket, port) = bound();
        let listener = socket.listen(1).unwrap();
        while connect((HERE, port).into()).await == Connection::Accepted {}
        (listener, port)
    }

    #[tokio::test]
    async fn a_server_is_gone_if_its_port_is_closed_or_its_whole_pod_is_silent() {
        let ((socket, open), (_socket, closed), (_swamped, silent)) = (bound(), bound(), swamped().await);
        let _listener = socket.listen(16).unwrap();
        assert!(!is_gone_from(HERE, open, closed).await);
        assert!(!is_gone_from(HERE, silent, open).await);
        assert!(is_gone_from(HERE, closed, open).await);
        assert!(is_gone_from(HERE, silent, silent).await);
    }

    #[test]
    fn a_script_gets_longer_than_a_silence_and_less_than_the_others_wait() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        assert!(Heard::at(start).is_overdue(at(21)));
        assert!(!Heard::at(start).busy_at(at(40)).is_overdue(at(44)));
        assert!(Heard::at(start).busy_at(at(46)).is_overdue(at(46)));
        assert!(LONGEST_SCRIPT < PATIENCE);
    }
}
