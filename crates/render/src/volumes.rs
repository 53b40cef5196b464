//! A pod's volumes, each with its mount in the database's container.

use ballast_api::ClaimTemplate;
use ballast_model::{MemberName, pod as layout};
use k8s_openapi::api::core::v1::*;
use kube::ResourceExt;

use crate::{Renderer, secret::agent_secret_name};

pub const BIN_VOLUME: &str = "ballast-bin";
pub const EXTENSIONS_VOLUME: &str = "ballast-extensions";
pub const UPGRADE_VOLUME: &str = "ballast-upgrade";
const TLS_VOLUME: &str = "ballast-tls";
const USERS_DIR: &str = "/mnt";

impl Renderer<'_> {
    /// One that the manifest mounts itself has none here.
    pub(crate) fn volumes(&self, member: &MemberName) -> Vec<(Volume, Option<VolumeMount>)> {
        let (pod, own) = (self.shape(member).pod, self.own_volumes(member));
        let mut volumes: Vec<_> = own.into_iter().map(|(volume, mount)| (volume, Some(mount))).collect();
        for users in &pod.volumes {
            let is_mounted = pod.mounts.iter().any(|it| it.mount.name == users.name);
            match volumes.iter_mut().find(|(own, _)| own.name == users.name) {
                Some((own, _)) => own.clone_from(users),
                None => volumes.push((
                    users.clone(),
                    (!is_mounted).then(|| mount(&users.name, &format!("{USERS_DIR}/{}", users.name))),
                )),
            }
        }
        let is_taken = |own: &mut VolumeMount| {
            pod.mounts
                .iter()
                .any(|it| it.container == self.definition.container && it.mount.mount_path == own.mount_path)
        };
        volumes.iter_mut().for_each(|(_, own)| drop(own.take_if(is_taken)));
        volumes
    }

    fn own_volumes(&self, member: &MemberName) -> Vec<(Volume, VolumeMount)> {
        let empty = |name: &str, path: &str, medium: Option<&str>| {
            let source = EmptyDirVolumeSource { medium: medium.map(String::from), size_limit: None };
            (Volume { name: name.into(), empty_dir: Some(source), ..Default::default() }, mount(name, path))
        };
        let read_only = |(volume, mount)| (volume, VolumeMount { read_only: Some(true), ..mount });
        let claimed = |template: &ClaimTemplate| {
            let (name, claim_name) = (&template.name, template.name_for(member));
            let claim = Some(PersistentVolumeClaimVolumeSource { claim_name, read_only: None });
            let path = self.definition.extra_volume(name).map_or(&self.definition.data_path, |it| &it.path);
            (
                Volume { name: name.clone(), persistent_volume_claim: claim, ..Default::default() },
                VolumeMount { sub_path: template.sub_path.clone(), ..mount(name, path) },
            )
        };
        let has_tls = self.shape(member).pod.has_tls;
        let files = [layout::CA_FILE, layout::CERTIFICATE_FILE, layout::KEY_FILE]
            .into_iter()
            .chain(layout::SERVER_FILES.into_iter().filter(|_| has_tls))
            .chain(self.component.spec.addon.as_ref().map(|_| ballast_model::addon::SEED_FILE));
        let tls = SecretVolumeSource {
            secret_name: Some(agent_secret_name(&self.component.name_any())),
            items: Some(
                files.map(|file| KeyToPath { key: file.into(), path: file.into(), mode: None }).collect(),
            ),
            ..Default::default()
        };
        let mut volumes: Vec<_> = match self.component.spec.has_claims(self.definition) {
            false => vec![empty("ballast-state", &self.definition.data_path, Some("Memory"))],
            true => self.shape(member).claims().map(claimed).collect(),
        };
        volumes.extend(has_tls.then(|| empty("ballast-server-tls", layout::SERVER_TLS_DIR, Some("Memory"))));
        volumes.extend([
            read_only((
                Volume { name: TLS_VOLUME.into(), secret: Some(tls), ..Default::default() },
                mount(TLS_VOLUME, layout::TLS_DIR),
            )),
            read_only(empty(BIN_VOLUME, layout::BIN_DIR, None)),
            empty("tmp", layout::SCRATCH_DIR, None),
            // The runtime's own is 64 MB, which parallel queries exhaust.
            empty("dshm", "/dev/shm", Some("Memory")),
        ]);
        let has_extensions = !self.shape(member).pod.extensions.names.is_empty();
        volumes.extend(has_extensions.then(|| empty(EXTENSIONS_VOLUME, layout::EXTENSIONS_DIR, None)));
        volumes.extend(
            self.shape(member).pod.upgrade.as_ref().map(|_| empty(UPGRADE_VOLUME, layout::UPGRADE_DIR, None)),
        );
        let scratch = self.definition.scratch_paths.iter().enumerate();
        volumes.extend(scratch.map(|(index, path)| empty(&format!("scratch-{index}"), path, Some("Memory"))));
        volumes
    }
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..Default::default() }
}
