//! Stand-ins for the scheduler, the provisioner and the kubelets of the fleet's pods.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result};
use ballast_api::labels;
use ballast_lab::Network;
use ballast_link::Identity;
use ballast_model::pod;
use ballast_protocol::messages::{self, Hello};
use futures::{StreamExt, TryStreamExt, future::ready};
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, PersistentVolumeClaim, Pod, Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::agents::{self, Input};
use crate::harness::eventually;

/// The fleet's scheduler and StorageClass, the taint of its nodes, and the value of [`LABEL`].
pub const STAND_IN: &str = "stand-in";
/// On all that the fleet has. kube-proxy leaves such Services alone: they lead nowhere, and the lab's four proxies share its cores.
pub const LABEL: &str = "service.kubernetes.io/service-proxy-name";
const NODES: usize = 30;
const AT_ONCE: usize = 8;
/// As a kubelet's.
const RENEW_EVERY: Duration = Duration::from_secs(10);

pub struct Nodes {
    pub client: Client,
    pub operators: watch::Receiver<Vec<SocketAddr>>,
    /// By the name of the cluster.
    pub groups: RefCell<BTreeMap<String, mpsc::UnboundedSender<Input>>>,
}

fn node_name(number: usize) -> String {
    format!("{STAND_IN}-{number}")
}

fn apply() -> PatchParams {
    PatchParams::apply(STAND_IN).force()
}

impl Nodes {
    /// Returns only with an error.
    pub async fn run(&self) -> Result<()> {
        let nodes = Api::<Node>::all(self.client.clone());
        for name in (0..NODES).map(node_name) {
            let node = json!({
                "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
                "spec": {"taints": [{"key": STAND_IN, "effect": "NoSchedule"}]},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            });
            nodes.create(&PostParams::default(), &serde_json::from_value(node)?).await?;
        }
        let claims = self.each_new::<PersistentVolumeClaim>(async |_, claim| self.bind(claim).await);
        let pods = self.each_new::<Pod>(async |number, pod| self.start(number, pod).await);
        tokio::try_join!(self.renew(), claims, pods).map(drop)
    }

    async fn renew(&self) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        for name in (0..NODES).map(node_name).cycle() {
            let spec = json!({"holderIdentity": name, "renewTime": format!("{:.6}", Timestamp::now())});
            let lease = Patch::Apply(
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},  "spec": spec}),
            );
            eventually("a node's lease", async || Ok(leases.patch(&name, &apply(), &lease).await?)).await?;
            sleep(RENEW_EVERY / NODES as u32).await;
        }
        Ok(())
    }

    async fn each_new<K>(&self, serve: impl AsyncFn(usize, &PartialObjectMeta<K>) -> Result<()>) -> Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (mut seen, serve) = (BTreeSet::new(), &serve);
        let events = watcher(
            Api::<PartialObjectMeta<K>>::all(self.client.clone()),
            watcher::Config::default().labels(LABEL),
        );
        let objects = events.default_backoff().applied_objects().filter_map(|it| ready(it.ok()));
        let new = objects.filter(|it| ready(seen.insert(it.uid()))).enumerate().map(Ok);
        new.try_for_each_concurrent(AT_ONCE, |(number, object)| async move {
            eventually(&object.name_any(), async || serve(number, &object).await).await
        })
        .await
    }

    async fn bind(&self, claim: &PartialObjectMeta<PersistentVolumeClaim>) -> Result<()> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(
            self.client.clone(),
            &claim.namespace().unwrap_or_default(),
        );
        let bound = Patch::Merge(json!({"spec": {"volumeName": claim.uid()}}));
        claims.patch_metadata(&claim.name_any(), &PatchParams::default(), &bound).await?;
        Ok(())
    }

    async fn start(&self, number: usize, pod: &PartialObjectMeta<Pod>) -> Result<()> {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let pods = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let binding = json!({"metadata": {"name": name}, "target": {"name": node_name(number % NODES)}});
        match pods
            .create_subresource::<Value, Value>("binding", &name, &PostParams::default(), &binding)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            outcome => drop(outcome?),
        }
        // In the pods' range, and on none of the lab's nodes.
        let address =
            Network::address(244, u8::try_from(100 + number / 250)?, u8::try_from(1 + number % 250)?);
        let status = running(&address.to_string());
        pods.patch_subresource(
            "status",
            &name,
            &PatchParams::default(),
            &Patch::Merge(json!({"status": status})),
        )
        .await?;

        let label = |key| pod.labels().get(key).cloned().context("a pod lacks a label");
        let (cluster, component) = (label(labels::CLUSTER)?, label(labels::COMPONENT)?);
        let secret = Api::<Secret>::namespaced(self.client.clone(), &namespace)
            .get(&ballast_render::secret::agent_secret_name(&component))
            .await?;
        let identity =
            Identity(ballast_render::secret::tls(&secret, pod::AGENT_FILES).context("no certificate")?);
        let hello = Hello {
            protocol: messages::VERSION,
            agent_version: STAND_IN.into(),
            member: name.as_str().into(),
            pod_uid: pod.uid().unwrap_or_default(),
            namespace,
            component,
            address,
            capabilities: ballast_model::Capability::known().collect(),
        };
        let mut groups = self.groups.borrow_mut();
        let group = groups.entry(cluster).or_insert_with(|| agents::start(identity, self.operators.clone()));
        group.send(Input::Started(hello)).ok().context("a stand-in has crashed")
    }
}

/// As large as a kubelet's, since the operator keeps it.
fn running(address: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let container = |name, state| {
        json!([{
            "name": name, "state": state, "ready": true, "restartCount": 0,
            "image": "registry.example/stand-in:latest", "imageID": format!("registry.example/stand-in@sha256:{:064}", 0),
            "containerID": format!("containerd://{:064}", 0),
            "resources": {"limits": {"memory": "512Mi"}, "requests": {"memory": "512Mi"}},
        }])
    };
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    json!({
        "phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "startTime": now,
        "conditions": conditions.map(|it| json!({"type": it, "status": "True", "lastTransitionTime": now})),
        "initContainerStatuses": container(ballast_render::INSTALLER, json!({"terminated": {"exitCode": 0, "reason": "Completed"}})),
        "containerStatuses": container("postgresql", json!({"running": {"startedAt": now}})),
    })
}
