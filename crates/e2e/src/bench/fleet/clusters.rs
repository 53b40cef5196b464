//! What happens to the fleet's clusters: they are created, and lose their primaries.

use std::{
    collections::BTreeSet,
    ops::Range,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use ballast_api::{Phase, kubeblocks::Cluster, labels};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::timeout};

use super::{
    agents::Input,
    nodes::{LABEL, Nodes, STAND_IN},
};
use crate::{bench::ballast::manifest, harness::Sql};

const PER_NAMESPACE: usize = 25;
const APPLIED_AT_ONCE: usize = 4;
/// Without any change.
const PATIENCE: Duration = Duration::from_secs(180);

fn name(number: usize) -> String {
    format!("db{number:04}")
}

fn namespace(number: usize) -> String {
    format!("fleet-{}", number / PER_NAMESPACE)
}

/// Returns how long it took until all were Running.
pub async fn create(nodes: &Nodes, numbers: Range<usize>) -> Result<Duration> {
    let (client, parameters) = (&nodes.client, PatchParams::apply(STAND_IN));
    for name in numbers.clone().map(namespace).collect::<BTreeSet<_>>() {
        let namespace =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        Api::<Namespace>::all(client.clone()).patch(&name, &parameters, &namespace).await?;
    }
    let started = Instant::now();
    let apply = async |number| {
        let manifest = manifest::<Sql>(&name(number))
            .component("labels", json!({LABEL: STAND_IN}))
            .component("schedulingPolicy", json!({"schedulerName": STAND_IN}))
            .claim("storageClassName", STAND_IN);
        let manifest = Patch::Apply(serde_json::from_str::<Value>(&manifest.to_string())?);
        Api::<Cluster>::namespaced(client.clone(), &namespace(number))
            .patch_metadata(&name(number), &parameters, &manifest)
            .await?;
        anyhow::Ok(())
    };
    let all_running = async {
        let mut left: BTreeSet<String> = numbers.clone().map(name).collect();
        let mut changes = pin!(
            watcher(Api::<Cluster>::all(client.clone()), Default::default())
                .default_backoff()
                .applied_objects()
        );
        while !left.is_empty() {
            let Ok(change) = timeout(PATIENCE, changes.next()).await else {
                bail!("these do not come to run: {left:?}")
            };
            if let Some(Ok(cluster)) = change
                && cluster.status.as_ref().is_some_and(|it| it.summary.phase == Phase::Running)
                && left.remove(&cluster.name_any())
                && left.len().is_multiple_of(100)
            {
                println!("  {} to go after {:.0?}", left.len(), started.elapsed());
            }
        }
        Ok(started.elapsed())
    };
    let applied = stream::iter(numbers.clone()).map(Ok).try_for_each_concurrent(APPLIED_AT_ONCE, apply);
    Ok(tokio::try_join!(applied, all_running)?.1)
}

/// Returns how long it took until each had another primary that admits clients, and its write Service selected that.
pub async fn lose_primaries(nodes: &Nodes, numbers: Range<usize>) -> Result<Duration> {
    let services = Api::<Service>::all(nodes.client.clone());
    let listed = services.list_metadata(&ListParams::default().limit(1)).await?;
    let mut version = listed.metadata.resource_version.unwrap_or_default();
    let (started, mut successors) = (Instant::now(), Vec::new());
    for number in numbers.clone() {
        let (answer, successor) = oneshot::channel();
        let sent =
            nodes.groups.borrow().get(&name(number)).and_then(|it| it.send(Input::LosePrimary(answer)).ok());
        successors.push(sent.map(|()| successor).context("a cluster has no stand-in")?);
    }
    let routed = async {
        let mut left: BTreeSet<String> = numbers.map(name).collect();
        // The API server ends a watch that it cannot serve fast enough.
        while !left.is_empty() {
            let mut changes = pin!(services.watch(&WatchParams::default().labels(LABEL), &version).await?);
            while !left.is_empty()
                && let Some(change) = changes.try_next().await?
            {
                match change {
                    WatchEvent::Modified(service) => {
                        version = service.resource_version().unwrap_or_default();
                        routed_cluster(&service).inspect(|cluster| _ = left.remove(*cluster));
                    }
                    WatchEvent::Error(status) => bail!("the watch has failed: {status}"),
                    _ => {}
                }
            }
        }
        let routed = Instant::now();
        anyhow::Ok(try_join_all(successors).await?.into_iter().fold(routed, Instant::max))
    };
    Ok(timeout(PATIENCE, routed).await.context("not every primary was replaced")?? - started)
}

/// The cluster whose Service this is, if it selects one member.
fn routed_cluster(service: &Service) -> Option<&String> {
    let member = service.spec.as_ref()?.selector.as_ref()?.get(labels::MEMBER)?;
    service.labels().get(labels::CLUSTER).filter(|_| !member.is_empty())
}
