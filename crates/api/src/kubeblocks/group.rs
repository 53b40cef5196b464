//! From one entry of a `Cluster` to the spec of a replica group.

use ballast_model::{Definition, Durability, Engine, Release, Replication};
use kube::ResourceExt;

use super::{
    Cluster, ClusterComponent, accounts, configs, declarations,
    findings::Findings,
    instances,
    names::Names,
    parameters,
    requests::{self, Timing},
    services, tls,
    workload::Workload,
};
use crate::{
    BootstrapSpec, Catalogue, ComponentSpec, Opaque, Retention, labels,
    lowering::{
        import,
        upgrade::{self, Wanted},
    },
};

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub cluster: &'a Cluster,
    pub catalogue: &'a Catalogue,
    pub existing: &'a std::collections::BTreeMap<String, crate::Existing>,
    pub timing: Timing,
    pub path: &'a str,
    pub written: &'a ClusterComponent,
    pub definition: &'a Definition,
    pub release: &'a Release,
}

impl Group<'_> {
    /// Returns the Component's name too.
    pub fn lower(&self, short_name: &str, findings: &mut Findings) -> Option<(String, ComponentSpec)> {
        let Self { cluster, timing, path, written, definition, release, .. } = *self;
        let names = Names { cluster: &cluster.name_any(), component: short_name };
        names.check(path, definition, findings);
        let workload = Workload { path, written, definition };
        let retention = written.persistent_volume_claim_retention_policy.clone().unwrap_or_default();
        let replicas = written.replicas.map_or(1, |count| u32::try_from(count).unwrap_or(u32::MAX));
        let claims = workload.claims(findings);
        let (parameters, rollout) = (
            parameters::parameters(path, &written.parameters, definition, findings),
            instances::rollout(path, written, replicas, findings),
        );
        parameters::review(path, &parameters, definition, &release.version, findings);
        let (durability, naming) =
            (self.durability(findings), names.naming(path, written, (definition, release), findings));
        let (pod, claims) = (workload.pod(&cluster.spec, findings), claims?);
        let mut spec = ComponentSpec {
            bootstrap: BootstrapSpec {
                origin: parameters::origin(&parameters, definition),
                parameters: parameters::first(&parameters, definition),
                ..BootstrapSpec::default()
            },
            parameters,
            rollout,
            durability,
            pod,
            stopped: written.stop.unwrap_or(false) || replicas == 0,
            suspect_after_ms: timing.suspect_after_ms,
            password_overlap_seconds: timing.password_overlap_seconds,
            services: names.services(definition),
            accounts: names.accounts(definition),
            when_scaled: retention.when_scaled.unwrap_or_default(),
            extra_claims: claims.extra,
            ..ComponentSpec::new(short_name.to_owned(), definition, release, replicas, naming, claims.data)
        };
        check_replicas(path, &spec, definition, findings);
        spec.replicas = spec.replicas.min(definition.max_replicas);
        instances::adjust(&workload, &names.full(), &cluster.spec, &mut spec, findings);
        spec.pods_mut().for_each(|pod| pod.forgoes_claim = workload.forgoes_claim());
        if definition.engine != Engine::Declared {
            services::adjust(path, &names.full(), written, definition, &mut spec, findings);
        }
        accounts::adjust(path, cluster.metadata.namespace.as_deref(), written, &mut spec.accounts, findings);
        configs::check(self, findings);
        declarations::declare(self, &names, &mut spec, findings);
        self.move_in(&mut spec, findings);
        spec.set_tls(tls::lower(self, &names, findings));
        let existing = self.existing.get(&names.full());
        import::lower(
            &format!("{path}.import"),
            written.import.as_ref(),
            (definition, existing),
            &mut spec.bootstrap,
            findings,
        );
        if definition.engine != Engine::Postgresql {
            findings.ignore_if_set(
                format!("{path}.upgradeStrategy"),
                &Opaque::of(&written.upgrade_strategy),
                "only PostgreSQL has a choice",
            );
        }
        if let Some(existing) = existing {
            let wanted =
                Wanted { definition, release, strategy: written.upgrade_strategy.unwrap_or_default() };
            upgrade::hold_back(
                &format!("{path}.serviceVersion"),
                &mut spec,
                wanted,
                (existing, self.catalogue),
                findings,
            );
        }
        Some((names.full(), spec))
    }

    fn move_in(&self, spec: &mut ComponentSpec, findings: &mut Findings) {
        let annotations = self.cluster.annotations();
        let run_as = requests::parse(annotations, labels::RUN_AS, findings);
        spec.pods_mut().for_each(|pod| pod.run_as = run_as);
        spec.bootstrap.move_in = requests::move_in(annotations, findings);
        if spec.bootstrap.move_in.is_some() && !self.definition.can_move_in {
            findings.refuse(
                requests::path(labels::MOVE_IN),
                format!("the volumes of {} cannot be taken over", self.definition.name),
            );
        }
        // Its applications have the old operator's passwords, which must go on working when the annotation has gone.
        spec.accounts
            .iter_mut()
            .for_each(|account| account.may_exist |= self.definition.can_move_in && account.source.is_none());
    }

    fn durability(&self, findings: &mut Findings) -> Durability {
        let (path, written) = (format!("{}.durability", self.path), self.written.durability);
        match self.definition.replication {
            Replication::Appointed { can_be_synchronous: true } | Replication::Stateless => {
                written.unwrap_or_default()
            }
            Replication::Ensemble { .. } => {
                findings.ignore_if_set(
                    path,
                    &Opaque::of(&written),
                    "every write waits for most of the members",
                );
                Durability::Preferred
            }
            Replication::AddOn { .. } => {
                findings.ignore_if_set(
                    path,
                    &Opaque::of(&written),
                    "what a write waits for is the add-on's affair",
                );
                Durability::Async
            }
            Replication::Appointed { can_be_synchronous: false }
            | Replication::Sharded { .. }
            | Replication::Watcher { .. } => {
                if written.is_some_and(|it| it != Durability::Async) {
                    let name = &self.definition.name;
                    findings.refuse(path, format!("{name} answers a write before a replica has it, and cannot be made to wait; choose from: Async"));
                }
                Durability::Async
            }
        }
    }
}

