//! From a sharding to one Component for each shard.

use std::collections::BTreeMap;

use ballast_model::Definition;

use super::{ClusterComponent, Sharding, findings::Findings, group::Group, names::Names, spec::text};
use crate::{ComponentSpec, Existing, Scheduling, Shard, labels};

pub const MOST_SHARDS: u32 = 64;

/// In the order of their ordinals. A shard that the spec no longer asks for is among them for as
/// long as anything of it exists, because it may still own data.
pub fn lower(
    path: &str,
    sharding: &Sharding,
    group: Group,
    existing: &BTreeMap<String, Existing>,
    findings: &mut Findings,
) -> Option<Vec<(String, ComponentSpec)>> {
    let cluster = group.cluster.metadata.name.as_deref().unwrap_or_default();
    let names = Names { cluster, component: sharding.name.trim() };
    let (least, most) =
        group.definition.replication.shards().cloned().unwrap_or(1..=MOST_SHARDS).into_inner();
    if !(least..=most).contains(&sharding.shards) {
        findings.refuse(format!("{path}.shards"), format!("it must be from {least} to {most}"));
    }
    sort_out_unsupported(path, sharding, group.definition, findings);
    findings.respell(format!("{}.name", group.path), format!("{path}.name"));
    let retention = group.written.persistent_volume_claim_retention_policy.as_ref();
    if retention.is_some_and(|it| it.when_scaled == Some(crate::Retention::Retain)) {
        let field = format!("{}.persistentVolumeClaimRetentionPolicy.whenScaled", group.path);
        findings.ignore(
            field,
            "it keeps replicas' claims, but not those of a shard that leaves, which hold nothing",
        );
    }
    let offline = || group.written.offline_instances.iter().flatten();
    let is_of = |pod: &str, ordinal| pod.trim().starts_with(&format!("{}-", names.full_shard(ordinal)));
    for pod in offline().filter(|pod| !(0..most).any(|ordinal| is_of(pod, ordinal))) {
        let why = format!("{pod} is no pod of a shard of {}", names.full());
        findings.refuse(format!("{}.offlineInstances", group.path), why);
    }
    let wanted = sharding.shards.clamp(least, most);
    let mut shards = Vec::new();
    for ordinal in (0..most).filter(|it| *it < wanted || existing.contains_key(&names.full_shard(*it))) {
        let offline_instances = Some(offline().filter(|pod| is_of(pod, ordinal)).cloned().collect());
        let written = &ClusterComponent { offline_instances, ..group.written.clone() };
        let lowered = findings.once_a_field(|it| Group { written, ..group }.lower(&names.shard(ordinal), it));
        let (name, mut spec) = lowered?;
        spec.shard = Some(Shard {
            sharding: names.component.to_owned(),
            ordinal,
            leaving: ordinal >= wanted,
            record: None,
        });
        names.mark_shard(&mut spec);
        spec.pods_mut().for_each(|pod| narrow(&mut pod.scheduling, &names.full(), &name));
        shards.push((name, spec));
    }
    let all: Vec<String> = shards.iter().map(|(name, _)| name.clone()).collect();
    for (name, spec) in &mut shards {
        spec.links = all.iter().filter(|other| *other != name).cloned().collect();
    }
    Some(shards)
}

/// Names every field, so that a new one cannot be dropped in silence.
fn sort_out_unsupported(path: &str, sharding: &Sharding, definition: &Definition, findings: &mut Findings) {
    let Sharding { name: _, shards: _, template: _, sharding_def, offline, shard_templates } = sharding;
    findings.refuse_unsupported(path, &[("shardTemplates", shard_templates)]);
    if !offline.is_unset() {
        findings.refuse(format!("{path}.offline"), "the newest shards leave first; lower shards instead");
    }
    if let Some(other) = text(sharding_def)
        .filter(|it| definition.replication.shards().is_some() && !it.starts_with(&definition.name))
    {
        let why = format!("{other:?} is not how this engine is sharded; choose from: {}", definition.name);
        findings.refuse(format!("{path}.shardingDef"), why);
    }
}

/// A rule that keeps a sharding's members apart is about those of each shard.
fn narrow(scheduling: &mut Scheduling, sharding: &str, shard: &str) {
    let Some(apart) = scheduling.affinity.as_mut().and_then(|it| it.pod_anti_affinity.as_mut()) else {
        return;
    };
    let required = apart.required_during_scheduling_ignored_during_execution.iter_mut().flatten();
    let preferred = apart.preferred_during_scheduling_ignored_during_execution.iter_mut().flatten();
    let terms = required.chain(preferred.map(|it| &mut it.pod_affinity_term));
    let selected =
        terms.filter_map(|it| it.label_selector.as_mut()?.match_labels.as_mut()?.get_mut(labels::COMPONENT));
    selected.filter(|it| *it == sharding).for_each(|it| shard.clone_into(it));
}
