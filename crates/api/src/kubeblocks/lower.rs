//! From a `Cluster` to a blueprint.

use std::collections::BTreeMap;

use ballast_model::{Catalogue, Definition, Durability, Requests, Topology};
use kube::ResourceExt;

use super::{
    Cluster, ClusterComponent, ClusterSpec, TerminationPolicy,
    findings::Findings,
    names::Names,
    release::{self, Choice},
    requests,
    spec::text,
    workload::Workload,
};
use crate::{Blueprint, ComponentSpec, Disposal, Existing, Lowered, Retention};

/// `existing` is by the name of the Component.
pub fn lower(cluster: &Cluster, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
    let mut findings = Findings::default();
    let requests = requests::requests(cluster.annotations(), &mut findings);
    let blueprint = blueprint(cluster, catalogue, existing, &requests, &mut findings);
    Lowered {
        blueprint: blueprint.filter(|_| !findings.has_refusal()),
        disposal: disposal(cluster),
        requests,
        findings: findings.0,
    }
}

fn disposal(cluster: &Cluster) -> Disposal {
    if cluster.spec.termination_policy == TerminationPolicy::DoNotTerminate {
        return Disposal::Protected;
    }
    let fates = cluster.spec.component_specs.iter().flatten().filter_map(|written| {
        let name = Names { cluster: &cluster.name_any(), component: text(&written.name)? }.full();
        let policy = written.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
        Some((name, policy.when_deleted.unwrap_or_default()))
    });
    Disposal::Allowed(fates.collect())
}

fn blueprint(
    cluster: &Cluster,
    catalogue: &Catalogue,
    existing: &BTreeMap<String, Existing>,
    requests: &Requests,
    findings: &mut Findings,
) -> Option<Blueprint> {
    let ClusterSpec { shardings, services, backup, restore, component_specs, .. } = &cluster.spec;
    findings.refuse_unsupported(
        "spec",
        &[("shardings", shardings), ("services", services), ("restore", restore)],
    );
    if !backup.is_disabled() {
        findings.refuse_unsupported("spec", &[("backup", backup)]);
    }
    let context = Context {
        cluster,
        catalogue,
        existing,
        requests,
        suspect_after_ms: requests::suspect_after_ms(cluster.annotations(), findings),
        topology: release::topology(&cluster.spec, catalogue, findings)?,
    };
    let written = component_specs.as_deref().unwrap_or_default();
    if written.is_empty() {
        return findings.give_up("spec.componentSpecs", "list at least one component");
    }
    let mut components = BTreeMap::new();
    for (index, written) in written.iter().enumerate() {
        let path = format!("spec.componentSpecs[{index}]");
        let Some((name, component)) = context.component(&path, written, findings) else { continue };
        if let Some(twin) = components.insert(name, component) {
            findings.refuse(format!("{path}.name"), format!("{:?} is listed twice", twin.short_name));
        }
    }
    Some(Blueprint { components })
}

struct Context<'a> {
    cluster: &'a Cluster,
    catalogue: &'a Catalogue,
    existing: &'a BTreeMap<String, Existing>,
    topology: Option<&'a Topology>,
    requests: &'a Requests,
    suspect_after_ms: u32,
}

impl Context<'_> {
    fn component(
        &self,
        path: &str,
        written: &ClusterComponent,
        findings: &mut Findings,
    ) -> Option<(String, ComponentSpec)> {
        sort_out_unsupported(path, written, findings);
        let short_name =
            text(&written.name).or_else(|| findings.give_up(format!("{path}.name"), "name the component"))?;
        let names = Names { cluster: &self.cluster.name_any(), component: short_name };
        let choice = Choice {
            path,
            written,
            topology: self.topology,
            existing: &self.existing.get(&names.full()).cloned().unwrap_or_default(),
        };
        let (definition, release) = choice.resolve(self.catalogue, findings)?;
        names.check(path, definition, findings);
        let workload = Workload { path, written, definition };
        let retention = written.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
        let replicas = written.replicas.map_or(1, |count| u32::try_from(count).unwrap_or(u32::MAX));
        let spec = ComponentSpec {
            short_name: short_name.to_owned(),
            definition: definition.name.clone(),
            version: release.version.clone(),
            replicas,
            stopped: written.stop.unwrap_or(false) || replicas == 0,
            durability: written.durability.unwrap_or_default(),
            suspect_after_ms: self.suspect_after_ms,
            requests: self.requests.clone(),
            naming: names.naming(path, written, release, findings),
            services: names.services(definition),
            accounts: names.accounts(definition),
            pod: workload.pod(&self.cluster.spec, findings),
            when_scaled: retention.when_scaled.unwrap_or_default(),
            data_claim: workload.data_claim(findings)?,
        };
        check_replicas(path, &spec, definition, findings);
        Some((names.full(), spec))
    }
}

