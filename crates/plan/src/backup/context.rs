//! What every stage of the backup planner reads, and what it adds to.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ballast_api::{
    Catalogue, Component, Quantity,
    dataprotection::{
        Backup, BackupPhase, BackupRecord, BackupSpec, BackupStatus, Entry, Period, RepoPhase, snapshot,
    },
    kubeblocks::text,
    labels, whole_seconds,
};
use ballast_model::{
    Blocker, Code,
    backup::{Activity, BackupLocation, Coverage},
};
use ballast_render::Platform;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{ResourceExt, core::ObjectMeta};

use super::index::BackupIndex;
use crate::{Action, Change, Edits, Kind, Target};

/// What agents report is not watched.
pub(super) const WHILE_RUNNING: Duration = Duration::from_millis(500);
pub(super) const WHILE_WAITING: Duration = Duration::from_secs(2);

/// By the Component that the agent's certificate names, and the UID of its pod.
pub type Activities = BTreeMap<(String, String), Activity>;

pub struct Observed<'a> {
    pub backup: &'a Backup,
    pub index: BackupIndex<'a>,
    /// All of its namespace.
    pub components: Vec<&'a Component>,
    pub activities: Activities,
    /// How long this operator has listened for agents.
    pub listening_for: Duration,
    /// The manifest of its policy's cluster.
    pub manifest: Option<String>,
    /// Ballast's own, in its namespace.
    pub secrets: Vec<Arc<Secret>>,
    pub verifiers: Vec<Arc<Pod>>,
    /// The answer to [`question`].
    pub answer: Option<Result<Answer, String>>,
    pub is_namespace_going: bool,
    /// Only a Backup that has no record yet needs it.
    pub namespace_uid: Option<String>,
    pub catalogue: &'a Catalogue,
    pub platform: &'a Platform,
    pub now: Timestamp,
}

/// What has to be read from a repository before planning.
pub enum Question {
    Entry { repo: String, id: String },
    Log { location: BackupLocation, known: Coverage },
}

pub enum Answer {
    Entry(Box<Entry>),
    Log(Coverage),
}

/// A write to the Backup's repository.
#[derive(Debug, PartialEq)]
pub enum RepositoryWrite {
    List(Box<Entry>),
    Unlist {
        id: String,
    },
    /// Keeps this Kubernetes from making a Backup of the entry again.
    Forget {
        id: String,
    },
    /// Empties a folder, but for the names that begin with `except`.
    Clear {
        folder: String,
        except: Option<String>,
    },
    /// Deletes the names that sort before those of log segments that reach this position.
    Prune {
        location: BackupLocation,
        before: ballast_model::Position,
    },
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// The status, and the end of a deletion, count only once these are done.
    pub writes: Vec<RepositoryWrite>,
    pub status: BackupStatus,
    /// Its finalizer may go.
    pub finished: bool,
    pub recheck: Option<Duration>,
}

/// How far a part of the planner has got. Each returns one, so none can leave a backup waiting without a cause.
#[must_use]
pub(super) enum Outcome<T = ()> {
    Done(T),
    Waiting(Blocker),
    Failed(String),
}

/// What the parts of the planner add to.
pub(super) struct Work {
    pub status: BackupStatus,
    pub phase: BackupPhase,
    pub blockers: Vec<Blocker>,
    pub plan: Plan,
}

/// Asks something of a Backup. It holds whatever else has been written to that since it was read.
pub fn annotate(backup: &Backup, key: &str, time: Timestamp) -> Action {
    let annotations = Edits::from([(key.to_owned(), Some(time.to_string()))]);
    let target = Target { resource_version: None, ..Target::new(Kind::Backup, &backup.metadata) };
    Action::Patch(target, Change::Metadata { labels: Edits::new(), annotations })
}

impl Observed<'_> {
    pub(super) fn object(&self) -> String {
        format!("Backup/{}", self.backup.name_any())
    }

    pub(super) fn waiting(&self, why: impl AsRef<str>) -> Blocker {
        Blocker::new(Code::BackupWaiting, self.object(), why)
    }

    pub(super) fn backing_up(&self, step: impl AsRef<str>) -> Blocker {
        Blocker::new(Code::BackingUp, self.object(), step)
    }

    pub(super) fn since(&self, time: Timestamp) -> Duration {
        Duration::try_from(self.now.duration_since(time)).unwrap_or_default()
    }

    /// Why a repository cannot be written to.
    pub(super) fn obstacle(&self, repo: &str) -> Option<String> {
        let Some(outline) = self.index.repo(repo).map(|it| it.outline()) else {
            return Some(format!("there is no BackupRepo {repo:?}"));
        };
        let words = outline.blockers.first().map_or("it has not been checked yet", |it| &it.evidence);
        (outline.phase != RepoPhase::Ready)
            .then(|| format!("the BackupRepo {repo} is {:?}: {words}", outline.phase))
    }

    pub(super) fn entry(&self, record: &BackupRecord) -> RepositoryWrite {
        RepositoryWrite::List(Box::new(Entry {
            name: self.backup.name_any(),
            backup_policy_name: self.backup.spec.backup_policy_name.clone(),
            backup_method: self.backup.spec.backup_method.clone(),
            record: record.clone(),
            manifest: snapshot::for_catalogue(self.backup),
        }))
    }
}

