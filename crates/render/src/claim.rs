//! A member's volume claims.

use ballast_api::{
    ClaimTemplate, Quantity,
    labels::{STORAGE_CLASS, STORAGE_SIZE},
};
use ballast_model::{ExtraVolume, MemberName};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};

use crate::{Renderer, list_keys};

impl Renderer<'_> {
    /// The member that a claim of this name is for.
    pub fn claim_member<'c>(&self, claim: &'c str) -> Option<&'c str> {
        claim.strip_prefix(&self.component.spec.data_claim.name)?.strip_prefix('-')
    }

    /// Those of the Definition that the members have.
    pub fn extra_volumes(&self) -> impl Iterator<Item = &ExtraVolume> {
        self.component.spec.extra_claims.iter().filter_map(|claim| self.definition.extra_volume(&claim.name))
    }

    pub fn holds_data(&self, template: &ClaimTemplate) -> bool {
        self.definition.extra_volume(&template.name).is_none_or(|volume| volume.holds_data)
    }

    pub fn claim(&self, member: &MemberName, template: &ClaimTemplate) -> PersistentVolumeClaim {
        self.claim_of_size(member, template, &template.size)
    }

    pub fn claim_of_size(
        &self,
        member: &MemberName,
        template: &ClaimTemplate,
        size: &Quantity,
    ) -> PersistentVolumeClaim {
        let mut metadata = self.member_metadata(member, self.metadata(&template.name_for(member)));
        let labels = template.labels.clone().into_iter().chain(metadata.labels.take().unwrap_or_default());
        metadata.labels = Some(labels.collect());
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.extend(template.annotations.clone());
        annotations.insert(STORAGE_SIZE.into(), template.size.to_string());
        annotations
            .extend(template.storage_class_name.clone().map(|class| (STORAGE_CLASS.to_owned(), class)));
        annotations.extend(
            template.sub_path.clone().map(|folder| (ballast_api::labels::SUB_PATH.to_owned(), folder)),
        );
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(template.access_modes.clone()),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".to_owned(), size.into())].into()),
                limits: None,
            }),
            storage_class_name: template.storage_class_name.clone(),
            volume_attributes_class_name: template.volume_attributes_class_name.clone(),
            selector: template.selector.clone(),
            ..Default::default()
        };
        PersistentVolumeClaim { metadata: list_keys(metadata), spec: Some(spec), status: None }
    }
}
