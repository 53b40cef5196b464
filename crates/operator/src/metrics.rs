//! The operator's metrics. Those about the fleet say what status says, and only the replica that leads serves them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use ballast_api::{
    Dialect,
    dataprotection::{Backup, RepoPhase},
    labels,
};
use ballast_metrics::{Readings, http};
use ballast_model::{Blocker, Code, pod};
use ballast_pki::Certificate;
use ballast_plan::backup::{completed, is_good};
use ballast_render::secret;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::net::TcpListener;

use crate::{
    Operator,
    api::Guarded,
    cache::{Key, key_of, lock},
    triggers::Subject,
    watches::readable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    Overtaken,
    Failed,
}

/// What this process has done since it started.
#[derive(Default)]
pub struct Tally {
    passes: Mutex<BTreeMap<(Subject, Outcome), (u64, Duration)>>,
    /// Switchovers, and failovers.
    primary_changes: Mutex<[u64; 2]>,
}

impl Tally {
    pub fn passed(&self, kind: Subject, outcome: Outcome, took: Duration) {
        let mut passes = lock(&self.passes);
        let (count, time) = passes.entry((kind, outcome)).or_default();
        (*count, *time) = (*count + 1, *time + took);
    }

    pub fn succeeded(&self, is_failover: bool) {
        lock(&self.primary_changes)[usize::from(is_failover)] += 1;
    }

    fn read(&self, readings: &mut Readings) {
        for ((kind, outcome), (count, time)) in &*lock(&self.passes) {
            let labels =
                [("kind", &*format!("{kind:?}")), ("outcome", &format!("{outcome:?}").to_lowercase())];
            readings.counter("ballast_operator_passes_total", &labels, *count as f64);
            readings.counter("ballast_operator_pass_seconds_total", &labels, time.as_secs_f64());
        }
        for (kind, count) in ["switchover", "failover"].into_iter().zip(*lock(&self.primary_changes)) {
            readings.counter("ballast_operator_successions_total", &[("kind", kind)], count as f64);
        }
    }
}

pub async fn serve(listener: TcpListener, operator: Arc<Operator>) -> ! {
    let answer = move |path: String| {
        let operator = operator.clone();
        // A large fleet takes long enough to hold up a failover.
        async move {
            tokio::task::spawn_blocking(move || (path == ballast_metrics::PATH).then(|| text(&operator)))
                .await
                .ok()?
        }
    };
    http::serve(listener, answer).await
}

fn text(operator: &Operator) -> String {
    let (mut readings, caches) = (Readings::default(), &operator.caches);
    readings.flag("ballast_operator_leader", &[], operator.lease.is_held());
    operator.tally.read(&mut readings);
    readings.gauge("ballast_operator_passes_waiting", &[], operator.turns.waiting() as f64);
    if operator.lease.is_held() {
        clusters(&caches.clusters.matching(|_| true), &mut readings);
        clusters(&caches.postgresqls.matching(|_| true), &mut readings);
        components(operator, &mut readings);
        backups(operator, &mut readings);
    }
    readings.text()
}

fn seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}

fn clusters<D: Dialect>(all: &[Arc<Guarded<D>>], readings: &mut Readings) {
    for cluster in readable(all).filter(|it| it.finalizers().iter().any(|it| it == D::FINALIZER)) {
        let ((namespace, name), summary, kind) =
            (key_of(cluster), cluster.summary().unwrap_or_default(), D::kind(&()));
        let own = [("namespace", namespace.as_str()), ("cluster", &name), ("kind", &kind)];
        readings.flag(
            "ballast_cluster_phase",
            &[&own[..], &[("phase", &format!("{:?}", summary.phase))]].concat(),
            true,
        );
        let is_available = summary.conditions.iter().any(|it| it.type_ == "Available" && it.status == "True");
        readings.flag("ballast_cluster_available", &own, is_available);
        for (code, since) in oldest(&summary.blockers) {
            let cause = [("code", &*code.to_string()), ("severity", &format!("{:?}", code.severity()))];
            readings.gauge(
                "ballast_cluster_blocked_since_timestamp_seconds",
                &[&own[..], &cause].concat(),
                seconds(since),
            );
        }
    }
}

/// Of each code.
fn oldest(blockers: &[Blocker]) -> Vec<(Code, Timestamp)> {
    let since = |code: &Code| {
        Some((*code, blockers.iter().filter(|it| it.code == *code).filter_map(|it| it.since).min()?))
    };
    Code::ALL.iter().filter_map(since).collect()
}

fn components(operator: &Operator, readings: &mut Readings) {
    for component in readable(&operator.caches.components.matching(|_| true)) {
        let (namespace, name) = key_of(component);
        let own =
            [("namespace", namespace.as_str()), ("cluster", component.cluster_name()), ("component", &name)];
        let failover =
            component.record().and_then(|it| it.primary_changes.iter().rfind(|it| it.cause.is_failure()));
        failover.inspect(|it| {
            readings.gauge("ballast_component_last_failover_timestamp_seconds", &own, seconds(it.at))
        });
        let Some(held) = operator.caches.secrets.get(&namespace, &secret::agent_secret_name(&name)) else {
            continue;
        };
        for (purpose, [_, file, _]) in [("agent", pod::AGENT_FILES), ("server", pod::SERVER_FILES)] {
            let chain =
                secret::text(&held, file).and_then(|it| Certificate::parse_all(it).ok()).unwrap_or_default();
            let labels = [&own[..], &[("certificate", purpose)]].concat();
            chain.first().inspect(|it| {
                readings.gauge("ballast_certificate_expiry_timestamp_seconds", &labels, seconds(it.not_after))
            });
        }
    }
}

fn backups(operator: &Operator, readings: &mut Readings) {
    for repo in readable(&operator.caches.repos.matching(|_| true)) {
        readings.flag(
            "ballast_backup_repository_ready",
            &[("repository", &repo.name_any())],
            repo.outline().phase == RepoPhase::Ready,
        );
    }
    let all = operator.caches.backups.matching(|_| true);
    let mut newest = |name: &str, time: fn(&Backup) -> Option<Timestamp>| {
        let mut by_cluster = BTreeMap::<Key, Timestamp>::new();
        for (backup, time) in readable(&all).filter_map(|it| Some((it, time(it)?))) {
            let cluster = backup.labels().get(labels::CLUSTER).cloned().unwrap_or_default();
            let known = by_cluster.entry((key_of(backup).0, cluster)).or_insert(time);
            *known = time.max(*known);
        }
        for ((namespace, cluster), time) in by_cluster {
            readings.gauge(name, &[("namespace", &namespace), ("cluster", &cluster)], seconds(time));
        }
    };
    newest("ballast_backup_last_success_timestamp_seconds", |it| completed(it).filter(|_| is_good(it)));
    newest("ballast_backup_restorable_until_timestamp_seconds", |it| {
        Some(it.status.as_ref()?.time_range?.end)
    });
}
