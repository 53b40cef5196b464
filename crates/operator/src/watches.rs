//! Keeps the caches current.

use std::{sync::Arc, time::Duration};

use ballast_api::{
    Component,
    addons::{ClusterDefinition, ComponentDefinition, ComponentVersion, ShardingDefinition},
    dataprotection::{Backup, BackupPolicy, BackupRepo, BackupSchedule},
    kubeblocks::Cluster,
    labels,
    operations::OpsRequest,
    zalando::Postgresql,
};
use ballast_plan::group;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod, Secret, Service},
    discovery::v1::EndpointSlice,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, utils::Backoff, watcher, watcher::Event},
};
use tokio::task::JoinSet;

use crate::{
    Operator,
    api::{self, Guarded, Parse, Scope, Stored},
    backups,
    cache::{Cache, Form, Holding, Packed, key_of},
    concerns::{cluster_changed, component_changed, node_changed, request_changed},
    dialects::Zalando,
    triggers::Subject,
};

/// A whole page is in memory at once.
const PAGE: u32 = 100;

pub fn readable<K>(all: &[Arc<Guarded<K>>]) -> impl Iterator<Item = &K> {
    all.iter().filter_map(|it| it.0.as_ref().ok())
}

#[derive(Default)]
pub struct Caches {
    pub clusters: Cache<Guarded<Cluster>>,
    pub postgresqls: Cache<Guarded<Postgresql>>,
    pub slices: Cache<EndpointSlice>,
    pub components: Cache<Guarded<Component>>,
    pub requests: Cache<Guarded<OpsRequest>>,
    pub backups: Cache<Guarded<Backup>>,
    pub policies: Cache<Guarded<BackupPolicy>>,
    pub schedules: Cache<Guarded<BackupSchedule>>,
    pub repos: Cache<Guarded<BackupRepo>>,
    pub definitions: Cache<Guarded<ComponentDefinition>>,
    pub versions: Cache<Guarded<ComponentVersion>>,
    pub shardings: Cache<Guarded<ShardingDefinition>>,
    pub topologies: Cache<Guarded<ClusterDefinition>>,
    pub pods: Packed<Pod>,
    pub claims: Packed<PersistentVolumeClaim>,
    pub services: Packed<Service>,
    pub budgets: Packed<PodDisruptionBudget>,
    pub secrets: Packed<Secret>,
    pub nodes: Cache<Node>,
}

pub struct Watches {
    operator: Arc<Operator>,
    tasks: JoinSet<()>,
    /// Each ends when a cache has been filled.
    lists: JoinSet<()>,
}

impl Watches {
    pub fn start(operator: Arc<Operator>) -> Self {
        let (dialects, mut watches) =
            (operator.dialects, Self { operator, tasks: JoinSet::new(), lists: JoinSet::new() });
        // A dialect that is off may have no CRD to watch.
        if dialects.kubeblocks {
            watches.reconcile(Subject::Cluster, |it| &it.clusters, cluster_changed);
            watches.watch("", |it| &it.definitions, |_| {}, |it, _| it.addons.changed.notify_one());
            watches.watch("", |it| &it.versions, |_| {}, |it, _| it.addons.changed.notify_one());
            watches.watch("", |it| &it.shardings, |_| {}, |it, _| it.addons.changed.notify_one());
            watches.watch("", |it| &it.topologies, |_| {}, |it, _| it.addons.changed.notify_one());
        }
        if dialects.zalando != Zalando::Off {
            watches.reconcile(Subject::Postgresql, |it| &it.postgresqls, cluster_changed);
        }
        if dialects.ops_requests {
            watches.reconcile(Subject::OpsRequest, |it| &it.requests, request_changed);
        }
        if dialects.backups {
            watches.reconcile(Subject::Backup, |it| &it.backups, backups::backup_changed);
            watches.reconcile(Subject::BackupPolicy, |it| &it.policies, backups::policy_changed);
            watches.reconcile(
                Subject::BackupSchedule,
                |it| &it.schedules,
                |it, schedule| it.triggers.cluster_of(schedule),
            );
            watches.reconcile(Subject::BackupRepo, |it| &it.repos, |it, _| it.triggers.everything());
        }
        watches.reconcile(Subject::Component, |it| &it.components, component_changed);
        // Kubernetes copies a Service's labels to the slices that it makes itself.
        let own_slices = format!("{}={}", labels::SLICE_MANAGER.0, labels::SLICE_MANAGER.1);
        watches.watch(&own_slices, |it| &it.slices, |_| {}, |it, slice| it.triggers.group_of(slice));
        watches.watch(labels::OWNER, |it| &it.pods, group::strip, |it, pod| it.triggers.group_of(pod));
        watches.watch(labels::OWNER, |it| &it.claims, |_| {}, |it, claim| it.triggers.both_of(claim));
        watches.watch(labels::OWNER, |it| &it.services, |_| {}, |it, service| it.triggers.group_of(service));
        watches.watch(
            labels::OWNER,
            |it| &it.budgets,
            |it| it.status = None,
            |it, budget| it.triggers.group_of(budget),
        );
        watches.watch(labels::OWNER, |it| &it.secrets, |_| {}, |it, secret| it.triggers.both_of(secret));
        watches.watch(
            "",
            |it| &it.nodes,
            |node| node.status.iter_mut().for_each(|it| it.images = None),
            node_changed,
        );
        watches
    }

