//! A connection to every operator replica, so that whichever leads next already has the reports.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

use ballast_link::{Error, Peer, Wire};
use ballast_model::Capability;
use ballast_protocol::{
    Report,
    appointed::OperatorRequest,
    messages::{self, Diagnostics, Hello, LinkFailure, ToAgent, ToOperator},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{input::Input, network, options::Options};

/// The operator pings more often than this.
const SILENCE: Duration = Duration::from_secs(15);
const SOONEST_LOOKUP: Duration = Duration::from_millis(500);
const LATEST_LOOKUP: Duration = Duration::from_secs(5);
const LOOKUP_WHEN_SETTLED: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct OperatorLink {
    pub options: Arc<Options>,
    pub inputs: mpsc::Sender<Input>,
    pub report: watch::Receiver<Report>,
    pub operator_request: watch::Receiver<Option<OperatorRequest>>,
    pub diagnostics: watch::Sender<Diagnostics>,
}

impl OperatorLink {
    pub async fn run(self) {
        let mut sessions = JoinSet::new();
        let mut open = BTreeSet::new();
        let mut unsettled_since = Instant::now();
        loop {
            match network::resolve(&self.options.operator).await {
                Ok(addresses) => {
                    addresses.into_iter().filter(|address| open.insert(*address)).for_each(|address| {
                        sessions.spawn(self.clone().session(address));
                    })
                }
                Err(error) => {
                    tracing::warn!(%error, host = self.options.operator, "could not resolve the operator");
                    self.note(Some(LinkFailure::Lookup(error.to_string())));
                }
            }
            let pause = (unsettled_since.elapsed() / 10).clamp(SOONEST_LOOKUP, LATEST_LOOKUP);
            sleep(pause).await;
            // With two replicas connected, look for others only rarely, or when one goes.
            let rest = if open.len() > 1 { LOOKUP_WHEN_SETTLED } else { Duration::ZERO };
            let first = timeout(rest, sessions.join_next()).await.ok().flatten();
            for (address, had_connected) in
                first.into_iter().chain(std::iter::from_fn(|| sessions.try_join_next())).flatten()
            {
                open.remove(&address);
                if had_connected {
                    unsettled_since = Instant::now();
                }
            }
        }
    }

    async fn session(mut self, address: SocketAddr) -> (SocketAddr, bool) {
        let wire = self.introduce(address).await;
        let had_connected = wire.is_ok();
        self.note(wire.as_ref().err().map(|error| LinkFailure::Connection(error.to_string())));
        let Err(error) = async { self.converse(wire?).await }.await;
        tracing::info!(%address, %error, "no connection to an operator replica");
        (address, had_connected)
    }

    fn note(&self, failure: Option<LinkFailure>) {
        self.diagnostics.send_modify(|diagnostics| diagnostics.link_failure = failure);
    }

    async fn introduce(&self, address: SocketAddr) -> Result<Wire<ToOperator, ToAgent>, Error> {
        let options = &self.options;
        let mut wire: Wire<Hello, ()> = network::identity()?.dial(address, Peer::Operator).await?;
        let hello = Hello {
            protocol: messages::VERSION,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            namespace: options.namespace.clone(),
            component: options.component.clone(),
            member: options.member.as_str().into(),
            pod_uid: options.pod_uid.clone(),
            address: options.pod_ip,
            capabilities: Capability::known().collect(),
        };
        wire.send(&hello).await?;
        Ok(wire.then())
    }

    async fn converse(
        &mut self,
        mut wire: Wire<ToOperator, ToAgent>,
    ) -> Result<std::convert::Infallible, Error> {
        self.report.mark_changed();
        let mut heard = Instant::now();
        loop {
            let reply = tokio::select! {
                // An answer to a ping vouches for the last report, so a newer one goes first.
                biased;
                Ok(()) = self.report.changed() => Some(ToOperator::Report(self.report.borrow_and_update().clone().into())),
                Ok(()) = self.operator_request.changed() => self.operator_request.borrow_and_update().clone().map(|operator_request| match operator_request {
                    OperatorRequest::Ping => ToOperator::Ping,
                    OperatorRequest::Lease(lease_request) => ToOperator::Lease(lease_request),
                }),
                message = timeout_at(heard + SILENCE, wire.receive()) => {
                    let message = message??;
                    heard = Instant::now();
                    let reply = (message == ToAgent::Ping).then_some(ToOperator::Pong);
                    self.inputs.send(Input::Operator(message)).await.map_err(|_| Error::Closed)?;
                    reply
                }
            };
            if let Some(reply) = reply {
                wire.send(&reply).await?;
            }
        }
    }
}
