//! The agent's part in backups. It goes on beside the member's steps, so that none of it can hold up a failover.

mod archive;
mod job;
mod restore;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ballast_backup::{Gateway, Patience, Route, Subject};
use ballast_drivers::{Context, Tap, task::Task};
use ballast_member::{Outcome, Step};
use ballast_model::{
    Assignment, Incarnation, MemberName, Password, Report, State,
    backup::{Activity, Duties, Restore, Transfer, Vault, gateway::Caller},
};
use jiff::Timestamp;
pub use restore::Restoration;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use self::job::Work;
use crate::{network, options::Options};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    vault: Vault,
    passphrase: Option<Password>,
}

impl Destination {
    fn of(vault: &Vault, duties: &Duties) -> Self {
        let passphrase =
            vault.passphrase.as_ref().and_then(|it| duties.passphrases.get(&it.label())).cloned();
        Self { vault: vault.clone(), passphrase }
    }

    /// Nothing that is meant to be encrypted is ever stored in clear.
    fn obstacle(&self) -> Option<String> {
        let awaited = self.vault.passphrase.as_ref().filter(|_| self.passphrase.is_none())?;
        Some(format!(
            "it has no passphrase: the Secret {} or its key {:?} is missing",
            awaited.name, awaited.key
        ))
    }
}

/// A server that works, as of the last look.
#[derive(Clone)]
struct Source {
    tap: Tap,
    is_primary: bool,
    followers: BTreeSet<Incarnation>,
}

pub fn gateway(
    options: &Options,
    vault: &Vault,
    limit: Duration,
    transfer: watch::Sender<Transfer>,
) -> Gateway {
    let caller = Caller::Agent { namespace: options.namespace.clone(), component: options.component.clone() };
    let route =
        Route { caller, operator_host: options.operator.clone(), identity: Arc::new(network::identity) };
    route.to(&vault.repo, &options.namespace, Patience { limit, transfer })
}

pub struct Backups {
    options: Arc<Options>,
    duties: Duties,
    source: watch::Sender<Option<Source>>,
    destination: watch::Sender<Option<Destination>>,
    flush: watch::Sender<Option<Timestamp>>,
    archive_failure: watch::Receiver<Option<String>>,
    _archiver: Task,
    jobs: BTreeMap<String, Work>,
    /// One job runs at a time, which bounds the memory and the scratch space.
    turn: Arc<Mutex<()>>,
    restoring: Option<(Restore, watch::Receiver<Transfer>)>,
    /// If the primary cannot take it on from there, the next copy is an ordinary one.
    restored: Option<Restore>,
}

impl Backups {
    pub fn new(options: Arc<Options>, stored: Option<Destination>) -> Self {
        let (source, destination, (failure, archive_failure)) =
            (watch::Sender::new(None), watch::Sender::new(stored), watch::channel(None));
        let (flush, asked) = watch::channel(None);
        let archiver =
            archive::run(options.clone(), source.subscribe(), destination.subscribe(), asked, failure);
        Self {
            options,
            duties: Duties::default(),
            source,
            destination,
            flush,
            archive_failure,
            _archiver: Task::spawn(archiver),
            jobs: BTreeMap::new(),
            turn: Arc::default(),
            restoring: None,
            restored: None,
        }
    }

    /// Returns what is to be kept on the volume.
    pub fn assign(&mut self, duties: Duties) -> Option<Destination> {
        let destination = duties.archive.as_ref().map(|vault| Destination::of(vault, &duties));
        self.destination.send_if_modified(|it| std::mem::replace(it, destination.clone()) != destination);
        self.flush.send_if_modified(|it| std::mem::replace(it, duties.flush) < duties.flush);
        self.jobs.retain(|name, _| duties.jobs.contains_key(name));
        self.duties = duties;
        destination
    }

    pub fn converge(&mut self, tap: Option<Tap>, report: &Report) {
        let works = matches!(report.state, State::Primary(_) | State::Standby { .. } | State::Peer(_));
        let primary = if let State::Primary(primary) = &report.state { Some(primary) } else { None };
        let source = tap.filter(|_| works).map(|tap| Source {
            tap,
            is_primary: primary.is_some_and(|it| it.open),
            followers: primary.iter().flat_map(|it| it.followers.keys().cloned()).collect(),
        });
        self.source.send_replace(source.clone());
        let me = self.member();
        for (name, job) in self.duties.jobs.iter().filter(|(_, job)| job.member == me) {
            let (work, destination) =
                (self.jobs.entry(name.clone()).or_default(), Destination::of(&job.vault, &self.duties));
            match (destination.obstacle(), source.as_ref().zip(report.assignment.as_ref())) {
                _ if work.has_begun() => {}
                (Some(obstacle), _) => work.wait(obstacle),
                (None, None) => work.fail("its server has stopped"),
                (None, Some((source, assignment))) => {
                    let subject = Subject {
                        engine: self.options.engine.name().into(),
                        engine_version: report.server_version.clone().unwrap_or_default(),
                        lineage: assignment.lineage.clone(),
                        member: me.clone(),
                    };
                    work.begin(
                        &self.options,
                        (destination, &job.backup),
                        (source.tap.clone(), subject),
                        self.turn.clone(),
                    )
                }
            }
        }
    }

    pub fn activity(&self) -> Activity {
        Activity {
            jobs: self.jobs.iter().map(|(name, work)| (name.clone(), work.report())).collect(),
            archive_failure: self.archive_failure.borrow().clone(),
            restore: self.restoring.as_ref().map(|(_, transfer)| transfer.borrow().clone()),
        }
    }

    /// For a step whose data is to come from a backup.
    pub fn instead_of(&mut self, step: &Step, context: &Context) -> Option<Restoration> {
        let restore = match step {
            Step::Initialize => context.assignment.as_ref()?.origin.restore(),
            Step::Copy(_) => {
                self.duties.seeds.get(&self.member()).filter(|it| Some(*it) != self.restored.as_ref())
            }
            _ => None,
        }?;
        let (transfer, watcher) = watch::channel(Transfer::default());
        self.restoring = Some((restore.clone(), watcher));
        let passphrases = restore
            .passphrases()
            .filter_map(|it| self.duties.passphrases.get(&it.label()))
            .cloned()
            .collect();
        // What has been read so far would be lost by giving up.
        let gateway = gateway(&self.options, &restore.vault, Duration::MAX, transfer);
        Some(Restoration { restore: restore.clone(), gateway, passphrases })
    }

    /// Whether the restore under way is no longer the one that is asked for.
    pub fn is_withdrawn(&self, assignment: Option<&Assignment>) -> bool {
        let mut wanted =
            assignment.and_then(|it| it.origin.restore()).into_iter().chain(self.duties.seeds.values());
        self.restoring.as_ref().is_some_and(|(restore, _)| wanted.all(|it| it != restore))
    }

    pub fn step_ended(&mut self, outcome: Option<&Outcome>) {
        if let Some((restore, _)) = self.restoring.take().filter(|_| outcome == Some(&Outcome::Done)) {
            self.restored = Some(restore);
        }
    }

    fn member(&self) -> MemberName {
        self.options.member.as_str().into()
    }
}
