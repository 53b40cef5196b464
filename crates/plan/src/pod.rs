//! What a pod's status says.

use k8s_openapi::api::core::v1::Pod;

/// `None` until the kubelet has said either.
pub fn readiness(pod: &Pod) -> Option<bool> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == "Ready").map(|it| it.status == "True")
}
