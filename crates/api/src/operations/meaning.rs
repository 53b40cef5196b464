//! The edit of a `Cluster` that a request stands for.

use ballast_model::{Blocker, Catalogue};
use k8s_openapi::api::core::v1;
use kube::ResourceExt;

use super::{OpsRequestSpec, OpsType, payload::*, scaling};
use crate::{
    Blueprint, ComponentSpec, Quantity,
    kubeblocks::{
        Cluster, ClusterComponent, ClusterService, Findings, Names, ResourceRequirements, choices, modernize,
        text,
    },
};

/// One entry of a request's payload, and the component that it is about.
pub struct Subject<'a> {
    pub index: usize,
    pub path: String,
    /// The Component's name.
    pub name: String,
    pub spec: &'a ComponentSpec,
}

impl<'a> Subject<'a> {
    pub fn all(request: &OpsRequestSpec, blueprint: &'a Blueprint) -> Result<Vec<Self>, Blocker> {
        let (path, mut names) = request.payload();
        let known = || blueprint.components.values().map(|it| it.short_name.as_str());
        if names.is_empty() {
            names = known().map(Some).collect();
        }
        let subject = |(index, short): (usize, Option<&str>)| {
            let is_meant =
                |spec: &ComponentSpec| short.map_or(known().count() == 1, |it| it == spec.short_name);
            let path = format!("{path}[{index}]");
            let Some((name, spec)) = blueprint.components.iter().find(|(_, spec)| is_meant(spec)) else {
                let why = format!(
                    "the cluster has no component {:?}; choose from: {}",
                    short.unwrap_or_default(),
                    choices(known())
                );
                return Err(Blocker::new(
                    ballast_model::Code::InvalidSpec,
                    format!("{path}.componentName"),
                    why,
                ));
            };
            Ok(Self { index, path, name: name.clone(), spec })
        };
        names.into_iter().enumerate().map(subject).collect()
    }

    pub fn entry<'e, T>(&self, list: &'e Option<Vec<T>>) -> Option<&'e T> {
        each(list).get(self.index)
    }
}

/// The cluster as the request wants it, or why that cannot be.
pub fn edited(
    request: &OpsRequestSpec,
    cluster: &Cluster,
    subjects: &[Subject],
    catalogue: &Catalogue,
) -> Result<Cluster, Vec<Blocker>> {
    let (mut edited, mut findings) = (cluster.clone(), Findings::default());
    let modern = modernize(cluster, &mut Findings::default());
    for subject in subjects {
        if let Some(expose) = subject.entry(&request.expose) {
            expose_services(expose, subject, &mut edited);
        }
        let mut pairs =
            edited.spec.component_specs.iter_mut().flatten().zip(each(&modern.spec.component_specs));
        let is_it =
            |name: &str| Names { cluster: &cluster.name_any(), component: name }.full() == subject.name;
        match pairs.find(|(it, _)| text(&it.name).is_some_and(is_it)) {
            Some((written, modern)) => {
                edit_component(request, subject, written, modern, catalogue, &mut findings)
            }
            None => findings
                .refuse(format!("{}.componentName", subject.path), "it is no longer in the cluster's spec"),
        }
    }
    if findings.has_refusal() { Err(findings.into_blockers()) } else { Ok(edited) }
}

/// `modern` also has what the cluster says of the component in old spellings.
fn edit_component(
    request: &OpsRequestSpec,
    subject: &Subject,
    written: &mut ClusterComponent,
    modern: &ClusterComponent,
    catalogue: &Catalogue,
    findings: &mut Findings,
) {
    match request.type_ {
        OpsType::Stop => written.stop = Some(true),
        OpsType::Start if subject.spec.replicas == 0 => {
            findings.refuse(&subject.path, "it has 0 replicas; scale it out instead")
        }
        OpsType::Start => written.stop = written.stop.filter(|stop| !stop),
        _ => {}
    }
    if let Some(entry) = subject.entry(&request.horizontal_scaling) {
        written.replicas = modern.replicas;
        scaling::scale(entry, subject, written, findings);
    }
    if let Some(entry) = subject.entry(&request.vertical_scaling) {
        written.resources.clone_from(&modern.resources);
        resize(entry, &subject.path, written, findings);
    }
    if let Some(entry) = subject.entry(&request.volume_expansion) {
        written.volume_claim_templates.clone_from(&modern.volume_claim_templates);
        expand(entry, &subject.path, written, findings);
    }
    if let Some(entry) = request.upgrade.as_ref().and_then(|upgrade| subject.entry(&upgrade.components)) {
        upgrade(entry, subject, written, catalogue, findings);
    }
    for parameter in
        subject.entry(&request.reconfigures).into_iter().flat_map(|entry| each(&entry.parameters))
    {
        written
            .parameters
            .get_or_insert_default()
            .insert(parameter.key.trim().to_owned(), parameter.value.clone());
    }
    if let Some(entry) = subject.entry(&request.rebuild_from).filter(|entry| entry.in_place != Some(true)) {
        written
            .offline_instances
            .get_or_insert_default()
            .extend(entry.instances.iter().map(|it| it.name.clone()));
    }
}

