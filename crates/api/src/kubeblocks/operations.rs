//! The edit of a `Cluster` that a request stands for.

use ballast_model::Version;
use k8s_openapi::api::core::v1;

use super::{Cluster, ClusterComponent, ClusterService, Findings, choices, modernize, scaling, text};
use crate::{Catalogue, Quantity, operations::*};

pub fn edit(
    cluster: &mut Cluster,
    request: &OpsRequestSpec,
    subject: &Subject,
    catalogue: &Catalogue,
    findings: &mut Findings,
) {
    let (name, modern) = (subject.spec.entry_name(), modernize(cluster, &mut Findings::default()));
    if let Some(expose) = subject.entry(&request.expose) {
        expose_services(expose, subject, catalogue, cluster);
    }
    if let Some(entry) = subject.entry(&request.horizontal_scaling) {
        scaling::reshard(entry, subject, cluster.spec.sharding_mut(name), findings);
    }
    match cluster.spec.templates_mut().zip(modern.spec.entries()).find(|(_, entry)| entry.name == Some(name))
    {
        Some((written, modern)) => {
            edit_component(request, subject, written, modern.template, catalogue, findings)
        }
        None => findings
            .refuse(format!("{}.componentName", subject.path), "it is no longer in the cluster's spec"),
    }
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
    let changes_replicas = |entry: &&HorizontalScaling| entry.scale_in.is_some() || entry.scale_out.is_some();
    if let Some(entry) = subject.entry(&request.horizontal_scaling).filter(changes_replicas) {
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
    entry.amounts.merge_into(&mut written.resources);
    for (index, change) in each(&entry.instances).iter().enumerate() {
        match written.instances.iter_mut().flatten().find(|template| template.name == change.name) {
            Some(template) => {
                template.resources = template.resources.take().or(written.resources.clone());
                change.amounts.merge_into(&mut template.resources);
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
    written.service_version = subject.upgraded_version(entry, catalogue);
    // A componentDef that names the old major would contradict the new version.
    let series = |version: &Version| {
        let releases = &catalogue.definition(&subject.spec.definition)?.releases;
        let prefixes = (1..=version.parts().len()).rev().map(|count| Version::new(&version.parts()[..count]));
        prefixes
            .filter_map(|it| releases.iter().find(|release| release.version.starts_with(&it)))
            .next()
            .map(|it| it.series.clone())
    };
    let (old, new) = (
        series(&subject.spec.version),
        text(&written.service_version).and_then(|it| series(&it.parse().ok()?)),
    );
    let names_old =
        text(&written.component_def).zip(old.as_ref()).is_some_and(|(it, old)| it.starts_with(old));
    let following = new.filter(|new| names_old && Some(new) != old.as_ref());
    written.component_def = text(&entry.component_definition_name)
        .map(str::to_owned)
        .or(following)
        .or(written.component_def.take());
}

fn expose_services(entry: &Expose, subject: &Subject, catalogue: &Catalogue, cluster: &mut Cluster) {
    let services = cluster.spec.services.get_or_insert_default();
    for exposed in &entry.services {
        let name = entry.service_name(exposed);
        services.retain(|service| service.name != name);
        let ExposedService { service_type, role_selector, pod_selector, ports, annotations, .. } =
            exposed.clone();
        let default_role = (pod_selector.is_none() && subject.spec.has_roles(catalogue))
            .then(|| subject.spec.naming.primary_role.clone());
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
            component_selector: Some(subject.spec.entry_name().to_owned()),
            role_selector: text(&role_selector).map(str::to_owned).or(default_role),
            ..ClusterService::default()
        }));
    }
}
