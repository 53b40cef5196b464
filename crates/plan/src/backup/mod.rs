//! One Backup, from its creation to the removal of its files.
//!
//! Agents learn of their jobs from the Backup's record, so a backup outlives the operator. It is Completed only
//! once every manifest is in the store and the catalogue lists it.

pub mod access;
mod archive;
mod attempts;
mod beginning;
pub mod lookup;
mod removal;
pub mod repository;
pub mod schedule;
mod shelf;
mod verification;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ballast_api::{
    Catalogue, Component, Quantity,
    dataprotection::{Backup, BackupPhase, BackupRecord, BackupStatus, Entry, Period, RepoPhase, snapshot},
    kubeblocks::text,
    labels, whole_seconds,
};
use ballast_model::{
    Blocker, Code,
    backup::{Activity, Coverage, Vault},
};
use ballast_render::Platform;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;

pub use self::{
    archive::{awaited, flush, gap, name as archive_name},
    beginning::{accounts_secret, imported, request},
    shelf::{Shelf, completed, folder, is_good, is_of, jobs, pieces},
    verification::PREFIX as VERIFIER_PREFIX,
};
use crate::{Action, Change, Edits, Kind, Target, cluster::Mint};

/// What agents report is not watched.
const WHILE_RUNNING: Duration = Duration::from_millis(500);
const WHILE_WAITING: Duration = Duration::from_secs(2);

pub struct Observed<'a> {
    pub backup: &'a Backup,
    pub shelf: Shelf<'a>,
    /// All of its namespace.
    pub components: Vec<&'a Component>,
    /// By the Component that the agent's certificate names, and the UID of its pod.
    pub activities: BTreeMap<(String, String), Activity>,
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
    Log { vault: Vault, known: Coverage },
}

pub enum Answer {
    Entry(Box<Entry>),
    Log(Coverage),
}

/// A write to the Backup's repository.
#[derive(Debug, PartialEq)]
pub enum Chore {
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
    /// Deletes the names that sort before those of pieces that reach this position.
    Prune {
        vault: Vault,
        before: ballast_model::Position,
    },
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// The status, and the end of a deletion, count only once these are done.
    pub chores: Vec<Chore>,
    pub status: BackupStatus,
    /// Its finalizer may go.
    pub finished: bool,
    pub recheck: Option<Duration>,
}

/// How far a part of the planner has got. Each returns one, so none can leave a backup waiting without a cause.
#[must_use]
enum Outcome<T = ()> {
    Done(T),
    Waiting(Blocker),
    Failed(String),
}

/// What the parts of the planner add to.
struct Work {
    status: BackupStatus,
    phase: BackupPhase,
    blockers: Vec<Blocker>,
    plan: Plan,
}

pub fn question(backup: &Backup) -> Option<Question> {
    match backup.record() {
        _ if backup.metadata.deletion_timestamp.is_some() => None,
        Some(record) => Some(Question::Log { vault: record.vault()?.clone(), known: record.log.clone()? }),
        None => {
            let (repo, id) = backup.annotations().get(labels::BACKUP_ID)?.split_once('/')?;
            Some(Question::Entry { repo: repo.into(), id: id.into() })
        }
    }
}

pub fn plan(observed: &Observed, mint: &mut dyn Mint) -> Plan {
    let backup = observed.backup;
    let status = backup.status.clone().unwrap_or_default();
    let mut work = Work { phase: status.outline.phase, status, blockers: Vec::new(), plan: Plan::default() };
    match backup.record().cloned() {
        record if backup.metadata.deletion_timestamp.is_some() => {
            match removal::delete(observed, record.as_ref(), &mut work) {
                Ok(()) => work.plan.finished = true,
                Err(cause) => work.wait(cause),
            }
        }
        None if work.phase != BackupPhase::Failed => {
            let outcome = beginning::begin(observed, &mut work);
            work.accept(observed, outcome);
        }
        None => removal::expire(observed, &mut work),
        Some(mut record) => {
            if record.log.is_some() {
                archive::follow(observed, &mut record, &mut work);
                verification::converge(observed, &record, mint, &mut work);
            } else if backup.is_unfinished() {
                let outcome = attempts::advance(observed, &mut record, &mut work);
                work.accept(observed, outcome);
            } else {
                removal::tidy(observed, &mut record, &mut work);
                verification::converge(observed, &record, mint, &mut work);
                removal::expire(observed, &mut work);
            }
            work.status.record = Some(record);
        }
    }
    work.conclude(observed)
}

