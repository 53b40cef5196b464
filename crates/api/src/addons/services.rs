//! A definition's Services, as a component adjusts them.

use ballast_model::{Role, ServiceDefinition};

use super::{check_distinct, indexed, kinds::*, recipe::Recipe};
use crate::{
    ComponentSpec, ServiceSpec,
    kubeblocks::{
        ClusterComponent, Findings, choices, is_dns_label,
        services::{add_for_each_pod, service_type},
        text, users_own,
    },
    operations::each,
};

impl DeclaredService {
    fn is_usual(&self) -> bool {
        self.disable_auto_provision != Some(true) && self.pod_service != Some(true)
    }

    pub(super) fn name_in(&self, component: &str) -> String {
        text(&self.service_name).map_or(component.into(), |suffix| format!("{component}-{suffix}"))
    }
}

/// Returns those that every group has one of.
pub(super) fn check(
    spec: &ComponentDefinitionSpec,
    roles: &[String],
    findings: &mut Findings,
) -> Vec<ServiceDefinition> {
    let all = each(&spec.services);
    check_distinct("spec.services", all, |it| &it.name, findings);
    check_distinct("spec.services", all, |it| text(&it.service_name).unwrap_or_default(), findings);
    for (path, service) in indexed("spec.services", all) {
        if text(&service.service_name)
            .is_some_and(|it| it == "headless" || !is_dns_label(&service.name_in("a")))
        {
            findings.refuse(
                format!("{path}.serviceName"),
                "use lower-case letters, digits and '-', and not headless",
            );
        }
        if let Some(role) = text(&service.role_selector).filter(|role| roles.iter().all(|it| it != role)) {
            findings.refuse(
                format!("{path}.roleSelector"),
                format!("there is no role {role:?}; choose from: {}", choices(roles)),
            );
        }
    }
    let usual = |it: &DeclaredService| ServiceDefinition {
        suffix: text(&it.service_name).unwrap_or_default().into(),
        role: None,
    };
    all.iter().filter(|it| it.is_usual()).map(usual).collect()
}

pub(super) fn lower(
    recipe: &Recipe,
    path: &str,
    written: &ClusterComponent,
    component: &str,
    spec: &mut ComponentSpec,
    findings: &mut Findings,
) {
    let (mut declared, path) = (Vec::from_iter(each(&recipe.spec.services)), format!("{path}.services"));
    declared.sort_by_key(|it| !it.is_usual());
    for (path, unknown) in indexed(&path, each(&written.services))
        .filter(|(_, written)| declared.iter().all(|it| it.name != written.name))
    {
        let names = choices(declared.iter().map(|it| &it.name));
        findings.refuse(
            format!("{path}.name"),
            format!("{} has no Service {:?}; choose from: {names}", spec.definition, unknown.name),
        );
    }
    spec.services.clear();
    let mut for_each_pod = Vec::new();
    for service in declared {
        let adjustment = indexed(&path, each(&written.services)).find(|(_, it)| it.name == service.name);
        if adjustment.is_none() && service.disable_auto_provision == Some(true) {
            continue;
        }
        let mut model = ServiceSpec {
            name: service.name_in(component),
            annotations: service.annotations.clone().unwrap_or_default(),
            spec: service.spec.clone().unwrap_or_default(),
            ..ServiceSpec::default()
        };
        if let Some((path, adjustment)) = &adjustment {
            model.annotations.extend(users_own(
                &format!("{path}.annotations"),
                &adjustment.annotations,
                findings,
            ));
            if text(&adjustment.service_type).is_some() {
                model.spec.type_ =
                    service_type(&format!("{path}.serviceType"), &adjustment.service_type, findings);
            }
        }
        let is_per_pod = adjustment.and_then(|(_, it)| it.pod_service).or(service.pod_service) == Some(true);
        for_each_pod.extend(is_per_pod.then(|| model.clone()));
        match text(&service.role_selector) {
            Some(role) if role == spec.naming.primary_role => model.role = Some(Role::Primary),
            Some(role) if role == spec.naming.secondary_role => model.role = Some(Role::Secondary),
            Some(role) => drop(
                model
                    .spec
                    .selector
                    .get_or_insert_default()
                    .insert(spec.naming.role_label.clone(), role.into()),
            ),
            None => {}
        }
        spec.services.extend((service.is_usual() || !is_per_pod).then_some(model));
    }
    for_each_pod.iter().for_each(|model| add_for_each_pod(&path, component, model, spec, findings));
}
