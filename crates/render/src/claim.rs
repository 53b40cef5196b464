use ballast_api::labels::STORAGE_CLASS;
use ballast_model::MemberName;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};

use crate::{Renderer, list_keys};

impl Renderer<'_> {
    pub fn claim_name(&self, member: &MemberName) -> String {
        format!("{}-{member}", self.component.spec.data_claim.name)
    }

    /// The member that a claim of this name is for.
    pub fn claim_member<'c>(&self, claim: &'c str) -> Option<&'c str> {
        claim.strip_prefix(&self.component.spec.data_claim.name)?.strip_prefix('-')
    }

    pub fn claim(&self, member: &MemberName) -> PersistentVolumeClaim {
        let template = self.shape(member).data_claim;
        let mut metadata = self.member_metadata(member, self.metadata(&self.claim_name(member)));
        let labels = template.labels.clone().into_iter().chain(metadata.labels.take().unwrap_or_default());
        metadata.labels = Some(labels.collect());
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.extend(template.annotations.clone());
        annotations
            .extend(template.storage_class_name.clone().map(|class| (STORAGE_CLASS.to_owned(), class)));
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(template.access_modes.clone()),
            resources: Some(VolumeResourceRequirements {
                requests: Some([("storage".to_owned(), (&template.size).into())].into()),
                limits: None,
            }),
            storage_class_name: template.storage_class_name.clone(),
            volume_attributes_class_name: template.volume_attributes_class_name.clone(),
            ..Default::default()
        };
        PersistentVolumeClaim { metadata: list_keys(metadata), spec: Some(spec), status: None }
    }
}