/// Asks something of a Backup. It holds whatever else has been written to that since it was read.
pub fn annotate(backup: &Backup, key: &str, time: Timestamp) -> Action {
    let annotations = Edits::from([(key.to_owned(), Some(time.to_string()))]);
    let target = Target { resource_version: None, ..Target::new(Kind::Backup, &backup.metadata) };
    Action::Patch(target, Change::Metadata { labels: Edits::new(), annotations })
}

/// The status of a Backup whose chores failed with these words.
pub fn hindered(backup: &Backup, planned: &BackupStatus, blocker: Blocker, now: Timestamp) -> BackupStatus {
    let mut status = backup.status.clone().unwrap_or_default();
    let phase =
        if planned.outline.phase == BackupPhase::Deleting { BackupPhase::Deleting } else { backup.phase() };
    // Clearing up after a failure can wait, and must not hide its cause.
    if phase != BackupPhase::Failed {
        status.outline = status.outline.next(backup.metadata.generation, phase, vec![blocker], now);
    }
    status
}

impl Observed<'_> {
    fn object(&self) -> String {
        format!("Backup/{}", self.backup.name_any())
    }

    fn waiting(&self, why: impl AsRef<str>) -> Blocker {
        Blocker::new(Code::BackupWaiting, self.object(), why)
    }

    fn backing_up(&self, step: impl AsRef<str>) -> Blocker {
        Blocker::new(Code::BackingUp, self.object(), step)
    }

    fn since(&self, time: Timestamp) -> Duration {
        Duration::try_from(self.now.duration_since(time)).unwrap_or_default()
    }

    /// Why a repository cannot be written to.
    fn obstacle(&self, repo: &str) -> Option<String> {
        let Some(outline) = self.shelf.repo(repo).map(|it| it.outline()) else {
            return Some(format!("there is no BackupRepo {repo:?}"));
        };
        let words = outline.blockers.first().map_or("it has not been checked yet", |it| &it.evidence);
        (outline.phase != RepoPhase::Ready)
            .then(|| format!("the BackupRepo {repo} is {:?}: {words}", outline.phase))
    }

    fn entry(&self, record: &BackupRecord) -> Chore {
        Chore::List(Box::new(Entry {
            name: self.backup.name_any(),
            backup_policy_name: self.backup.spec.backup_policy_name.clone(),
            backup_method: self.backup.spec.backup_method.clone(),
            record: record.clone(),
            manifest: snapshot::for_catalogue(self.backup),
        }))
    }
}

impl Work {
    fn wait(&mut self, cause: Blocker) {
        self.blockers.push(cause);
        self.recheck(WHILE_WAITING);
    }

    /// Of a backup that has not ended.
    fn accept(&mut self, observed: &Observed, outcome: Outcome) {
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

    fn recheck(&mut self, after: Duration) {
        self.plan.recheck = Some(self.plan.recheck.map_or(after, |known| known.min(after)));
    }

    fn conclude(mut self, observed: &Observed) -> Plan {
        let (backup, status) = (observed.backup, &mut self.status);
        if let Some(record) = &status.record {
            let taken = || record.pieces.iter().filter_map(|it| it.taken.as_ref());
            let is_full = record.log.is_none();
            status.method = Some(record.method.clone());
            status.backup_repo_name = record.vault().map(|it| it.repo.clone());
            status.path = record.vault().map(|it| if is_full { it.full(&record.id) } else { it.log() });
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

fn expiration(backup: &Backup, status: &BackupStatus) -> Option<Timestamp> {
    let period: Period = text(&backup.spec.retention_period)?.parse().ok()?;
    status.completion_timestamp?.checked_add(period.0).ok()
}

fn duration(start: Timestamp, end: Timestamp) -> String {
    format!("{}s", end.duration_since(start).as_secs_f64().round())
}

/// Up to a whole number of the unit that shows it in a few digits.
fn rounded(bytes: u64) -> u64 {
    let unit = [1 << 30, 1 << 20].into_iter().find(|unit| bytes >= 10 * unit).unwrap_or(1 << 10);
    bytes.next_multiple_of(unit)
}
