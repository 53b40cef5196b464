use ballast_api::labels::STORAGE_CLASS;
use ballast_model::MemberName;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};

use crate::Renderer;

impl Renderer<'_> {
    pub fn claim_name(&self, member: &MemberName) -> String {
        format!("{}-{member}", self.component.spec.data_claim.name)
    }

    /// The ordinal of the member that a claim of this name is for.
    pub fn claim_ordinal(&self, claim: &str) -> Option<u32> {
        self.ordinal(claim.strip_prefix(&self.component.spec.data_claim.name)?.strip_prefix('-')?)
    }

    pub fn claim(&self, member: &MemberName) -> PersistentVolumeClaim {
        let template = &self.component.spec.data_claim;
        let mut metadata = self.metadata(&self.claim_name(member));
        let labels = template.labels.clone().into_iter().chain(metadata.labels.take().unwrap_or_default());
        metadata.labels = Some(
            labels.chain([(self.component.spec.naming.pod_name_label.clone(), member.to_string())]).collect(),
        );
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
        PersistentVolumeClaim { metadata, spec: Some(spec), status: None }
    }
}
