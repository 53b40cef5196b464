//! Turns a change in the number of replicas or shards into new counts.

use super::{ClusterComponent, Findings, Sharding, choices};
use crate::operations::*;

pub fn reshard(
    entry: &HorizontalScaling,
    subject: &Subject,
    sharding: Option<&mut Sharding>,
    findings: &mut Findings,
) {
    let path = &subject.path;
    let Some(sharding) = sharding else {
        if entry.shards.is_some() {
            findings.refuse(format!("{path}.shards"), format!("{} is no sharding", subject.spec.short_name));
        }
        return;
    };
    sharding.shards = entry.shards.unwrap_or(sharding.shards);
    for (field, named) in [
        (
            "scaleOut.offlineInstancesToOnline",
            entry.scale_out.as_ref().map(|it| &it.offline_instances_to_online),
        ),
        (
            "scaleIn.onlineInstancesToOffline",
            entry.scale_in.as_ref().map(|it| &it.online_instances_to_offline),
        ),
    ] {
        if named.is_some_and(|named| !each(named).is_empty()) {
            let why =
                "every shard has as many replicas as the others; use replicaChanges, or rebuild the member";
            findings.refuse(format!("{path}.{field}"), why);
        }
    }
}

pub fn scale(
    entry: &HorizontalScaling,
    subject: &Subject,
    written: &mut ClusterComponent,
    findings: &mut Findings,
) {
    let (path, mut change) = (&subject.path, 0);
    if let Some(out) = &entry.scale_out {
        let (path, named) = (format!("{path}.scaleOut"), each(&out.offline_instances_to_online));
        for name in named.iter().filter(|name| !subject.spec.offline.contains(&name.as_str().into())) {
            findings.refuse(format!("{path}.offlineInstancesToOnline"), format!("{name} is not offline"));
        }
        written.offline_instances.iter_mut().for_each(|offline| offline.retain(|it| !named.contains(it)));
        let new = each(&out.new_instances);
        let listed = recount(&path, each(&out.instances), named, 1, subject, written, findings)
            + new.iter().map(|it| i64::from(it.replicas.unwrap_or(1))).sum::<i64>();
        written.instances.get_or_insert_default().extend_from_slice(new);
        change += total(&path, out.replica_changes, listed, findings);
    }
    if let Some(scale_in) = &entry.scale_in {
        let (path, named) = (format!("{path}.scaleIn"), each(&scale_in.online_instances_to_offline));
        let members = subject.spec.members(subject.name);
        for name in named.iter().filter(|name| !members.contains(&name.as_str().into())) {
            let why = format!("{name} is no member; choose from: {}", choices(&members));
            findings.refuse(format!("{path}.onlineInstancesToOffline"), why);
        }
        written.offline_instances.get_or_insert_default().extend_from_slice(named);
        let listed = recount(&path, each(&scale_in.instances), named, -1, subject, written, findings);
        change -= total(&path, scale_in.replica_changes, listed, findings);
    }
    written.instances.take_if(|it| it.is_empty());
    written.offline_instances.take_if(|it| it.is_empty());
    let before = written.replicas.unwrap_or(1);
    match i32::try_from(i64::from(before) + change) {
        Ok(after @ 0..) => written.replicas = Some(after),
        _ => findings.refuse(path, format!("it has {before} replicas, which cannot change by {change}")),
    }
}

fn total(path: &str, stated: Option<u32>, listed: i64, findings: &mut Findings) -> i64 {
    let total = stated.map_or(listed, i64::from);
    if total < listed {
        findings.refuse(
            format!("{path}.replicaChanges"),
            format!("it counts the {listed} that are listed beside it"),
        );
    }
    total
}

/// Changes the templates' counts, and returns how many members the lists account for.
fn recount(
    path: &str,
    changes: &[TemplateChange],
    named: &[String],
    sign: i64,
    subject: &Subject,
    written: &mut ClusterComponent,
    findings: &mut Findings,
) -> i64 {
    for change in
        changes.iter().filter(|it| each(&written.instances).iter().all(|known| known.name != it.name))
    {
        findings
            .refuse(format!("{path}.instances"), format!("there is no instance template {:?}", change.name));
    }
    let named_in = |template: Option<&String>| {
        let is_its = |name: &&String| {
            subject.spec.shape(subject.name, &name.as_str().into()).template.map(|it| &it.name) == template
        };
        named.iter().filter(is_its).count() as i64
    };
    let mut listed = named_in(None);
    for template in written.instances.iter_mut().flatten() {
        let stated =
            changes.iter().find(|change| change.name == template.name).map_or(0, |it| it.replica_changes);
        let (count, before) =
            (named_in(Some(&template.name)).max(stated.into()), template.replicas.unwrap_or(1));
        match u32::try_from(i64::from(before) + sign * count) {
            Ok(after) if after != before => template.replicas = Some(after),
            Ok(_) => {}
            Err(_) => findings.refuse(
                format!("{path}.instances"),
                format!("{:?} has only {before} replicas", template.name),
            ),
        }
        listed += count;
    }
    listed
}
