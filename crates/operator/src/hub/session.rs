//! One agent's connection, from its hello to a while after it closes.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use ballast_api::{Component, labels};
use ballast_link::{Acceptor, Error, Peer, Wire};
use ballast_protocol::messages::{self, Hello, LeaseRequest, ToAgent, ToOperator};
use kube::ResourceExt;
use tokio::{
    net::TcpStream,
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, sleep_until},
};

use super::{Connection, Hub};
use crate::{
    api,
    authority::Trust,
    cache::{Key, lock},
};

const HELLO: Duration = Duration::from_secs(10);

const GIVE_UP: Duration = Duration::from_secs(15);
/// That a connection was closed says more than that there is none, so it is remembered.
const REMEMBER_CLOSED: Duration = Duration::from_secs(60);

/// For one Component, so that its certificate cannot be used to fill the operator's memory.
const MOST_LINES: usize = 256;

pub async fn run(hub: Arc<Hub>, trust: Arc<Trust>, socket: TcpStream) {
    let (hello, wire) = match Box::pin(greet(&hub, &trust.acceptor, socket)).await {
        Ok(greeted) => greeted,
        // The kubelet's probe connects and hangs up.
        Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => return,
        Err(error) => return tracing::warn!(%error, "turned a connection away"),
    };
    let key = (hello.namespace.clone(), hello.component.clone());
    let connection = match admit(&hub, &hello) {
        Ok(connection) => connection,
        Err(why) => return tracing::warn!(namespace = key.0, component = key.1, why, "turned an agent away"),
    };
    let session = Session { hub: &hub, key: &key, connection: &connection };
    let Err(error) = session.converse(wire).await;
    tracing::info!(namespace = key.0, member = %hello.member, %error, "lost an agent");
    lock(&connection.state).closed = true;
    session.changed();
    let remembered = Arc::downgrade(&connection);
    drop(connection);
    sleep(REMEMBER_CLOSED).await;
    let mut connections = lock(&hub.connections);
    if let Some(of_component) = connections.get_mut(&key) {
        of_component.retain(|_, other| Arc::as_ptr(other) != remembered.as_ptr());
        if of_component.is_empty() {
            connections.remove(&key);
        }
    }
}

fn admit(hub: &Hub, hello: &Hello) -> Result<Arc<Connection>, &'static str> {
    // A certificate matches every spelling.
    if [&hello.namespace, &hello.component].iter().any(|it| it.contains(char::is_uppercase)) {
        return Err("its names are not in lower case");
    }
    if hello.protocol > messages::VERSION {
        return Err("its protocol is newer than this operator's");
    }
    let mut connections = lock(&hub.connections);
    let of_component = connections.entry((hello.namespace.clone(), hello.component.clone())).or_default();
    let tally = of_component.values().next().map(|it| it.tally.clone()).unwrap_or_default();
    if Arc::strong_count(&tally) > MOST_LINES {
        return Err("its component has too many connections");
    }
    let connection = Arc::new(Connection {
        address: hello.address,
        capabilities: hello.capabilities.clone(),
        state: Mutex::default(),
        orders: watch::Sender::new(None),
        probe: Notify::new(),
        tally,
    });
    of_component.insert(hello.pod_uid.clone(), connection.clone());
    Ok(connection)
}

async fn greet(
    hub: &Hub,
    acceptor: &Acceptor,
    socket: TcpStream,
) -> Result<(Hello, Wire<ToAgent, ToOperator>), Error> {
    let mut wire: Wire<(), Hello> = acceptor.accept(socket).await?;
    let hello = wire.receive_within(HELLO).await?;
    wire.check_peer(Peer::Agent { namespace: &hello.namespace, component: &hello.component })?;
    let component = hub.caches.components.get(&hello.namespace, &hello.component);
    wire.check_owner(component.as_ref().and_then(|it| it.labels().get(labels::OWNER)).map(String::as_str))?;
    Ok((hello, wire.then()))
}

struct Session<'a> {
    hub: &'a Arc<Hub>,
    key: &'a Key,
    connection: &'a Connection,
}