pub(crate) fn check_replicas(
    path: &str,
    spec: &ComponentSpec,
    definition: &Definition,
    findings: &mut Findings,
) {
    let why = match spec.replicas {
        0 if spec.when_scaled == Retention::Delete => {
            "0 would delete every copy of the data; set stop: true, or persistentVolumeClaimRetentionPolicy.whenScaled: Retain".to_owned()
        }
        1 if spec.durability == Durability::Required => {
            "durability Required needs at least 2, or no write would ever finish".to_owned()
        }
        2 if definition.replication.is_ensemble() => {
let why = "both members must be up for any write, so two are less safe than one".to_owned();
return findings.caution(format!("{path}.replicas"), why);
}
count if count > definition.max_replicas => format!("it must be from 1 to {}", definition.max_replicas),
        _ => return,
    };
    findings.refuse(format!("{path}.replicas"), why);
}

/// Names every field, so that a new one cannot be dropped in silence.
pub fn sort_out_unsupported(path: &str, written: &ClusterComponent, findings: &mut Findings) {
    #[rustfmt::skip]
    let ClusterComponent {
        name: _, component_def: _, service_version: _, replicas: _, resources: _, volume_claim_templates: _,
        persistent_volume_claim_retention_policy: _, scheduling_policy: _, service_account_name: _, env: _,
        labels: _, annotations: _, stop: _, durability: _, image: _, parameters: _, volumes: _, services: _,
        system_accounts: _, offline_instances: _, ordinals: _, pod_update_policy: _, pod_upgrade_policy: _,
        instance_update_strategy: _, instances: _, legacy: _,
        tls: _, issuer: _, users: _, databases: _, slots: _, pooler: _, prepared_databases: _, secret_namespaces: _,
        upgrade_strategy: _, import: _,
        extensions: _, disable_exporter: _, configs: _, service_refs: _, parallel_pod_management_concurrency, network,
        flat_instance_ordinal, enable_instance_api,
    } = written;
    findings.refuse_unsupported(path, &[("network", network)]);
    for (name, value, why) in [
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
}
