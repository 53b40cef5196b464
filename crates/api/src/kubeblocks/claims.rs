//! A component's volume claims.

use super::{
    findings::{Findings, choices},
    names::{CLAIM_TEMPLATE_LABEL, users_own},
    spec::{ClaimSpec, VolumeClaimTemplate, text},
    workload::Workload,
};
use crate::{ClaimTemplate, Quantity, lowering::claims};

pub struct Claims {
    pub data: ClaimTemplate,
    /// In the Definition's order, so that the manifest's changes no pod.
    pub extra: Vec<ClaimTemplate>,
}

impl Workload<'_> {
    /// A watcher holds nothing that it cannot learn again.
    pub fn forgoes_claim(&self) -> bool {
        self.definition.replication.watches().is_some()
            && self.written.volume_claim_templates.iter().all(Vec::is_empty)
    }

    pub fn claims(&self, findings: &mut Findings) -> Option<Claims> {
        let (definition, written) =
            (self.definition, self.written.volume_claim_templates.as_deref().unwrap_or_default());
        let path = |index| format!("{}.volumeClaimTemplates[{index}]", self.path);
        if definition.replication.is_stateless() || self.forgoes_claim() {
            if !written.is_empty() {
                findings.refuse(path(0), format!("{} has no volumes", definition.name));
            }
            // It only fills the place: no claim is made from it.
            let size = Quantity::from_bytes(definition.min_storage_bytes);
            let data = ClaimTemplate {
                access_modes: Vec::new(),
                ..ClaimTemplate::new(&definition.data_volume, size)
            };
            return Some(Claims { data, extra: Vec::new() });
        }
        let offered = || {
            [&definition.data_volume].into_iter().chain(definition.extra_volumes.iter().map(|it| &it.name))
        };
        for (index, VolumeClaimTemplate { name, .. }) in written.iter().enumerate() {
            let field = format!("{}.name", path(index));
            if offered().all(|it| it != name) {
                let why = format!(
                    "{} has no volume {name:?}; choose from: {}",
                    definition.name,
                    choices(offered())
                );
                findings.refuse(field, why);
            } else if written.iter().take(index).any(|it| it.name == *name) {
                findings.refuse(field, format!("{name:?} is listed twice"));
            }
        }
        let find = |name: &str| written.iter().enumerate().find(|(_, it)| it.name == name);
        let extra = definition.extra_volumes.iter().filter_map(|volume| {
            let (index, template) = find(&volume.name)?;
            self.claim(
                &path(index),
                template,
                if volume.holds_data { definition.min_storage_bytes } else { 1 },
                findings,
            )
        });
        let extra = extra.collect();
        let Some((index, data)) = find(&definition.data_volume) else {
            let why = format!(
                "add one named {:?}; without it the data would go with the pod",
                definition.data_volume
            );
            return findings.give_up(format!("{}.volumeClaimTemplates", self.path), why);
        };
        Some(Claims { data: self.claim(&path(index), data, definition.min_storage_bytes, findings)?, extra })
    }

    fn claim(
        &self,
        path: &str,
        template: &VolumeClaimTemplate,
        least: u64,
        findings: &mut Findings,
    ) -> Option<ClaimTemplate> {
        findings.refuse_unsupported(
            path,
            &[("persistentVolumeClaimName", &template.persistent_volume_claim_name)],
        );
        let spec = template.spec.clone().unwrap_or_default();
        let mut labels = users_own(&format!("{path}.labels"), &template.labels, findings);
        labels.insert(CLAIM_TEMPLATE_LABEL.into(), template.name.clone());
        let annotations = users_own(&format!("{path}.annotations"), &template.annotations, findings);
        let size = self.claim_size(&format!("{path}.spec"), &spec, least, findings)?;
        let limit = spec.resources.as_ref().and_then(|it| it.limits.as_ref()?.get("storage").cloned());
        Some(ClaimTemplate {
            name: template.name.clone(),
            labels,
            annotations,
            limit: claims::limit(&format!("{path}.spec.resources.limits.storage"), limit, &size, findings),
            size,
            access_modes: spec
                .access_modes
                .filter(|modes| !modes.is_empty())
                .unwrap_or(vec!["ReadWriteOnce".into()]),
            storage_class_name: text(&spec.storage_class_name).map(str::to_owned),
            volume_attributes_class_name: text(&spec.volume_attributes_class_name).map(str::to_owned),
            selector: claims::selector(&format!("{path}.spec.selector"), &spec.selector, findings),
            sub_path: None,
        })
    }

    fn claim_size(
        &self,
        path: &str,
        spec: &ClaimSpec,
        least: u64,
        findings: &mut Findings,
    ) -> Option<Quantity> {
        let ClaimSpec { volume_name, data_source, data_source_ref, .. } = spec;
        findings.refuse_unsupported(
            path,
            &[("volumeName", volume_name), ("dataSource", data_source), ("dataSourceRef", data_source_ref)],
        );
        if text(&spec.volume_mode).is_some_and(|mode| mode != "Filesystem") {
            findings.refuse(format!("{path}.volumeMode"), "a database needs files; choose from: Filesystem");
        }
        let resources = spec.resources.clone().unwrap_or_default();
        if resources.limits.is_some_and(|limits| limits.keys().any(|it| it != "storage")) {
            findings.ignore(format!("{path}.resources.limits"), "a claim has only storage");
        }
        let typed = resources.requests.unwrap_or_default().remove("storage");
        claims::size(&format!("{path}.resources.requests.storage"), typed, least, findings)
    }
}