impl Session<'_> {
    async fn converse(&self, mut wire: Wire<ToAgent, ToOperator>) -> Result<Infallible, Error> {
        let mut orders = self.connection.orders.subscribe();
        let mut leases = JoinSet::new();
        let mut next_ping = self.hub.next_ping();
        loop {
            let reply = tokio::select! {
                // What has arrived counts before any timer, in case it was this process that stood still.
                biased;
                message = wire.receive() => match self.heard(message?) {
                    // An operator that is cut off together with a primary must not keep that from fencing itself.
                    ToOperator::Ping if self.hub.reaches_api.load(Relaxed) => Some(ToAgent::Pong),
                    ToOperator::Lease(lease_request) if leases.is_empty() => {
                        leases.spawn(grant_lease(self.hub.clone(), self.key.clone(), lease_request));
                        None
                    }
                    _ => None,
                },
                Ok(()) = orders.changed() => orders.borrow_and_update().as_ref().map(|it| ToAgent::Orders(Box::new((**it).clone()))),
                Some(granted) = leases.join_next() => granted.ok().flatten().map(ToAgent::Lease),
                () = self.connection.probe.notified() => self.ask(),
                () = sleep_until(next_ping) => {
                    next_ping = self.hub.next_ping();
                    if self.lags_behind_orders() {
                        orders.mark_changed();
                    }
                    self.check_current()?;
                    self.check_silence()?;
                    self.ask()
                }
            };
            if let Some(reply) = reply {
                match wire.send(&reply).await {
                    // The agent must still be heard, and the planner names what is too large.
                    Err(error @ ballast_link::Error::MessageTooLarge(_)) => {
                        tracing::warn!(%error, "orders were not sent")
                    }
                    outcome => outcome?,
                }
            }
        }
    }

    fn heard(&self, message: ToOperator) -> ToOperator {
        let mut state = lock(&self.connection.state);
        let answered = state.asked_at.take_if(|_| message == ToOperator::Pong);
        let was_silent = answered.is_some_and(|asked| asked.elapsed() > Duration::from_millis(500));
        if answered.is_some() {
            (state.fresh_as_of, state.probed_at) = (answered, None);
        }
        if let ToOperator::Report(report) = &message {
            state.report = Some((**report).clone());
        }
        if was_silent || matches!(message, ToOperator::Report(_)) {
            self.changed();
        }
        message
    }

    /// A ping, unless one is still unanswered.
    fn ask(&self) -> Option<ToAgent> {
        let asked_at = &mut lock(&self.connection.state).asked_at;
        asked_at.is_none().then(|| {
            *asked_at = Some(Instant::now());
            ToAgent::Ping
        })
    }

    /// Its agent may have dialled again since.
    fn check_current(&self) -> Result<(), Error> {
        let connections = lock(&self.hub.connections);
        let mut current = connections.get(self.key).into_iter().flat_map(|it| it.values());
        current.any(|it| std::ptr::eq(&**it, self.connection)).then_some(()).ok_or(Error::Closed)
    }

    fn check_silence(&self) -> Result<(), Error> {
        let asked_at = lock(&self.connection.state).asked_at;
        match asked_at {
            Some(asked) if asked.elapsed() > GIVE_UP => {
                return Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
            }
            Some(_) => self.changed(),
            None => {}
        }
        Ok(())
    }

    fn lags_behind_orders(&self) -> bool {
        let state = lock(&self.connection.state);
        let held = state.report.as_ref().and_then(|report| report.assignment.as_ref());
        self.connection
            .orders
            .borrow()
            .as_ref()
            .is_some_and(|orders| held.is_none_or(|held| !held.is_same_as(&orders.assignment)))
    }

    fn changed(&self) {
        self.hub.triggers.group(&self.key.0, &self.key.1);
    }
}

/// Any replica may grant a lease, because the record is read afresh for each.
async fn grant_lease(
    hub: Arc<Hub>,
    (namespace, name): Key,
    lease_request: LeaseRequest,
) -> Option<LeaseRequest> {
    let component = api::get::<Component>(&hub.client, &namespace, &name).await.ok()??;
    lease_request.is_granted_in(component.record()?).then_some(lease_request)
}
