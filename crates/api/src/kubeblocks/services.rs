//! The engine's Services as a component adjusts them, and the cluster's extra ones.

use ballast_model::{Definition, Role};
use k8s_openapi::api::core::v1;

use super::{
    ClusterComponent, ClusterService,
    findings::{Findings, choices},
    names::{check_service_name, users_own},
    spec::text,
};
use crate::{Blueprint, ComponentSpec, ServiceSpec};

const TYPES: [&str; 3] = ["ClusterIP", "NodePort", "LoadBalancer"];
/// What manifests may call an engine's first Service.
const DEFAULT: &str = "default";

pub fn adjust(
    path: &str,
    component: &str,
    written: &ClusterComponent,
    definition: &Definition,
    spec: &mut ComponentSpec,
    findings: &mut Findings,
) {
    for (index, written) in written.services.iter().flatten().enumerate() {
        let path = format!("{path}.services[{index}]");
        let mut offered = definition.services.iter();
        let position = offered.position(|it| it.suffix == written.name || written.name == DEFAULT);
        let members = spec.members(component);
        let Some(service) = position.and_then(|position| spec.services.get_mut(position)) else {
            let names = choices(definition.services.iter().map(|it| &it.suffix));
            let why = format!("{} has no Service {:?}; choose from: {names}", definition.name, written.name);
            findings.refuse(format!("{path}.name"), why);
            continue;
        };
        let type_ = service_type(&format!("{path}.serviceType"), &written.service_type, findings);
        let adjusted = ServiceSpec {
            annotations: users_own(&format!("{path}.annotations"), &written.annotations, findings),
            spec: v1::ServiceSpec { type_, ..Default::default() },
            ..service.clone()
        };
        if written.pod_service != Some(true) {
            *service = adjusted;
            continue;
        }
        for member in members {
            let name =
                format!("{}{}", adjusted.name, member.as_str().strip_prefix(component).unwrap_or_default());
            check_service_name(&format!("{path}.podService"), &name, findings);
            spec.services.push(ServiceSpec { name, role: None, member: Some(member), ..adjusted.clone() });
        }
    }
}

pub fn add_extra(
    cluster: &str,
    written: &[ClusterService],
    blueprint: &mut Blueprint,
    findings: &mut Findings,
) {
    for (index, written) in written.iter().enumerate() {
        let path = format!("spec.services[{index}]");
        let name = text(&written.service_name).map_or(cluster.to_owned(), |it| format!("{cluster}-{it}"));
        check_service_name(&format!("{path}.serviceName"), &name, findings);
        let is_taken = |spec: &ComponentSpec| {
            spec.naming.headless_service == name || spec.services.iter().any(|it| it.name == name)
        };
        if blueprint.components.values().any(is_taken) {
            findings.refuse(format!("{path}.serviceName"), format!("there is already a Service {name}"));
        }
        findings.refuse_unsupported(&path, &[("shardingSelector", &written.sharding_selector)]);
        let Some(component) = selected(&path, written, blueprint, findings) else { continue };
        let mut spec = written.spec.clone().unwrap_or_default();
        spec.type_ = service_type(&format!("{path}.spec.type"), &spec.type_, findings);
        let service = ServiceSpec {
            name,
            role: role(&path, written, component, findings),
            member: None,
            announced: false,
            annotations: users_own(&format!("{path}.annotations"), &written.annotations, findings),
            spec,
        };
        component.services.push(service);
    }
}

fn selected<'a>(
    path: &str,
    written: &ClusterService,
    blueprint: &'a mut Blueprint,
    findings: &mut Findings,
) -> Option<&'a mut ComponentSpec> {
    let names = choices(blueprint.components.values().map(|it| &it.short_name));
    let is_only = blueprint.components.len() == 1;
    let is_meant = |it: &&mut ComponentSpec| {
        text(&written.component_selector).map_or(is_only, |name| it.short_name == name)
    };
    let found = blueprint.components.values_mut().find(is_meant);
    found.or_else(|| findings.give_up(format!("{path}.componentSelector"), format!("choose from: {names}")))
}

fn role(
    path: &str,
    written: &ClusterService,
    component: &ComponentSpec,
    findings: &mut Findings,
) -> Option<Role> {
    let (name, roles) = (text(&written.role_selector)?, [Role::Primary, Role::Secondary]);
    roles.into_iter().find(|role| component.naming.role_value(*role) == name).or_else(|| {
        let names = choices(roles.map(|role| component.naming.role_value(role)));
        findings.give_up(
            format!("{path}.roleSelector"),
            format!("there is no role {name:?}; choose from: {names}"),
        )
    })
}

fn service_type(field: &str, written: &Option<String>, findings: &mut Findings) -> Option<String> {
    match text(written)? {
        "ClusterIP" => None,
        name if TYPES.contains(&name) => Some(name.to_owned()),
        name => findings
            .give_up(field, format!("{name:?} is no type of Service; choose from: {}", choices(TYPES))),
    }
}