fn check_replicas(path: &str, spec: &ComponentSpec, definition: &Definition, findings: &mut Findings) {
    let why = match spec.replicas {
        0 if spec.when_scaled == Retention::Delete => {
            "0 would delete every copy of the data; set stop: true, or persistentVolumeClaimRetentionPolicy.whenScaled: Retain".to_owned()
        }
        1 if spec.durability == Durability::Required => {
            "durability Required needs at least 2, or no write would ever finish".to_owned()
        }
        count if count > definition.max_replicas => format!("it must be from 1 to {}", definition.max_replicas),
        _ => return,
    };
    findings.refuse(format!("{path}.replicas"), why);
}

/// Names every field, so that a new one cannot be dropped in silence.
fn sort_out_unsupported(path: &str, written: &ClusterComponent, findings: &mut Findings) {
    #[rustfmt::skip]
    let ClusterComponent {
        name: _, component_def: _, service_version: _, replicas: _, resources: _, volume_claim_templates: _,
        persistent_volume_claim_retention_policy: _, scheduling_policy: _, service_account_name: _, env: _,
        labels: _, annotations: _, stop: _, durability: _, image: _,
        disable_exporter, volumes, services, system_accounts, tls, issuer, configs, service_refs, instances,
        offline_instances, pod_update_policy, pod_upgrade_policy, instance_update_strategy,
        parallel_pod_management_concurrency, network, ordinals, flat_instance_ordinal, enable_instance_api,
    } = written;
    let refused = [
        ("volumes", volumes),
        ("services", services),
        ("systemAccounts", system_accounts),
        ("tls", tls),
        ("configs", configs),
        ("serviceRefs", service_refs),
        ("instances", instances),
        ("offlineInstances", offline_instances),
        ("network", network),
        ("ordinals", ordinals),
    ];
    findings.refuse_unsupported(path, &refused);
    if !instance_update_strategy.is_only("type", "RollingUpdate") {
        findings.refuse_unsupported(path, &[("instanceUpdateStrategy", instance_update_strategy)]);
    }
    for (name, policy) in [("podUpdatePolicy", pod_update_policy), ("podUpgradePolicy", pod_upgrade_policy)] {
        match policy.as_text() {
            Some("StrictInPlace") => findings
                .refuse(format!("{path}.{name}"), "a change replaces pods; choose from: PreferInPlace"),
            _ if policy.is_unset() => {}
            _ => findings
                .ignore(format!("{path}.{name}"), "a change replaces pods one at a time, the primary last"),
        }
    }
    let ignored = [
        ("issuer", issuer, "it has no effect without tls"),
        (
            "parallelPodManagementConcurrency",
            parallel_pod_management_concurrency,
            "new pods all start at once",
        ),
        ("flatInstanceOrdinal", flat_instance_ordinal, "it has no effect without instances"),
        ("enableInstanceAPI", enable_instance_api, "Ballast makes no Instance objects"),
    ];
    for (name, _, why) in ignored.into_iter().filter(|(_, value, _)| !value.is_unset()) {
        findings.ignore(format!("{path}.{name}"), why);
    }
    if *disable_exporter == Some(false) {
        findings.ignore(format!("{path}.disableExporter"), "this release of Ballast exports no metrics");
    }
}
