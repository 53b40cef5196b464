//! Keeps the caches current, and runs a pass for whatever a change concerns.

use std::{fmt::Debug, sync::Arc, time::Duration};

use ballast_api::{Component, kubeblocks::Cluster, labels};
use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef},
        utils::Backoff,
        watcher,
    },
};
use serde::de::DeserializeOwned;

use crate::{Operator, api, cache::Cache, cluster, group};

/// One object that cannot be read must not stop the watch of the others.
pub type Guarded<K> = DeserializeGuard<K>;

/// A safety net. A pass that finds nothing to do calls nobody.
const AT_REST: Duration = Duration::from_secs(300);
const AFTER_STALE: Duration = Duration::from_millis(50);
const AFTER_ERROR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Caches {
    pub clusters: Cache<Guarded<Cluster>>,
    pub components: Cache<Guarded<Component>>,
    pub pods: Cache<Pod>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub services: Cache<Service>,
    pub budgets: Cache<PodDisruptionBudget>,
    pub secrets: Cache<Secret>,
    pub nodes: Cache<Node>,
}

impl Caches {
    pub async fn synced(&self) {
        let Self { clusters, components, pods, claims, services, budgets, secrets, nodes } = self;
        tokio::join!(clusters.synced(), components.synced(), pods.synced(), claims.synced());
        tokio::join!(services.synced(), budgets.synced(), secrets.synced(), nodes.synced());
    }
}

#[derive(Clone)]
pub struct Triggers {
    clusters: UnboundedSender<ObjectRef<Guarded<Cluster>>>,
    groups: UnboundedSender<ObjectRef<Guarded<Component>>>,
    all: [UnboundedSender<()>; 2],
}

pub struct Queues {
    clusters: UnboundedReceiver<ObjectRef<Guarded<Cluster>>>,
    groups: UnboundedReceiver<ObjectRef<Guarded<Component>>>,
    all: [UnboundedReceiver<()>; 2],
}

// Sending fails only while the process is ending.
impl Triggers {
    pub fn new() -> (Self, Queues) {
        let (clusters, groups, all_clusters, all_groups) =
            (unbounded(), unbounded(), unbounded(), unbounded());
        (
            Self { clusters: clusters.0, groups: groups.0, all: [all_clusters.0, all_groups.0] },
            Queues { clusters: clusters.1, groups: groups.1, all: [all_clusters.1, all_groups.1] },
        )
    }

    pub fn group(&self, namespace: &str, component: &str) {
        let _ = self.groups.unbounded_send(ObjectRef::new(component).within(namespace));
    }

    pub fn everything(&self) {
        for all in &self.all {
            let _ = all.unbounded_send(());
        }
    }

    fn group_of(&self, object: &impl ResourceExt) {
        if let (Some(namespace), Some(component)) =
            (object.namespace(), object.labels().get(labels::COMPONENT))
        {
            self.group(&namespace, component);
        }
    }

    fn cluster_of(&self, object: &impl ResourceExt) {
        if let (Some(namespace), Some(cluster)) = (object.namespace(), object.labels().get(labels::CLUSTER)) {
            let _ = self.clusters.unbounded_send(ObjectRef::new(cluster).within(&namespace));
        }
    }

    fn both_of(&self, object: &impl ResourceExt) {
        self.group_of(object);
        self.cluster_of(object);
    }
}

/// Returns only if a watch ends, which none should.
pub async fn run(operator: Arc<Operator>, queues: Queues) {
    let [all_clusters, all_groups] = queues.all;
    let (all, ours) = (watcher::Config::default(), watcher::Config::default().labels(labels::OWNER));
    let clusters = watch(&operator, &all, |caches| &caches.clusters, |_, _| ());
    let components = watch(
        &operator,
        &all,
        |caches| &caches.components,
        |it, component| it.triggers.cluster_of(component),
    );
    let clusters = controller(clusters).reconcile_on(queues.clusters).reconcile_all_on(all_clusters);
    let groups = controller(components).reconcile_on(queues.groups).reconcile_all_on(all_groups);
    tokio::select! {
        _ = tokio::spawn(drain(clusters.run(|it, op| lead(op.clone(), cluster::pass(op, it)), retry, operator.clone()))) => {}
        _ = tokio::spawn(drain(groups.run(|it, op| lead(op.clone(), group::pass(op, it)), retry, operator.clone()))) => {}
        () = drain(watch(&operator, &ours, |caches| &caches.pods, |it, pod| it.triggers.group_of(pod))) => {}
        () = drain(watch(&operator, &ours, |caches| &caches.claims, |it, claim| it.triggers.both_of(claim))) => {}
        () = drain(watch(&operator, &ours, |caches| &caches.services, |it, service| it.triggers.group_of(service))) => {}
        () = drain(watch(&operator, &ours, |caches| &caches.budgets, |it, budget| it.triggers.group_of(budget))) => {}
        () = drain(watch(&operator, &ours, |caches| &caches.secrets, |it, secret| it.triggers.both_of(secret))) => {}
        () = drain(watch(&operator, &all, |caches| &caches.nodes, node_changed)) => {}
    }
}

fn node_changed(operator: &Operator, node: &Node) {
    let is_on_node = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
    for pod in operator.caches.pods.matching(is_on_node) {
        operator.triggers.group_of(&*pod);
    }
}

async fn lead(
    operator: Arc<Operator>,
    pass: impl Future<Output = Result<Option<Duration>, api::Error>>,
) -> Result<Action, api::Error> {
    if !operator.lease.is_held() {
        return Ok(Action::await_change());
    }
    Ok(Action::requeue(pass.await?.unwrap_or(AT_REST)))
}

fn retry<K>(_: Arc<K>, error: &api::Error, _: Arc<Operator>) -> Action {
    if error.is_stale() {
        return Action::requeue(AFTER_STALE);
    }
    tracing::warn!(%error, "a pass failed, and will be planned afresh");
    Action::requeue(AFTER_ERROR)
}

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

fn watch<K: Watched>(
    operator: &Arc<Operator>,
    config: &watcher::Config,
    cache: fn(&Caches) -> &Cache<K>,
    changed: fn(&Operator, &K),
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K> {
    let operator = operator.clone();
    let events = watcher(Api::<K>::all(operator.client.clone()), config.clone()).backoff(EverySecond);
    events.modify(|object| object.meta_mut().managed_fields = None).inspect(move |event| match event {
        Ok(event) => {
            cache(&operator.caches).apply(event).iter().for_each(|object| changed(&operator, object))
        }
        Err(error) => tracing::warn!(%error, kind = %K::kind(&()), "a watch failed, and will be retried"),
    })
}

fn controller<K: Watched>(
    events: impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + 'static,
) -> Controller<K> {
    let (store, writer) = reflector::store();
    Controller::for_stream(events.reflect(writer).applied_objects(), store).trigger_backoff(EverySecond)
}

async fn drain(stream: impl Stream) {
    stream.for_each(|_| std::future::ready(())).await;
}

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
