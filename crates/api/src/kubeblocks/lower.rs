//! From a `Cluster` to a blueprint.

use std::collections::BTreeMap;

use ballast_model::{Catalogue, Definition, Durability, Requests, Topology};
use kube::ResourceExt;

use super::{
    Cluster, ClusterComponent, ClusterSpec, TerminationPolicy, accounts,
    findings::Findings,
    instances, legacy,
    names::Names,
    parameters::parameters,
    release::{self, Choice},
    requests, services,
    spec::text,
    workload::Workload,
};
use crate::{Blueprint, ComponentSpec, Disposal, Existing, Lowered, Retention};

/// `existing` is by the name of the Component.
pub fn lower(cluster: &Cluster, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
    let mut findings = Findings::default();
    let cluster = &legacy::modernize(cluster, &mut findings);
    let requests = requests::requests(cluster.annotations(), &mut findings);
    let blueprint = blueprint(cluster, catalogue, existing, &requests, &mut findings);
    let written = cluster.spec.component_specs.iter().flatten().count();
    Lowered {
        is_read_whole: blueprint.as_ref().is_some_and(|it| it.components.len() == written),
        blueprint: blueprint.filter(|_| !findings.has_refusal()),
        disposal: disposal(cluster),
        requests,
        findings: findings.into_blockers(),
    }
}

fn disposal(cluster: &Cluster) -> Disposal {
    if matches!(cluster.spec.termination_policy, TerminationPolicy::DoNotTerminate | TerminationPolicy::Halt)
    {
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
    findings.refuse_unsupported("spec", &[("shardings", shardings), ("restore", restore)]);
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
    let mut blueprint = Blueprint { components };
    if blueprint.components.len() == written.len() {
        services::add_extra(
            &cluster.name_any(),
            services.as_deref().unwrap_or_default(),
            &mut blueprint,
            findings,
        );
    }
    Some(blueprint)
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
        let mut spec = ComponentSpec {
            short_name: short_name.to_owned(),
            definition: definition.name.clone(),
            version: release.version.clone(),
            replicas,
            ordinals: Vec::new(),
            instances: Vec::new(),
            offline: Default::default(),
            parameters: parameters(path, written, definition, findings),
            rollout: instances::rollout(path, written, replicas, findings),
            stopped: written.stop.unwrap_or(false) || replicas == 0,
            durability: written.durability.unwrap_or_default(),
            decider: definition.decider,
            links: Vec::new(),
            known_as: None,
            shard: None,
            suspect_after_ms: self.suspect_after_ms,
            password_overlap_seconds: 300,
            requests: self.requests.clone(),
            naming: names.naming(path, written, release, findings),
            services: names.services(definition),
            accounts: names.accounts(definition),
            pod: workload.pod(&self.cluster.spec, findings),
            when_scaled: retention.when_scaled.unwrap_or_default(),
            data_claim: workload.data_claim(findings)?,
        };
        check_replicas(path, &spec, definition, findings);
        spec.replicas = spec.replicas.min(definition.max_replicas);
        instances::adjust(&workload, &names.full(), &self.cluster.spec, &mut spec, findings);
        services::adjust(path, &names.full(), written, definition, &mut spec, findings);
        accounts::adjust(
            path,
            self.cluster.metadata.namespace.as_deref(),
            written,
            &mut spec.accounts,
            findings,
        );
        let is_first = self.cluster.spec.component_specs.iter().flatten().next() == Some(written);
        if let Some(administrator) = spec.accounts.first_mut().filter(|_| is_first) {
            let is_old_style = text(&self.cluster.spec.legacy.cluster_definition_ref).is_some();
            administrator.second_secret = is_old_style.then(|| names.connection_secret());
        }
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
        labels: _, annotations: _, stop: _, durability: _, image: _, parameters: _, volumes: _, services: _,
        system_accounts: _, offline_instances: _, ordinals: _, pod_update_policy: _, pod_upgrade_policy: _,
        instance_update_strategy: _, instances: _, legacy: _,
        disable_exporter, tls, issuer, configs, service_refs, parallel_pod_management_concurrency, network,
        flat_instance_ordinal, enable_instance_api,
    } = written;
    let refused = [("tls", tls), ("configs", configs), ("serviceRefs", service_refs), ("network", network)];
    findings.refuse_unsupported(path, &refused);
    for (name, value, why) in [
        ("issuer", issuer, "it has no effect without tls"),
        (
            "parallelPodManagementConcurrency",
            parallel_pod_management_concurrency,
            "new pods all start at once",
        ),
        ("flatInstanceOrdinal", flat_instance_ordinal, "it has no effect without instances"),
        ("enableInstanceAPI", enable_instance_api, "Ballast makes no Instance objects"),
    ] {
        findings.ignore_if_set(format!("{path}.{name}"), value, why);
    }
    if *disable_exporter == Some(false) {
        findings.ignore(format!("{path}.disableExporter"), legacy::NO_METRICS);
    }
}
