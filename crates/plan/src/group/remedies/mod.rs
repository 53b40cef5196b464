//! Fits each blocker's remedy to its cause and to the group, with a command to copy where there is one.

mod backups;
mod volumes;
mod words;

use ballast_api::Quantity;
use ballast_model::{Blocker, Code};
use kube::ResourceExt;

use super::{Group, claim_sizes::capacity, damage, instance::Instance, patience};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

pub fn tailor(group: &Group, blockers: Vec<Blocker>) -> Vec<Blocker> {
    let worst = blockers.iter().map(Blocker::severity).min();
    let next = volumes::next_to_replace(group, &blockers);
    let fitted =
        |blocker: Blocker| match group.instances.iter().find(|instance| instance.is_subject_of(&blocker)) {
            _ if blocker.code == Code::DataLost => backups::offer(group, blocker),
            _ if !blocker.has_usual_remedy() => blocker,
            Some(instance) if patience::is_overdue(group, &blocker, worst) => {
                let logs = format!("logs {} -c {}", instance.name, group.render.definition.container);
                let remedy = "This takes unusually long. Its log says what the server is doing:";
                blocker.with_remedy(remedy).with_command(group.view.commands.kubectl(logs))
            }
            Some(instance) if matches!(blocker.code, Code::ClaimMismatch | Code::NodeShared) => {
                volumes::replace_in_turn(group, instance, next, blocker)
            }
            Some(instance) => of_member(group, instance, blocker),
            None => blocker,
        };
    blockers.into_iter().map(fitted).collect()
}

fn of_member(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    match blocker.code {
        Code::NodeUnreachable => match instance.node {
            Some((node, _)) => blocker.with_command(format!("kubectl taint node {node} {OUT_OF_SERVICE}")),
            None => blocker,
        },
        Code::ClaimDeleted | Code::RolloutHeld => blocker.with_command(volumes::delete_pod(group, instance)),
        Code::VolumeUnreachable => volumes::unreachable(group, instance, blocker),
        Code::Unschedulable => volumes::unschedulable(group, instance, blocker),
        Code::ForeignData => volumes::foreign(group, instance, blocker),
        Code::PrimaryBehind => volumes::behind(group, instance, blocker),
        // It was connected, so the way to the operator was open.
        Code::AgentUnreachable if instance.agent.is_some() && !has_link_failure(group, instance) => blocker.with_remedy(
            "Check its node: Kubernetes takes up to a minute to say that one has failed. Otherwise read its log.",
        ),
        Code::DiskFull | Code::DiskFilling => match grow(group, instance) {
            Some(command) => blocker.with_command(command),
            None => blocker,
        },
        Code::ContainerCrashed => volumes::crashed(group, instance, blocker),
        Code::EngineError if damage::failure_to_start(group, instance).is_some() => volumes::damaged(group, instance, blocker),
        Code::EngineError | Code::ReplicationBroken | Code::ArchiveFailing => words::tailor(group, blocker),
        _ => blocker,
    }
}

fn has_link_failure(group: &Group, instance: &Instance) -> bool {
    instance.pod.and_then(ResourceExt::uid).is_some_and(|uid| group.observed.link_failures.contains_key(&uid))
}

/// Nothing, if there are several templates, since a report does not say which volume is full.
fn grow(group: &Group, instance: &Instance) -> Option<String> {
    let spec = &group.observed.component.spec;
    let has = capacity(instance.data.claim?)?.bytes()?;
    let size = Quantity::from_bytes(
        has.saturating_mul(2).max(spec.data_claim.size.bytes()?).next_multiple_of(1 << 20),
    );
    let flags = format!("--components={} --storage={size}", spec.entry_name());
    (spec.extra_claims.is_empty() && spec.instances.is_empty())
        .then(|| group.view.commands.operate("volume-expand", flags))
}
