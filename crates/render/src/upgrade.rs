//! What a pod has more while its group is upgraded in place: init containers that copy the new major into a volume.

use ballast_model::{
    MemberName,
    pod::{self as layout, env},
};
use k8s_openapi::api::core::v1::{Container, EnvVar, VolumeMount};

use crate::{
    Renderer,
    pod::{literal, software_env},
    volumes::{BIN_VOLUME, UPGRADE_VOLUME, mount},
};

impl Renderer<'_> {
    pub(crate) fn upgrade_copiers(&self, member: &MemberName) -> Vec<Container> {
        let Some(target) = &self.shape(member).pod.upgrade else { return Vec::new() };
        let copier = |name, command, image: &String, folder| Container {
            command: Some([layout::AGENT, command].map(String::from).into()),
            env: Some(software_env(&target.version, &target.extensions)),
            volume_mounts: Some(vec![mount(BIN_VOLUME, layout::BIN_DIR), mount(UPGRADE_VOLUME, folder)]),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..self.container(member, name, image)
        };
        let extensions = target.extensions_image.iter();
        let extensions =
            extensions.map(|it| copier("copy-new-extensions", "copy-extensions", it, layout::EXTENSIONS_DIR));
        [copier("copy-new-programs", "copy-programs", &target.image, layout::UPGRADE_DIR)]
            .into_iter()
            .chain(extensions)
            .collect()
    }

    /// Some builds cannot be moved, so the copy also appears where the new image has it.
    pub(crate) fn upgrade_mount(&self, member: &MemberName) -> Option<VolumeMount> {
        let major = self.shape(member).pod.upgrade.as_ref()?.version.major()?;
        let path = format!("{}/{major}", layout::MAJORS_DIR);
        let sub_path = Some(format!("{}{path}", layout::PROGRAMS_FOLDER));
        Some(VolumeMount { sub_path, read_only: Some(true), ..mount(UPGRADE_VOLUME, &path) })
    }

    pub(crate) fn upgrade_env(&self, member: &MemberName) -> Option<EnvVar> {
        let target = self.shape(member).pod.upgrade.as_ref()?;
        Some(literal(env::UPGRADE, serde_json::to_string(target).unwrap_or_default()))
    }

    /// Those that its pods have the programs of.
    pub fn versions(&self) -> String {
        let spec = &self.component.spec;
        spec.pod
            .upgrade
            .as_ref()
            .map_or(spec.version.to_string(), |it| format!("{},{}", spec.version, it.version))
    }
}
