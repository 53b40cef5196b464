//! Heartbeats between agents. Each replica dials the primary and acknowledges its heartbeats, so a group
//! notices a failure with no help from the operator or the API server.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use ballast_link::{Error, Purpose, Wire};
use ballast_model::{MemberId, pod};
use ballast_protocol::{
    RecordEpoch,
    messages::{Heartbeat, HeartbeatAck},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use crate::{backups::Responder, input::Input, network, options::Options};

/// After this long a connection is made afresh, in case the other end has moved.
const SILENCE: Duration = Duration::from_secs(5);
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const LATEST_REDIAL: Duration = Duration::from_millis(500);

/// The primary to watch, and where the operator last saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watched {
    pub primary: MemberId,
    pub record_epoch: RecordEpoch,
    pub hint: Option<IpAddr>,
}

#[derive(Clone)]
pub struct Peers {
    pub options: Arc<Options>,
    pub inputs: mpsc::Sender<Input>,
    pub responder: Responder,
}

impl Peers {
    pub async fn serve(self, listener: TcpListener, heartbeats: watch::Receiver<Option<Heartbeat>>) {
        loop {
            tokio::spawn(self.clone().answer(ballast_link::next_caller(&listener).await, heartbeats.clone()));
        }
    }

    async fn answer(
        self,
        socket: TcpStream,
        heartbeats: watch::Receiver<Option<Heartbeat>>,
    ) -> Result<(), Error> {
        let identity = network::identity()?;
        let wire: Wire<(), ()> = identity.accept(socket).await?;
        wire.check_peer(self.options.peer())?;
        wire.check_owner(identity.owner().as_deref())?;
        match wire.purpose() {
            Purpose::Usual => self.send_heartbeats(wire.then(), heartbeats).await,
            Purpose::Log => self.responder.serve(wire.then()).await,
        }
    }

    async fn send_heartbeats(
        self,
        mut wire: Wire<Heartbeat, HeartbeatAck>,
        mut heartbeats: watch::Receiver<Option<Heartbeat>>,
    ) -> Result<(), Error> {
        heartbeats.mark_changed();
        let mut heard = Instant::now();
        loop {
            tokio::select! {
                Ok(()) = heartbeats.changed() => {
                    let heartbeat = heartbeats.borrow_and_update().clone();
                    if let Some(heartbeat) = heartbeat {
                        wire.send(&heartbeat).await?;
                    }
                }
                // Later than the replica's own limit, so that it never takes this for a dead primary.
                ack = timeout_at(heard + SILENCE * 6, wire.receive()) => {
                    self.tell(Input::HeartbeatAck(ack??)).await?;
                    heard = Instant::now();
                }
            }
        }
    }

    pub async fn watch(self, mut watched: watch::Receiver<Option<Watched>>) {
        loop {
            let target = watched.borrow_and_update().clone();
            tokio::select! {
                changed = watched.changed() => if changed.is_err() { return },
                () = self.keep_watching(target.as_ref()), if target.is_some() => {}
            }
        }
    }

    async fn keep_watching(&self, target: Option<&Watched>) {
        let Some(target) = target else { return };
        let host = format!("{}.{}", target.primary.name, self.options.peer_domain);
        let mut pause = FIRST_REDIAL;
        loop {
            // The operator's hint is fresher than DNS, but it stops coming when the operator is down.
            if let Some(hint) = target.hint {
                self.acknowledge_heartbeats((hint, pod::AGENT_PORT).into(), &mut pause).await;
            }
            let named = network::resolve(&host).await.unwrap_or_default();
            for address in named.into_iter().filter(|address| Some(address.ip()) != target.hint) {
                self.acknowledge_heartbeats(address, &mut pause).await;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LATEST_REDIAL);
        }
    }

    async fn acknowledge_heartbeats(&self, address: SocketAddr, pause: &mut Duration) {
        let mut had_heartbeat = false;
        let session = async {
            let identity = network::identity()?;
            let mut wire: Wire<HeartbeatAck, Heartbeat> = identity.dial(address, self.options.peer()).await?;
            wire.check_owner(identity.owner().as_deref())?;
            let mut last_heartbeat = Instant::now();
            loop {
                let heartbeat = timeout_at(last_heartbeat + SILENCE, wire.receive()).await??;
                let (reply, ack) = oneshot::channel();
                self.tell(Input::Heartbeat { heartbeat, from: address.ip(), reply }).await?;
                if let Ok(ack) = ack.await {
                    (last_heartbeat, had_heartbeat) = (Instant::now(), true);
                    wire.send(&ack).await?;
                }
            }
        };
        let Err::<Infallible, Error>(error) = session.await;
        if had_heartbeat {
            tracing::info!(%address, %error, "lost the primary's heartbeat");
            *pause = FIRST_REDIAL;
            let _ = self.tell(Input::PrimaryHungUp).await;
        }
    }

    async fn tell(&self, input: Input) -> Result<(), Error> {
        self.inputs.send(input).await.map_err(|_| Error::Closed)
    }
}
