//! One pass over an OpsRequest, which makes at most one write.

use std::{sync::Arc, time::Duration};

use ballast_api::{
    AnyCluster, Dialect,
    dataprotection::Backup,
    labels,
    operations::{OpsRequest, OpsStatus},
    without_nulls,
    zalando::Postgresql,
};
use ballast_plan::operation::{self, Observed, Write};
use jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use serde_json::json;
use tracing::Instrument;

use crate::{
    Operator,
    api::{self, Error, Guarded, Handle, Parse, call},
    backups::Inventory,
    cache::{Key, key_of},
    cluster,
    dialects::Served,
    watches::readable,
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
            let requests = api::objects::<OpsRequest>(&operator.client, namespace);
            match call(requests.patch_status(name, &PatchParams::default(), &patch)).await {
                Ok(_) | Err(Error::Kube(kube::Error::Api(_))) => Ok(None),
                Err(error) => Err(error),
            }
        }
        None => Ok(None),
    }
}

/// Those of a namespace's requests that are for a cluster of this name, in either dialect.
pub fn requests_for<'a>(
    all: &'a [Arc<Guarded<OpsRequest>>],
    cluster: &str,
) -> impl Iterator<Item = &'a OpsRequest> {
    readable(all).filter(move |it| it.spec.cluster() == cluster)
}

/// Ballast's clusters that have the name in the request.
fn candidates(operator: &Operator, namespace: &str, request: &OpsRequest) -> Vec<AnyCluster> {
    let name = request.spec.cluster();
    let cluster = match operator.caches.clusters.get(namespace, name).map(|it| it.0.clone().ok()) {
        // A request for a Cluster that cannot be read must not fall to a postgresql of the same name.
        Some(None) if !request.spec.is_only_for_zalando() && request.owner_references().is_empty() => {
            return Vec::new();
        }
        found => found.flatten(),
    };
    let postgresql = operator.caches.postgresqls.get(namespace, name).and_then(|it| it.0.clone().ok());
    let postgresql =
        postgresql.filter(|it| Postgresql::is_ours(it.meta(), operator.dialects) || it.has_finalizer());
    cluster.map(AnyCluster::from).into_iter().chain(postgresql.map(AnyCluster::from)).collect()
}

async fn converge(operator: &Operator, request: &OpsRequest) -> Result<Option<Duration>, Error> {
    let (namespace, cluster_name) = (key_of(request).0, request.spec.cluster());
    let candidates = candidates(operator, &namespace, request);
    let (cluster, inventory) = (request.choose(&candidates), Inventory::of(operator, &namespace));
    let of_cluster = cluster.map(|cluster| cluster::observe(operator, cluster.meta(), &inventory));
    let all = operator.caches.requests.starting_with(&namespace, "");
    let target = |it: &OpsRequest| it.choose(&candidates).map(|it| &it.meta().uid);
    let is_sibling =
        |it: &&OpsRequest| it.metadata.name != request.metadata.name && target(it) == target(request);
    let plan = operation::plan(&Observed {
        request,
        siblings: requests_for(&all, cluster_name).filter(is_sibling).collect(),
        cluster,
        components: of_cluster.iter().flat_map(|it| it.own_components()).collect(),
        existing: of_cluster.as_ref().map(|it| it.existing()).unwrap_or_default(),
        catalogue: &inventory.catalogue,
        index: inventory.index(),
        now: Timestamp::now(),
    });
    if let Some(write) = plan.write {
        Writer { operator, request, cluster }.write(write).await?;
    }
    Ok(plan.recheck)
}

struct Writer<'a> {
    operator: &'a Operator,
    request: &'a OpsRequest,
    cluster: Option<&'a AnyCluster>,
}

