//! The agent's part in backups. It goes on beside the member's steps, so that none of it can hold up a failover.

mod archive;
mod destination;

mod job;
mod responder;
mod restore;
mod slowing;
mod unarchived;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use ballast_backup::Subject;
use ballast_drivers::{BackupSource, Unstored, task::Task};
use ballast_model::{
    MemberName,
    backup::{Activity, BackupTasks, Transfer},
};
use ballast_protocol::{Assignment, MemberState, Report, member::Step};
use jiff::Timestamp;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use self::{
    archive::{Archived, Channels},
    destination::Source,
    job::Work,
    unarchived::Unarchived,
};
use crate::options::Options;

pub use self::{
    destination::Destination,
    responder::Responder,
    restore::{Restorer, restorable},
};

/// A pod's time to stop is shared with its server's shutdown.
const LAST_SEGMENT: Duration = Duration::from_secs(10);

pub struct Backups {
    options: Arc<Options>,
    backup_tasks: BackupTasks,
    source: watch::Sender<Option<Source>>,
    destination: watch::Sender<Option<Destination>>,
    flush: watch::Sender<Option<Timestamp>>,
    archived: watch::Receiver<Option<Archived>>,
    unarchived: Unarchived,
    _archiver: Task,
    jobs: BTreeMap<String, Work>,
    /// One job runs at a time, which bounds the memory and the scratch space.
    turn: Arc<Mutex<()>>,
    /// Of the restore that is under way.
    restoring: Option<watch::Receiver<Transfer>>,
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
            backup_tasks: BackupTasks::default(),
            source,
            destination,
            flush,
            archived,
            _archiver: Task::spawn(archiver),
            jobs: BTreeMap::new(),
            turn: Arc::default(),
            restoring: None,
        }
    }

    /// Returns what is to be kept on the volume.
    pub fn assign(&mut self, backup_tasks: BackupTasks) -> Option<Destination> {
        let destination =
            backup_tasks.archive.as_ref().map(|location| Destination::of(location, &backup_tasks));
        // After a major upgrade, what waits for the old archive would damage the new one.
        let folder = |it: &Option<Destination>| it.as_ref().map(|it| it.location.folder.clone());
        if folder(&self.destination.borrow()).zip(folder(&destination)).is_some_and(|(old, new)| old != new)
            && let Err(error) = self.unarchived.discard()
        {
            tracing::warn!(%error, "could not remove the spool");
        }
        self.destination.send_if_modified(|it| std::mem::replace(it, destination.clone()) != destination);
        self.ask_to_flush(backup_tasks.flush);
        self.jobs.retain(|name, _| backup_tasks.jobs.contains_key(name));
        self.backup_tasks = backup_tasks;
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
            if timeout(LAST_SEGMENT, settled).await.is_err() {
                tracing::warn!("the archive lacks the end of the log");
            }
        }
    }

    pub fn responder(&self) -> Responder {
        Responder {
            volume: self.options.volume.clone(),
            source: self.source.subscribe(),
            archived: self.archived.clone(),
            unarchived: self.unarchived.clone(),
        }
    }

    pub fn unstored(&self) -> Option<Unstored> {
        let archived = self.archived.borrow();
        archived.as_ref().map(|it| Unstored { after: it.coverage.clone(), is_draining: it.failure.is_none() })
    }

    pub fn converge(
        &mut self,
        backup_source: Option<BackupSource>,
        report: &Report,
        addresses: &BTreeMap<MemberName, IpAddr>,
    ) {
        let works = matches!(
            report.state,
            MemberState::Primary(_) | MemberState::Standby { .. } | MemberState::Peer(_)
        );
        let me = self.member();
        let primary = report.assignment.as_ref().and_then(Assignment::primary_name).filter(|it| **it != me);
        let source = backup_source.filter(|_| works).map(|backup_source| Source {
            logged: backup_source.logged(),
            backup_source,
            is_primary: matches!(&report.state, MemberState::Primary(it) if it.open),
            primary: primary.and_then(|it| addresses.get(it).copied()),
            volume_bytes: report.sizes.map_or(u64::MAX, |it| it.volume_bytes),
        });
        self.source.send_replace(source.clone());
        for (name, job) in self.backup_tasks.jobs.iter().filter(|(_, job)| job.member == me) {
            let (work, destination) = (
                self.jobs.entry(name.clone()).or_default(),
                Destination::of(&job.location, &self.backup_tasks),
            );
            match (destination.obstacle(), source.as_ref().zip(report.assignment.as_ref())) {
                _ if work.has_begun() => {}
                (Some(obstacle), _) => work.wait(obstacle),
                (None, None) => work.fail("its server has stopped"),
                (None, Some((source, assignment))) => {
                    let subject = Subject {
                        engine: self.options.engine.name().into(),
                        engine_version: report.server_version.clone().unwrap_or_default(),
                        lineage: assignment.data_lineage().clone(),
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
            archive_end: archived.as_ref().and_then(|it| it.end.clone()),
            lacks_log: archived.is_some() && self.unarchived.is_lacking(),
            restore: self.restoring.as_ref().map(|transfer| transfer.borrow().clone()),
        }
    }

    /// Returns what the step needs, if it is a restore.
    pub fn step_begins(&mut self, step: &Step) -> Restorer {
        if step.replaces_log() {
            self.source.send_replace(None);
            if let Err(error) = self.unarchived.expect() {
                tracing::warn!(%error, "could not note that its log is about to be replaced");
            }
        }
        let (transfer, progress) = watch::channel(Transfer::default());
        self.restoring = matches!(step, Step::Restore(..)).then_some(progress);
        Restorer {
            options: self.options.clone(),
            passphrases: self.backup_tasks.passphrases.clone(),
            transfer,
        }
    }

    pub fn step_ended(&mut self) {
        self.restoring = None;
    }

    fn member(&self) -> MemberName {
        self.options.member.as_str().into()
    }
}