    /// Waits until every cache is full. Returns the tasks, none of which should ever end.
    pub async fn synced(self) -> JoinSet<()> {
        self.lists.join_all().await;
        self.tasks
    }

    /// Watches a kind that has passes of its own.
    fn reconcile<K: Watched>(
        &mut self,
        subject: Subject,
        cache: fn(&Caches) -> &Cache<K>,
        changed: fn(&Operator, &K),
    ) {
        self.watch(
            "",
            cache,
            |_| {},
            move |operator, object| {
                let (namespace, name) = key_of(object);
                operator.triggers.pull(subject, &namespace, &name);
                changed(operator, object);
            },
        );
    }

    fn watch<K: Watched, F: Form<Object = K> + Send + 'static>(
        &mut self,
        selector: &str,
        cache: fn(&Caches) -> &Holding<F>,
        strip: fn(&mut K),
        changed: impl Fn(&Operator, &K) + Copy + Send + 'static,
    ) {
        let scopes =
            if K::Scope::HAS_NAMESPACES { self.operator.scopes.clone() } else { vec![String::new()] };
        let (config, count) = (watcher::Config::default().labels(selector).page_size(PAGE), scopes.len());
        for scope in scopes {
            let operator = self.operator.clone();
            let mut events = events(api::objects::<K>(&operator.client, &scope), config.clone());
            self.tasks.spawn(async move {
                while let Some(event) = events.next().await {
                    let event = event.inspect_err(|error| warn_of_watch(error, &K::kind(&())));
                    let Some(event) = event.ok().and_then(|it| parse(it, strip)) else { continue };
                    let changes = cache(&operator.caches).apply(&event, &scope, count);
                    changes.iter().for_each(|it| changed(&operator, it));
                }
            });
        }
        let operator = self.operator.clone();
        self.lists.spawn(async move { cache(&operator.caches).synced().await });
    }
}

fn events(
    api: Api<DynamicObject>,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    watcher(api, config).backoff(EverySecond).modify(|it| it.metadata.managed_fields = None).boxed()
}

/// Only one of Kubernetes' own kinds can fail to parse, and then that object is left out.
fn parse<K: Watched>(event: Event<DynamicObject>, strip: fn(&mut K)) -> Option<Event<K>> {
    let typed = |object| {
        let parsed = K::parse(object)
            .inspect_err(|error| tracing::warn!(%error, kind = %K::kind(&()), "an object cannot be read"));
        parsed.ok().map(|mut object| {
            strip(&mut object);
            object
        })
    };
    Some(match event {
        Event::Apply(object) => Event::Apply(typed(object)?),
        Event::Delete(object) => Event::Delete(typed(object)?),
        Event::InitApply(object) => Event::InitApply(typed(object)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}

trait Watched: Stored<Scope: Scope> + Parse + Send + Sync + 'static {}
impl<K: Stored<Scope: Scope> + Parse + Send + Sync + 'static> Watched for K {}

/// The default backs off to half a minute, and no failover could happen for that long after an outage.
struct EverySecond;

impl Iterator for EverySecond {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(rand::random_range(500..1500)))
    }
}

impl Backoff for EverySecond {
    fn reset(&mut self) {}
}

fn warn_of_watch(error: &watcher::Error, kind: &str) {
    tracing::warn!(%error, kind, "a watch failed, and will be retried");
}
