//! One pass over an OpsRequest, which makes at most one write.

use std::{fmt::Debug, sync::Arc, time::Duration};

use ballast_api::{
    kubeblocks::Cluster,
    operations::{OpsRequest, OpsStatus, tidy},
};
use ballast_plan::operation::{self, Observed, Write};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tracing::Instrument;

use crate::{
    Operator,
    api::{self, Error, call},
    backups::Inventory,
    cache::{Key, key_of},
    cluster,
    watches::{Guarded, readable},
};

pub async fn pass(operator: &Operator, (namespace, name): &Key) -> Result<Option<Duration>, Error> {
    let span = tracing::info_span!("request", namespace, name);
    match operator.caches.requests.get(namespace, name).as_ref().map(|guarded| &guarded.0) {
        Some(Ok(request)) => converge(operator, request).instrument(span).await,
        // Its status may hold a script from a newer release, so only one that has none is written to.
        Some(Err(unreadable)) => {
            let status = json!({"phase": "Failed", "progress": "-/-", "reason": unreadable.error, "message": unreadable.error});
            let patch = json!([{"op": "test", "path": "/status", "value": null}, {"op": "add", "path": "/status", "value": status}]);
            let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
            let requests = Api::<Guarded<OpsRequest>>::namespaced(operator.client.clone(), namespace);
            match call(requests.patch_status(name, &PatchParams::default(), &patch)).await {
                Ok(_) | Err(Error::Kube(kube::Error::Api(_))) => Ok(None),
                Err(error) => Err(error),
            }
        }
        None => Ok(None),
    }
}

/// Those of a namespace's requests that are for one cluster.
pub fn requests_for<'a>(
    all: &'a [Arc<Guarded<OpsRequest>>],
    cluster: &str,
) -> impl Iterator<Item = &'a OpsRequest> {
    readable(all).filter(move |it| it.spec.cluster_name == cluster)
}

async fn converge(operator: &Operator, request: &OpsRequest) -> Result<Option<Duration>, Error> {
    let (client, (namespace, name)) = (&operator.client, key_of(request));
    let guarded = operator.caches.clusters.get(&namespace, &request.spec.cluster_name);
    let cluster = guarded.as_ref().and_then(|guarded| guarded.0.as_ref().ok());
    let inventory = Inventory::of(operator, &namespace);
    let of_cluster = cluster.map(|cluster| cluster::observe(operator, cluster, &inventory));
    let all = operator.caches.requests.starting_with(&namespace, "");
    let siblings = requests_for(&all, &request.spec.cluster_name)
        .filter(|it| it.metadata.name != request.metadata.name)
        .collect();
    let plan = operation::plan(&Observed {
        request,
        siblings,
        cluster,
        components: of_cluster.iter().flat_map(|it| it.own_components()).collect(),
        existing: of_cluster.as_ref().map(|it| it.existing()).unwrap_or_default(),
        catalogue: &inventory.catalogue,
        index: inventory.index(),
        now: Timestamp::now(),
    });
    let requests = Api::<OpsRequest>::namespaced(client.clone(), &namespace);
    match (plan.write, cluster) {
        (Some(Write::Status(status)), _) => store(operator, request, cluster, &status).await?,
        (Some(Write::Cluster(edited)), Some(found)) => {
            settle(operator, request, cluster, edit(operator, request, found, &edited).await).await?
        }
        (Some(Write::Backup(backup)), _) => {
            let backups = Api::namespaced(client.clone(), &namespace);
            settle(operator, request, cluster, create(operator, request, backups, &*backup).await).await?
        }
        (Some(Write::Restored(restored)), _) => {
            let clusters =
                Api::namespaced_with(client.clone(), &namespace, &ApiResource::erase::<Cluster>(&()));
            settle(operator, request, cluster, create(operator, request, clusters, &*restored).await).await?
        }
        (Some(Write::Adopt), Some(cluster)) => {
            let owner: Option<OwnerReference> = cluster.owner_ref(&());
            let labels = json!({ballast_api::labels::INSTANCE: cluster.name_any(), "operations.kubeblocks.io/ops-type": request.spec.type_});
            let metadata = json!({"resourceVersion": request.resource_version(), "labels": labels, "ownerReferences": [owner]});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            let outcome =
                call(requests.patch_metadata(&name, &PatchParams::default(), &patch)).await.map(drop);
            match request.phase().is_final() {
                true => outcome?,
                false => settle(operator, request, Some(cluster), outcome).await?,
            }
        }
        (Some(Write::Delete), _) => {
            let preconditions =
                Preconditions { uid: request.uid(), resource_version: request.resource_version() };
            call(requests.delete(&name, &DeleteParams::background().preconditions(preconditions))).await?;
        }
        (None | Some(Write::Cluster(_) | Write::Adopt), _) => {}
    }
    Ok(plan.recheck)
}

async fn create<K: Clone + Debug + Serialize + DeserializeOwned>(
    operator: &Operator,
    request: &OpsRequest,
    api: Api<K>,
    object: &K,
) -> Result<(), Error> {
    api::confirm_current::<OpsRequest>(&operator.client, request.meta()).await?;
    call(api.create(&PostParams::default(), object)).await.map(drop)
}

/// Says on the request why a write failed.
async fn settle(
    operator: &Operator,
    request: &OpsRequest,
    cluster: Option<&Cluster>,
    outcome: Result<(), Error>,
) -> Result<(), Error> {
    match outcome {
        Err(error) if error.is_refusal() => {
            store(
                operator,
                request,
                cluster,
                &operation::refused(request, &error.to_string(), Timestamp::now()),
            )
            .await
        }
        Err(error) if !error.is_stale() => {
            store(operator, request, cluster, &operation::delayed(request, &error.to_string())).await?;
            Err(error)
        }
        outcome => outcome,
    }
}

async fn store(
    operator: &Operator,
    request: &OpsRequest,
    cluster: Option<&Cluster>,
    status: &OpsStatus,
) -> Result<(), Error> {
    let is_turning_point = request.phase() != status.phase;
    // A cache that has not seen the edit yet would take it for reverted.
    if let Some(cluster) = cluster.filter(|_| is_turning_point) {
        api::confirm_current::<Cluster>(&operator.client, cluster.meta()).await?;
    }
    operator.caches.requests.written(&api::replace_status(&operator.client, request.meta(), status).await?);
    if is_turning_point {
        tracing::info!(phase = ?status.phase, "recorded");
        operator.events.announce_request(request.object_ref(&()), status);
    }
    Ok(())
}

/// Touches only the fields that differ, so that the rest stays exactly as its owner wrote it.
async fn edit(
    operator: &Operator,
    request: &OpsRequest,
    cluster: &Cluster,
    edited: &Cluster,
) -> Result<(), Error> {
    api::confirm_current::<OpsRequest>(&operator.client, request.meta()).await?;
    let mut patch = json_patch::diff(&tidy(cluster), &tidy(edited));
    let unchanged =
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": cluster.resource_version()});
    patch.0.push(serde_json::from_value(unchanged).map_err(kube::Error::SerdeError)?);
    let (namespace, name) = key_of(cluster);
    let clusters = Api::<Guarded<Cluster>>::namespaced(operator.client.clone(), &namespace);
    let outcome = call(clusters.patch(&name, &PatchParams::default(), &Patch::<()>::Json(patch))).await;
    // A patch that no longer fits is refused as invalid, not as a conflict.
    if outcome.is_err() {
        api::confirm_current::<Cluster>(&operator.client, cluster.meta()).await?;
    }
    operator.caches.clusters.written(&outcome?);
    Ok(())
}