fn resize(entry: &VerticalScaling, path: &str, written: &mut ClusterComponent, findings: &mut Findings) {
    let merge = |amounts: &Amounts, resources: &mut Option<ResourceRequirements>| {
        for (name, amount) in amounts.limits.clone().into_iter().flatten() {
            resources.get_or_insert_default().limits.get_or_insert_default().insert(name, amount);
        }
        for (name, amount) in amounts.requests.clone().into_iter().flatten() {
            resources.get_or_insert_default().requests.get_or_insert_default().insert(name, amount);
        }
    };
    merge(&entry.amounts, &mut written.resources);
    for (index, change) in each(&entry.instances).iter().enumerate() {
        match written.instances.iter_mut().flatten().find(|template| template.name == change.name) {
            Some(template) => {
                template.resources = template.resources.take().or(written.resources.clone());
                merge(&change.amounts, &mut template.resources);
            }
            None => findings.refuse(
                format!("{path}.instances[{index}].name"),
                format!("there is no instance template {:?}", change.name),
            ),
        }
    }
}

fn expand(entry: &VolumeExpansion, path: &str, written: &mut ClusterComponent, findings: &mut Findings) {
    for (index, ClaimSize { name, storage }) in entry.volume_claim_templates.iter().enumerate() {
        let path = format!("{path}.volumeClaimTemplates[{index}]");
        let templates = each(&written.volume_claim_templates);
        match templates.iter().find(|it| it.name == *name).map(|it| it.size()) {
            None => findings.refuse(
                format!("{path}.name"),
                format!(
                    "there is no volume {name:?}; choose from: {}",
                    choices(templates.iter().map(|it| &it.name))
                ),
            ),
            Some(Some(size)) if size.bytes() > storage.bytes() => findings.refuse(
                format!("{path}.storage"),
                format!("a volume cannot shrink, and this one has {size}"),
            ),
            Some(_) => {}
        }
        let of_instances = written.instances.iter_mut().flatten().map(|it| &mut it.volume_claim_templates);
        for template in of_instances.chain([&mut written.volume_claim_templates]).flatten().flatten() {
            if template.name == *name && template.size().and_then(Quantity::bytes) < storage.bytes() {
                template.set_size(storage.clone());
            }
        }
    }
}

fn upgrade(
    entry: &UpgradeComponent,
    subject: &Subject,
    written: &mut ClusterComponent,
    catalogue: &Catalogue,
    findings: &mut Findings,
) {
    if text(&written.image).is_some() {
        findings.refuse(
            &subject.path,
            "the component names its own image; change that and serviceVersion in one edit",
        );
    }
    let releases =
        catalogue.definition(&subject.spec.definition).map(|it| it.releases.as_slice()).unwrap_or_default();
    let format = releases.iter().find(|it| it.version == subject.spec.version).map(|it| &it.data_format);
    let highest = releases.iter().filter(|it| Some(&it.data_format) == format).map(|it| &it.version).max();
    written.service_version =
        text(&entry.service_version).map(str::to_owned).or(highest.map(ToString::to_string));
    written.component_def =
        text(&entry.component_definition_name).map(str::to_owned).or(written.component_def.take());
}

fn expose_services(entry: &Expose, subject: &Subject, cluster: &mut Cluster) {
    let services = cluster.spec.services.get_or_insert_default();
    for exposed in &entry.services {
        let name = entry.service_name(exposed);
        services.retain(|service| service.name != name);
        let ExposedService { service_type, role_selector, pod_selector, ports, annotations, .. } =
            exposed.clone();
        let default_role = pod_selector.is_none().then(|| subject.spec.naming.primary_role.clone());
        let spec = v1::ServiceSpec {
            type_: service_type,
            selector: pod_selector,
            ports,
            ip_families: exposed.ip_families.clone(),
            ip_family_policy: exposed.ip_family_policy.clone(),
            external_traffic_policy: exposed.external_traffic_policy.clone(),
            internal_traffic_policy: exposed.internal_traffic_policy.clone(),
            ..Default::default()
        };
        services.extend((entry.switch == Switch::Enable).then(|| ClusterService {
            service_name: Some(name.clone()),
            name,
            spec: Some(spec),
            annotations,
            component_selector: Some(subject.spec.short_name.clone()),
            role_selector: text(&role_selector).map(str::to_owned).or(default_role),
            ..ClusterService::default()
        }));
    }
}

impl Expose {
    /// Without the cluster's name before it.
    pub fn service_name(&self, service: &ExposedService) -> String {
        text(&self.component_name)
            .map_or(service.name.clone(), |component| format!("{component}-{}", service.name))
    }
}