impl Work {
    pub(super) fn wait(&mut self, cause: Blocker) {
        self.blockers.push(cause);
        self.recheck(WHILE_WAITING);
    }

    /// Of a backup that has not ended.
    pub(super) fn accept(&mut self, observed: &Observed, outcome: Outcome) {
        match outcome {
            Outcome::Waiting(cause) => self.wait(cause),
            Outcome::Done(()) => (self.phase, self.status.progress) = (BackupPhase::Completed, None),
            Outcome::Failed(why) => {
                (self.phase, self.status.progress) = (BackupPhase::Failed, None);
                self.status.completion_timestamp = Some(whole_seconds(observed.now));
                self.status.failure_reason = Some(why);
            }
        }
    }

    pub(super) fn recheck(&mut self, after: Duration) {
        self.plan.recheck = Some(self.plan.recheck.map_or(after, |known| known.min(after)));
    }

    pub(super) fn conclude(mut self, observed: &Observed) -> Plan {
        let (backup, status) = (observed.backup, &mut self.status);
        if let Some(record) = &status.record {
            let taken = || record.group_backups.iter().filter_map(|it| it.taken.as_ref());
            let is_full = record.log.is_none();
            status.method = Some(record.method.clone());
            status.backup_repo_name = record.location().map(|it| it.repo.clone());
            status.path = record.location().map(|it| if is_full { it.full(&record.id) } else { it.log() });
            status.path =
                status.path.take().map(|it| format!("{}/{it}", backup.namespace().unwrap_or_default()));
            status.start_timestamp = Some(whole_seconds(record.started));
            if let Some(completed) = record.completed {
                status.completion_timestamp = Some(whole_seconds(completed));
                status.duration = Some(duration(record.started, completed));
                status.total_size =
                    Some(Quantity::from_bytes(rounded(taken().map(|it| it.stored_bytes).sum())).to_string());
            }
        }
        status.expiration = expiration(backup, status);
        let failure =
            status.failure_reason.iter().map(|why| Blocker::new(Code::BackupFailing, observed.object(), why));
        self.blockers.extend(failure.chain(backup.spec.findings("spec")));
        status.outline =
            status.outline.next(backup.metadata.generation, self.phase, self.blockers, observed.now);
        Plan { status: self.status, ..self.plan }
    }
}

pub(super) fn expiration(backup: &Backup, status: &BackupStatus) -> Option<Timestamp> {
    let period: Period = text(&backup.spec.retention_period)?.parse().ok()?;
    status.completion_timestamp?.checked_add(period.0).ok()
}

pub(super) fn duration(start: Timestamp, end: Timestamp) -> String {
    format!("{}s", end.duration_since(start).as_secs_f64().round())
}

/// Up to a whole number of the unit that shows it in a few digits.
pub(super) fn rounded(bytes: u64) -> u64 {
    let unit = [1 << 30, 1 << 20].into_iter().find(|unit| bytes >= 10 * unit).unwrap_or(1 << 10);
    bytes.next_multiple_of(unit)
}

/// A new Backup.
pub fn request(namespace: Option<String>, name: String, spec: BackupSpec) -> Backup {
    let finalizers = Some(vec![labels::FINALIZER.into()]);
    Backup {
        metadata: ObjectMeta { namespace, name: Some(name), finalizers, ..Default::default() },
        spec,
        status: None,
    }
}

/// What the primary that adds to this archive says that it has, if that needs no listing to be made sense of.
pub(super) fn reported_log(record: &BackupRecord, activities: &Activities) -> Option<Coverage> {
    let location = record.location()?;
    let ends =
        activities.iter().filter_map(|((component, _), it)| Some((component, it.archive_end.as_ref()?)));
    let own = ends.filter(|(component, it)| it.location.is_at(location) && location.is_of(component));
    record.log.as_ref()?.continued_by(own.map(|(_, it)| it.range).max_by_key(|it| (it.to, it.through))?)
}

pub fn question(backup: &Backup, activities: &Activities) -> Option<Question> {
    match backup.record() {
        _ if backup.metadata.deletion_timestamp.is_some() => None,
        Some(record) if reported_log(record, activities).is_some() => None,
        Some(record) => {
            Some(Question::Log { location: record.location()?.clone(), known: record.log.clone()? })
        }
        None => {
            let (repo, id) = backup.annotations().get(labels::BACKUP_ID)?.split_once('/')?;
            Some(Question::Entry { repo: repo.into(), id: id.into() })
        }
    }
}
