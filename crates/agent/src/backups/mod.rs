//! The agent's part in backups. It goes on beside the member's steps, so that none of it can hold up a failover.

mod archive;
mod exchange;
mod job;
mod restore;
mod unarchived;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use ballast_backup::{Gateway, Patience, Route, Subject};
use ballast_drivers::{Context, Tap, Unstored, task::Task};
use ballast_member::{Outcome, Step};
use ballast_model::{
    Assignment, MemberName, Password, Report, State,
    backup::{Activity, Duties, Restore, Transfer, Vault, gateway::Caller},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use self::{
    archive::{Archived, Channels},
    job::Work,
    unarchived::Unarchived,
};
pub use self::{exchange::Respondent, restore::Restoration};
use crate::{network, options::Options};

/// A pod's time to stop is shared with its server's shutdown.
const LAST_PIECE: Duration = Duration::from_secs(10);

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
    /// Where the primary is, if that is another member.
    primary: Option<IpAddr>,
    /// See [`Tap::logged`].
    logged: u64,
    volume_bytes: u64,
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
    archived: watch::Receiver<Option<Archived>>,
    unarchived: Unarchived,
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
        let (news, archived) = watch::channel(stored.as_ref().map(|_| Archived::default()));
        let (source, destination, flush) =
            (watch::Sender::new(None), watch::Sender::new(stored), watch::Sender::new(None));
        let channels = Channels { source: source.subscribe(), flush: flush.subscribe(), archived: news };
        let archiver = archive::run(options.clone(), destination.subscribe(), channels);
        Self {
            unarchived: Unarchived::on(&options.volume),
            options,
            duties: Duties::default(),
            source,
            destination,
            flush,
            archived,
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
        self.ask_to_flush(duties.flush);
        self.jobs.retain(|name, _| duties.jobs.contains_key(name));
        self.duties = duties;
        destination
    }

    fn ask_to_flush(&self, time: Option<Timestamp>) {
        self.flush.send_if_modified(|it| std::mem::replace(it, time.max(*it)) < time);
    }

    /// For a primary that stops with no successor to store the rest of its log. Its volume may be about to go.
    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        let (now, mut archived) = (Some(Timestamp::now()), self.archived.clone());
        self.ask_to_flush(now);
        let has_reached =
            move |it: &Archived| it.coverage.runs().first().is_some_and(|run| run.through() >= now);
        async move {
            let settled =
                archived.wait_for(|it| it.as_ref().is_none_or(|it| it.failure.is_some() || has_reached(it)));
            if timeout(LAST_PIECE, settled).await.is_err() {
                tracing::warn!("the archive lacks the end of the log");
            }
        }
    }

    pub fn respondent(&self) -> Respondent {
        Respondent {
            source: self.source.subscribe(),
            archived: self.archived.clone(),
            unarchived: self.unarchived.clone(),
        }
    }

    pub fn unstored(&self) -> Option<Unstored> {
        let archived = self.archived.borrow();
        archived.as_ref().map(|it| Unstored { after: it.coverage.clone(), is_draining: it.failure.is_none() })
    }

    pub fn converge(&mut self, tap: Option<Tap>, report: &Report, addresses: &BTreeMap<MemberName, IpAddr>) {
        let works = matches!(report.state, State::Primary(_) | State::Standby { .. } | State::Peer(_));
        let me = self.member();
        let primary = report.assignment.as_ref().map(|it| &it.primary.name).filter(|it| **it != me);
        let source = tap.filter(|_| works).map(|tap| Source {
            logged: tap.logged(),
            tap,
            is_primary: matches!(&report.state, State::Primary(it) if it.open),
            primary: primary.and_then(|it| addresses.get(it).copied()),
            volume_bytes: report.sizes.map_or(u64::MAX, |it| it.volume_bytes),
        });
        self.source.send_replace(source.clone());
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
                        (source.clone(), subject),
                        self.turn.clone(),
                    )
                }
            }
        }
    }

    pub fn activity(&self) -> Activity {
        let archived = self.archived.borrow();
        Activity {
            jobs: self.jobs.iter().map(|(name, work)| (name.clone(), work.report())).collect(),
            archive_failure: archived.as_ref().and_then(|it| it.failure.clone()),
            lacks_log: archived.is_some() && self.unarchived.is_lacking(),
            restore: self.restoring.as_ref().map(|(_, transfer)| transfer.borrow().clone()),
        }
    }

    pub fn step_begins(&self, step: &Step) {
        if matches!(step, Step::Copy(_) | Step::Rewind(_)) {
            self.source.send_replace(None);
            if let Err(error) = self.unarchived.expect() {
                tracing::warn!(%error, "could not note that its log is about to be replaced");
            }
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
        let passphrases = self.duties.passphrases.clone();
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
