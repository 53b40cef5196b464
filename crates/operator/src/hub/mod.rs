//! The agents' connections, and the last thing that each said.

mod session;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::{Duration, Instant},
};

use ballast_model::{Capability, backup::Activity, pod};
use ballast_plan::group::Agent;
use ballast_protocol::{LastReport, Link, Report, messages::Orders};
use kube::Client;
use tokio::{
    net::TcpListener,
    sync::{Notify, watch},
};

use crate::{
    authority::Trust,
    cache::{Key, lock},
    triggers::Triggers,
    watches::Caches,
};

/// Slow, because failures are noticed by the members themselves.
const PING_EVERY: Duration = Duration::from_secs(4);
/// Waking for a ping costs more than sending it, so those of one such period go together.
const PING_BATCH_MS: u64 = 500;
/// A backup is worth more patience than a primary.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(10);

pub struct Hub {
    started: Instant,
    client: Client,
    caches: Arc<Caches>,
    triggers: Triggers,
    reaches_api: Arc<AtomicBool>,
    /// By Component, then by the UID of the pod.
    connections: Mutex<BTreeMap<Key, BTreeMap<String, Arc<Connection>>>>,
}

/// One connection.
struct Connection {
    address: IpAddr,
    capabilities: BTreeSet<Capability>,
    state: Mutex<ConnectionState>,
    orders: watch::Sender<Option<Arc<Orders>>>,
    probe: Notify,
    /// Shared by the connections of one Component, so that it also counts those that were replaced and are still open.
    tally: Arc<()>,
}

#[derive(Default)]
struct ConnectionState {
    report: Option<Report>,
    /// When the ping that is still unanswered was sent.
    asked_at: Option<Instant>,
    /// When the last answered ping was sent. An agent sends any new report before its answer.
    fresh_as_of: Option<Instant>,
    /// When a planner first asked for the answer that is still missing.
    probed_at: Option<Instant>,
    closed: bool,
}

impl Hub {
    pub fn new(
        client: Client,
        caches: Arc<Caches>,
        triggers: Triggers,
        reaches_api: Arc<AtomicBool>,
    ) -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            client,
            caches,
            triggers,
            reaches_api,
            connections: Mutex::default(),
        })
    }

    pub async fn serve(
        self: &Arc<Self>,
        address: IpAddr,
        trust: watch::Receiver<Arc<Trust>>,
    ) -> io::Result<()> {
        let listener = TcpListener::bind((address, pod::AGENT_PORT)).await?;

        loop {
            let socket = ballast_link::next_caller(&listener).await;
            tokio::spawn(session::run(self.clone(), trust.borrow().clone(), socket));
        }
    }

    pub fn agents(&self, component: &Key, record_seen: Instant) -> BTreeMap<String, Agent> {
        let agent = |connection: &Connection| {
            let state = lock(&connection.state);
            let unanswered = state.asked_at.map_or(Duration::ZERO, |asked| asked.elapsed());
            let link = if state.closed { Link::Closed } else { Link::Open(unanswered) };
            Some(Agent {
                address: connection.address,
                capabilities: connection.capabilities.clone(),
                last_report: LastReport {
                    report: state.report.clone()?,
                    link,
                    probed_for: state.probed_at.map_or(Duration::ZERO, |probed| probed.elapsed()),
                    is_fresh: state.fresh_as_of > Some(record_seen),
                },
            })
        };
        let connections = lock(&self.connections);
        connections
            .get(component)
            .into_iter()
            .flatten()
            .filter_map(|(pod, connection)| Some((pod.clone(), agent(connection)?)))
            .collect()
    }

    /// What the agents of a namespace that still answer are doing about backups, by Component and UID of the pod.
    pub fn activities(&self, namespace: &str) -> BTreeMap<(String, String), Activity> {
        let activity = |connection: &Connection| {
            let state = lock(&connection.state);
            let is_live =
                !state.closed && state.asked_at.is_none_or(|asked| asked.elapsed() < GIVEN_UP_AFTER);
            state.report.as_ref().filter(|_| is_live).map(|it| it.backups.clone())
        };
        let connections = lock(&self.connections);
        let within =
            connections.range((namespace.to_owned(), String::new())..).take_while(|it| it.0.0 == namespace);
        let each = within
            .flat_map(|((_, component), connections)| connections.iter().map(move |it| (component, it)));
        each.filter_map(|(component, (pod, connection))| {
            Some(((component.clone(), pod.clone()), activity(connection)?))
        })
        .collect()
    }

    /// Each agent is sent them once, and again for as long as it reports others.
    pub fn send(&self, component: &Key, pods: &[String], orders: &Orders) {
        let orders = Some(Arc::new(orders.clone()));
        for connection in pods.iter().filter_map(|pod| self.connection(component, pod)) {
            connection.orders.send_if_modified(|sent| std::mem::replace(sent, orders.clone()) != orders);
        }
    }

    pub fn probe(&self, component: &Key, pod: &str) {
        if let Some(connection) = self.connection(component, pod) {
            lock(&connection.state).probed_at.get_or_insert_with(Instant::now);
            connection.probe.notify_one();
        }
    }

    fn next_ping(&self) -> tokio::time::Instant {
        let due = (self.started.elapsed() + PING_EVERY).as_millis() as u64;
        (self.started + Duration::from_millis(due - due % PING_BATCH_MS)).into()
    }

    fn connection(&self, component: &Key, pod: &str) -> Option<Arc<Connection>> {
        lock(&self.connections).get(component)?.get(pod).cloned()
    }
}
