//! Pods on volumes that another operator made.

use ballast_api::labels;
use ballast_model::{MemberName, pod::env};
use k8s_openapi::api::core::v1::{EnvVar, Pod};
use kube::ResourceExt;

use crate::{EXTENSION_COPIER, INSTALLER, Renderer};

impl Renderer<'_> {
    /// Only the agent runs, and the volume is read-only, so that not even the kubelet changes a file's group.
    pub fn inspector(&self, member: &MemberName) -> Pod {
        let (mut pod, data) = (self.pod(member), &self.shape(member).data_claim.name);
        pod.annotations_mut().insert(labels::INSPECTS.into(), "true".into());
        let spec = pod.spec.get_or_insert_default();
        spec.containers.truncate(1);
        let own = [INSTALLER, EXTENSION_COPIER];
        spec.init_containers.iter_mut().for_each(|all| all.retain(|it| own.contains(&it.name.as_str())));
        let claims = spec.volumes.iter_mut().flatten().filter_map(|it| it.persistent_volume_claim.as_mut());
        claims.for_each(|claim| claim.read_only = Some(true));
        let mounts = spec.containers.iter_mut().flat_map(|it| it.volume_mounts.iter_mut().flatten());
        mounts.filter(|mount| mount.name == *data).for_each(|mount| mount.read_only = Some(true));
        tell(&mut pod, env::INSPECTS, "true");
        pod
    }

    /// `inherited` is the annotation of that name on the member's claim.
    pub fn pod_on_inherited_volume(&self, member: &MemberName, inherited: &str) -> Pod {
        let mut pod = self.pod(member);
        tell(&mut pod, env::INHERITS, inherited);
        pod
    }
}

fn tell(pod: &mut Pod, name: &str, value: &str) {
    if let Some(database) = pod.spec.as_mut().and_then(|spec| spec.containers.first_mut()) {
        database.env.get_or_insert_default().push(EnvVar {
            name: name.into(),
            value: Some(value.into()),
            value_from: None,
        });
    }
}
