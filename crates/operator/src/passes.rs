//! Runs the passes. Each object has a task of its own, so it never has two at once and waits for no other's.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_api::{kubeblocks::Cluster, zalando::Postgresql};
use futures::FutureExt;
use tokio::{
    sync::{Notify, mpsc::UnboundedReceiver},
    task::{JoinError, JoinSet},
};

use crate::{
    Operator,
    api::Error,
    backups,
    cache::Key,
    cluster, group,
    metrics::Outcome,
    operation,
    triggers::{Subject, Trigger},
    turns::{Place, Rank},
};

/// A safety net. A pass that finds nothing to do calls nobody.
const AT_REST: Duration = Duration::from_secs(300);
const AFTER_STALE: Duration = Duration::from_millis(50);
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// Returns only if a pass panics.
pub async fn run(operator: Arc<Operator>, mut triggers: UnboundedReceiver<Trigger>) -> JoinError {
    let (mut tasks, mut bells) = (JoinSet::new(), BTreeMap::<(Subject, Key), Arc<Notify>>::new());
    loop {
        let object = tokio::select! {
            Some(trigger) = triggers.recv() => match trigger {
                Trigger::One(subject, key) => (subject, key),
                Trigger::Every(subject) => {
                    bells.iter().filter(|(object, _)| object.0 == subject).for_each(|(_, bell)| bell.notify_one());
                    continue;
                }
                Trigger::Everything => {
                    bells.values().for_each(|bell| bell.notify_one());
                    continue;
                }
            },
            // A namesake may have come since the task looked.
            Some(ended) = tasks.join_next() => match ended {
                Ok(object) => {
                    bells.remove(&object);
                    object
                }
                Err(error) => return error,
            },
        };
        if let Some(bell) = bells.get(&object) {
            bell.notify_one();
        } else if exists(&operator, &object) {
            let bell = bells.entry(object.clone()).or_default().clone();
            let place = Place::new(operator.turns.clone(), bell, owner(&operator, &object));
            tasks.spawn(run_passes(operator.clone(), object, place));
        }
    }
}

fn exists(operator: &Operator, (subject, key): &(Subject, Key)) -> bool {
    let caches = &operator.caches;
    match subject {
        Subject::Component => caches.components.has(key),
        Subject::Cluster => caches.clusters.has(key),
        Subject::Postgresql => caches.postgresqls.has(key),
        Subject::OpsRequest => caches.requests.has(key),
        Subject::Backup => caches.backups.has(key),
        Subject::BackupPolicy => caches.policies.has(key),
        Subject::BackupSchedule => caches.schedules.has(key),
        Subject::BackupRepo => caches.repos.has(key),
    }
}

/// For the kinds of which one cluster can have any number.
fn owner(operator: &Operator, (subject, (namespace, name)): &(Subject, Key)) -> Option<Key> {
    let caches = &operator.caches;
    let owner = match subject {
        Subject::OpsRequest => {
            caches.requests.get(namespace, name)?.0.as_ref().ok()?.spec.cluster().to_owned()
        }
        Subject::Backup => {
            caches.backups.get(namespace, name)?.0.as_ref().ok()?.spec.backup_policy_name.clone()
        }
        _ => return None,
    };
    Some((namespace.clone(), owner))
}

/// Returns the object once it has gone.
async fn run_passes(operator: Arc<Operator>, object: (Subject, Key), mut place: Place) -> (Subject, Key) {
    while exists(&operator, &object) {
        if !operator.lease.is_held() {
            place.rest(AT_REST).await;
            continue;
        }
        // Boxed, because a pass is large and most objects are at rest.
        let (started, result) = (Instant::now(), pass(&operator, &object, &mut place).boxed().await);
        let (outcome, rest) = match result {
            Ok(recheck) => (Outcome::Done, recheck.unwrap_or(AT_REST).min(AT_REST)),
            Err(Error::Interrupted) => continue,
            Err(error) if error.is_stale() => (Outcome::Overtaken, AFTER_STALE),
            Err(error) => {
                let (kind, (namespace, name)) = &object;
                tracing::warn!(?kind, namespace, name, %error, "a pass failed, and will be planned afresh");
                (Outcome::Failed, AFTER_ERROR)
            }
        };
        operator.tally.passed(object.0, outcome, started.elapsed());
        // Only a group's pass can be urgent.
        if object.0 != Subject::Component {
            place.linger().await;
        }
        place.rest(rest).await;
    }
    object
}

async fn pass(
    operator: &Arc<Operator>,
    (subject, key): &(Subject, Key),
    place: &mut Place,
) -> Result<Option<Duration>, Error> {
    match subject {
        Subject::Component | Subject::Cluster | Subject::Postgresql => {}
        Subject::OpsRequest => place.wait(Rank::Established, None).await?,
        _ => place.wait(Rank::Upkeep, None).await?,
    }
    match subject {
        Subject::Component => group::pass(operator, key, place).await,
        Subject::Cluster => cluster::pass::<Cluster>(operator, key, place).await,
        Subject::Postgresql => cluster::pass::<Postgresql>(operator, key, place).await,
        Subject::OpsRequest => operation::pass(operator, key).await,
        Subject::Backup => backups::backup::pass(operator, key).await,
        Subject::BackupPolicy => backups::schedule::policy_pass(operator, key).await,
        Subject::BackupSchedule => backups::schedule::pass(operator, key).await,
        Subject::BackupRepo => backups::repository::pass(operator, key).await,
    }
}
