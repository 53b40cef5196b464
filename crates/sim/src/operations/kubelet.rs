//! Makes one member's pod and claim match its node, and the other way round.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStatus, PersistentVolumeClaim, Pod, PodCondition,
    PodStatus,
};
use kube::ResourceExt;

use crate::world::World;

impl World {
    /// Returns whether an agent should run.
    pub fn sync_pod(&mut self, index: usize) -> bool {
        let (name, now) = (self.nodes[index].name.to_string(), self.now);
        let readiness = self.nodes[index].agent.as_ref().map(|agent| agent.member.is_ready(now));
        let store = self.store();
        let claim = format!("{}-{name}", store.volume);
        if !store.has_class {
            return false;
        }
        let is_deleted = store
            .api
            .pods
            .iter()
            .find(|pod| pod.name_any() == name)
            .map(|pod| pod.metadata.deletion_timestamp.is_some());
        store.api.edit(&claim, |claim: &mut PersistentVolumeClaim| {
            claim.annotations_mut().insert("volume.kubernetes.io/storage-provisioner".into(), "local".into());
            let spec = claim.spec.get_or_insert_default();
            spec.volume_name = Some("volume".into());
            claim.status.get_or_insert_default().capacity =
                spec.resources.as_ref().and_then(|it| it.requests.clone());
        });
        store.api.edit(&name, |pod| report_on(pod, readiness));
        match is_deleted {
            Some(true) if readiness.is_none() => {
                store.api.pods.retain(|pod| pod.name_any() != name);
                self.operators[0].forget(index);
            }
            None if store
                .api
                .claims
                .extract_if(.., |it| it.name_any() == claim && it.metadata.deletion_timestamp.is_some())
                .count()
                > 0 =>
            {
                self.nodes[index].volume = None;
            }
            _ => {}
        }
        is_deleted == Some(false)
    }
}

/// `readiness` is absent while its container does not run. Each pod has a node of its own.
pub fn report_on(pod: &mut Pod, readiness: Option<bool>) {
    let spec = pod.spec.get_or_insert_default();
    spec.node_name = pod.metadata.name.clone();
    let state =
        ContainerState { running: readiness.map(|_| ContainerStateRunning::default()), ..Default::default() };
    let container = ContainerStatus {
        name: spec.containers[0].name.clone(),
        resources: spec.containers[0].resources.clone(),
        state: Some(state),
        ..Default::default()
    };
    let ready = PodCondition {
        type_: "Ready".into(),
        status: if readiness == Some(true) { "True" } else { "False" }.into(),
        ..Default::default()
    };
    pod.status = Some(PodStatus {
        conditions: Some(vec![ready]),
        container_statuses: Some(vec![container]),
        ..Default::default()
    });
}
