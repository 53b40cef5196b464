//! One run of an add-on's server, with the probes and the pending action that end with it.

use std::{io, net::IpAddr, path::Path, time::Duration};

use ballast_model::{Role, addon::Hook};
use ballast_protocol::{
    AssignmentVersion,
    addon::{AddOnStatus, PendingAction},
    elected::{Peer, PeerDetails},
};
use rustix::process::Signal;
use tokio::{
    net::TcpStream,
    process::Command,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    executor::Executor,
    pending::Attempt,
    probes::{self, Finding},
};
use crate::process::{Family, Process};

/// Together with a switchover before it, this fills the pod's termination grace period.
const STOPPING: Duration = Duration::from_secs(35);
/// Some servers listen only after an action, so after this long the actions begin all the same.
const LISTENING: Duration = Duration::from_secs(60);
/// One with no port counts as started once it has lived this long.
const SETTLING: Duration = Duration::from_secs(2);
const CONNECT: Duration = Duration::from_secs(1);

pub struct Runtime {
    pub server: Process,
    family: Family,
    executor: Executor,
    started: Instant,
    has_listened: bool,
    /// Of the role, and of availability.
    probes: Option<[probes::Probe; 2]>,
    is_urgent: watch::Sender<bool>,
    attempt: Option<Attempt>,
}

impl Runtime {
    pub fn begin(command: Command, executor: Executor) -> io::Result<Self> {
        let (server, family) = Process::spawn_quoting_all(command)?;
        Ok(Self {
            server,
            family,
            executor,
            started: Instant::now(),
            has_listened: false,
            probes: None,
            is_urgent: watch::Sender::default(),
            attempt: None,
        })
    }

    pub async fn stop(&mut self) {
        (self.probes, self.attempt) = (None, None);
        self.family.signal(Signal::TERM);
        // A script may end before the server that it started.
        let all_ended = async {
            self.server.wait().await;
            while self.family.is_alive() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(STOPPING, all_ended).await;
    }

    pub async fn has_started(&mut self, address: IpAddr) -> bool {
        let port = self.executor.0.borrow().addon_inputs.program.port;
        self.has_listened = match port {
            _ if self.has_listened => true,
            Some(port) => matches!(timeout(CONNECT, TcpStream::connect((address, port))).await, Ok(Ok(_))),
            None => self.started.elapsed() > SETTLING,
        };
        self.has_listened || self.started.elapsed() >= LISTENING
    }

    /// Keeps the probes going.
    pub fn probe(&mut self, is_urgent: bool) {
        let start = |hook| probes::Probe::start(hook, self.executor.clone(), self.is_urgent.subscribe());
        self.probes.get_or_insert_with(|| [Hook::RoleProbe, Hook::AvailableProbe].map(start));
        self.is_urgent.send_if_modified(|known| std::mem::replace(known, is_urgent) != is_urgent);
    }

    /// The pending action that has just succeeded.
    pub fn take_done(&mut self) -> Option<AssignmentVersion> {
        self.attempt.take_if(|it| *it.outcome.borrow() == Some(Ok(()))).map(|it| it.id)
    }

    /// Starts `pending` unless it is running, and gives up any other action.
    pub fn work_on(&mut self, pending: Option<&PendingAction>, receipt: &Path) {
        if pending.map(|it| it.id) != self.attempt.as_ref().map(|it| it.id) {
            self.attempt = pending.map(|it| Attempt::start(it, self.executor.clone(), receipt.to_owned()));
        }
    }

    pub fn peer(&self, done: Option<AssignmentVersion>) -> Peer {
        let (inputs, mut status) = (self.executor.0.borrow(), AddOnStatus { done, ..AddOnStatus::default() });
        let program = &inputs.addon_inputs.program;
        let mut waits_for =
            program.port.filter(|_| !self.has_listened).map(|port| format!("nothing listens on port {port}"));
        for (hook, probe) in
            [Hook::RoleProbe, Hook::AvailableProbe].into_iter().zip(self.probes.iter().flatten())
        {
            let why = match probe.finding.borrow().clone() {
                Finding::Passes(_, _) if hook == Hook::AvailableProbe || program.roles.is_empty() => continue,
                Finding::Passes(role, words) if role.is_empty() => {
                    format!("its roleProbe names no role\n{words}")
                }
                Finding::Passes(role, _) => {
                    status.role = Some(role);
                    continue;
                }
                Finding::Unknown => format!("its {} has not answered yet", hook.name()),
                Finding::Early(error) => format!("{}: {}", hook.name(), error.evidence),
                Finding::Fails(error) => status.failures.entry(hook).or_insert(error.evidence).clone(),
            };
            waits_for.get_or_insert(why);
        }
        status.failures.extend(
            self.attempt
                .as_ref()
                .and_then(|it| Some((it.hook, it.outcome.borrow().clone()?.err()?.evidence))),
        );
        let role = status
            .role
            .as_ref()
            .map(|it| if program.roles.first() == Some(it) { Role::Primary } else { Role::Secondary });
        let is_working = waits_for.is_none();
        Peer {
            role,
            is_working,
            is_electable: is_working,
            waits_for,
            details: Some(PeerDetails::AddOn(status.into())),
            ..Peer::default()
        }
    }
}
