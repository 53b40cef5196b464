//! What can be said of a request without its cluster.

use ballast_model::Blocker;

use super::{OpsRequestSpec, OpsType, payload::*};
use crate::kubeblocks::{Findings, amounts};

pub fn validate(request: &OpsRequestSpec) -> Vec<Blocker> {
    let mut findings = Findings::default();
    let (kind, (path, names)) = (request.type_, request.payload());
    if path.is_empty() {
        findings.refuse("spec.type", format!("this release of Ballast does not support {kind:?}"));
    } else if names.is_empty() && !matches!(kind, OpsType::Start | OpsType::Stop) {
        findings.refuse(&path, format!("a request of type {kind:?} needs it"));
    } else {
        findings.refuse_unsupported(
            "spec",
            &[("backup", &request.backup), ("restore", &request.restore), ("custom", &request.custom)],
        );
    }
    for (_, field, _) in
        request.payloads().iter().filter(|(other, _, names)| *other != kind && !names.is_empty())
    {
        findings.refuse(format!("spec.{field}"), format!("it is no part of a request of type {kind:?}"));
    }
    // A sharding has a primary to move in each shard.
    let shard =
        |index| Some(each(&request.switchover).get::<usize>(index)?.instance_name.rsplit_once('-')?.0);
    for (index, name) in names.iter().enumerate().filter(|_| kind != OpsType::Expose) {
        if names
            .iter()
            .take(index)
            .enumerate()
            .any(|(at, earlier)| earlier == name && shard(at) == shard(index))
        {
            findings.refuse(format!("{path}[{index}].componentName"), "it is listed twice");
        }
    }
    const FROM_PRIMARY: &str = "a new member is copied from the primary";
    for (index, entry) in each(&request.horizontal_scaling).iter().enumerate() {
        if entry.scale_in.is_none() && entry.scale_out.is_none() && entry.shards.is_none() {
            findings.refuse(format!("{path}[{index}]"), "give scaleOut or scaleIn, or shards");
        }
        if let Some(out) = &entry.scale_out {
            findings.ignore_if_set(
                format!("{path}[{index}].scaleOut.fromBackup"),
                &out.from_backup,
                FROM_PRIMARY,
            );
        }
    }
    for (index, entry) in each(&request.rebuild_from).iter().enumerate() {
        let RebuildFrom { backup_name, source_backup_target_name: target, restore_env, .. } = entry;
        for (name, value) in
            [("backupName", backup_name), ("sourceBackupTargetName", target), ("restoreEnv", restore_env)]
        {
            findings.ignore_if_set(format!("{path}[{index}].{name}"), value, FROM_PRIMARY);
        }
    }
    for (index, entry) in each(&request.vertical_scaling).iter().enumerate() {
        if entry.amounts == Amounts::default() && each(&entry.instances).is_empty() {
            findings.refuse(format!("{path}[{index}]"), "give requests, limits or instances");
        }
        amounts(&format!("{path}[{index}].limits"), &entry.amounts.limits, &mut findings);
        amounts(&format!("{path}[{index}].requests"), &entry.amounts.requests, &mut findings);
    }
    for (index, entry) in each(&request.volume_expansion).iter().enumerate() {
        let sizes = entry.volume_claim_templates.iter().map(|it| &it.storage).enumerate();
        for (position, size) in sizes.filter(|(_, size)| size.bytes().is_none()) {
            let why = format!("{:?} is not an amount; write it like 20Gi", size.to_string());
            findings.refuse(format!("{path}[{index}].volumeClaimTemplates[{position}].storage"), why);
        }
    }
    findings.into_blockers()
}
