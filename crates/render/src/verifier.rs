//! The scratch pod in which a backup is verified.

use ballast_model::{
    MemberName,
    backup::Restore,
    pod::{self, env},
};
use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, EphemeralVolumeSource, PersistentVolumeClaimTemplate, Pod, SecretKeySelector,
};

use crate::Renderer;

impl Renderer<'_> {
    /// It runs once, and its volume goes with it.
    pub fn verifier(&self, name: &MemberName, restore: &Restore) -> Pod {
        let mut pod = self.pod(name);
        let (spec, claim) =
            (pod.spec.get_or_insert_default(), self.claim(name, &self.component.spec.data_claim));
        spec.restart_policy = Some("Never".into());
        for volume in spec.volumes.iter_mut().flatten().filter(|it| it.persistent_volume_claim.is_some()) {
            let template = PersistentVolumeClaimTemplate {
                metadata: None,
                spec: claim.spec.clone().unwrap_or_default(),
            };
            (volume.persistent_volume_claim, volume.ephemeral) =
                (None, Some(EphemeralVolumeSource { volume_claim_template: Some(template) }));
        }
        let passphrases =
            restore.passphrases().chain(&restore.former_passphrases).enumerate().map(|(index, at)| {
                let optional = Some(restore.former_passphrases.contains(at));
                let secret_key_ref =
                    Some(SecretKeySelector { name: at.name.clone(), key: at.key.clone(), optional });
                EnvVar {
                    name: format!("{}{index}", env::PASSPHRASE),
                    value: None,
                    value_from: Some(EnvVarSource { secret_key_ref, ..Default::default() }),
                }
            });
        let order = EnvVar {
            name: env::RESTORE.into(),
            value: serde_json::to_string(restore).ok(),
            value_from: None,
        };
        if let Some(container) = spec.containers.first_mut() {
            (container.command, container.readiness_probe) =
                (Some([pod::AGENT, "verify"].map(String::from).into()), None);
            container.env.get_or_insert_default().extend(passphrases.chain([order]));
        }
        pod
    }
}