impl Writer<'_> {
    fn request(&self) -> Handle<'_> {
        Handle::of::<OpsRequest>(&self.operator.client, self.request.meta())
    }

    fn handle<'a>(&self, cluster: &'a AnyCluster) -> Handle<'a> {
        Handle::new(&self.operator.client, &cluster.kind(), cluster.meta())
    }

    async fn write(&self, write: Write) -> Result<(), Error> {
        let request = self.request;
        let outcome = match (write, self.cluster) {
            (Write::Status(status), _) => return self.store(&status).await,
            (Write::Delete, _) => return self.delete().await,
            (Write::Adopt, Some(cluster)) if request.phase().is_final() => return self.adopt(cluster).await,
            (Write::Adopt, Some(cluster)) => self.adopt(cluster).await,
            (Write::Cluster(edited), Some(found)) => self.edit(found, &edited).await,
            (Write::Backup(backup), _) => {
                self.create(&ApiResource::erase::<Backup>(&()), &api::untyped(&backup)?).await
            }
            (Write::Restored(restored), _) => {
                let kind = restored.types.as_ref().and_then(|it| GroupVersionKind::try_from(it).ok());
                self.create(&ApiResource::from_gvk(&kind.ok_or(Error::Stale)?), &restored).await
            }
            (Write::Cluster(_) | Write::Adopt, None) => Ok(()),
        };
        // The request says why its write failed.
        match outcome {
            Err(error) if error.is_refusal() => {
                self.store(&operation::refused(request, &error.to_string(), Timestamp::now())).await
            }
            Err(error) if !error.is_stale() => {
                self.store(&operation::delayed(request, &error.to_string())).await?;
                Err(error)
            }
            outcome => outcome,
        }
    }

    async fn adopt(&self, cluster: &AnyCluster) -> Result<(), Error> {
        let labels = json!({labels::INSTANCE: cluster.name(), "operations.kubeblocks.io/ops-type": self.request.spec.type_});
        self.request()
            .merge_metadata(json!({"labels": labels, "ownerReferences": [cluster.owner_reference()]}))
            .await
    }

    async fn delete(&self) -> Result<(), Error> {
        let (request, (namespace, name)) = (self.request, key_of(self.request));
        let preconditions =
            Preconditions { uid: request.uid(), resource_version: request.resource_version() };
        let requests = api::objects::<OpsRequest>(&self.operator.client, &namespace);
        call(requests.delete(&name, &DeleteParams::background().preconditions(preconditions))).await.map(drop)
    }

    async fn create(&self, kind: &ApiResource, object: &DynamicObject) -> Result<(), Error> {
        self.request().confirm_current().await?;
        api::create(&api::objects_of(&self.operator.client, kind, &key_of(self.request).0), object).await
    }

    async fn store(&self, status: &OpsStatus) -> Result<(), Error> {
        let Self { operator, request, cluster } = self;
        let is_turning_point = request.phase() != status.phase;
        // A cache that has not seen the edit yet would take it for reverted.
        if let Some(cluster) = cluster.filter(|_| is_turning_point) {
            self.handle(cluster).confirm_current().await?;
        }
        operator
            .caches
            .requests
            .written(&api::replace_status(&operator.client, request.meta(), status).await?);
        if is_turning_point {
            tracing::info!(phase = ?status.phase, "recorded");
            operator.events.announce_request(request.object_ref(&()), status);
        }
        Ok(())
    }

    /// Touches only the fields that differ, so that the rest stays exactly as its owner wrote it.
    async fn edit(&self, cluster: &AnyCluster, edited: &AnyCluster) -> Result<(), Error> {
        self.request().confirm_current().await?;
        let (handle, caches) = (self.handle(cluster), &self.operator.caches);
        let outcome = handle.patch(json_patch::diff(&without_nulls(cluster), &without_nulls(edited))).await;
        // A patch that no longer fits is refused as invalid, not as a conflict.
        if outcome.is_err() {
            handle.confirm_current().await?;
        }
        match cluster {
            AnyCluster::KubeBlocks(_) => caches.clusters.written(&Parse::parse(outcome?)?),
            AnyCluster::Zalando(_) => caches.postgresqls.written(&Parse::parse(outcome?)?),
        }
        Ok(())
    }
}
