//! Remedies that give a volume up. Each either has another copy to rely on, or says what is lost.

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use kube::ResourceExt;

use super::backups;
use crate::group::{
    Group,
    damage::{self, Obstacle},
    instance::Instance,
    placement,
};

/// Adds the command. The claims go first, or a new pod could mount them again.
fn give_up(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    let claims: String = instance.claims().map(|claim| format!("pvc/{} ", claim.name_any())).collect();
    // A pod that has no node does not hold its claims back, and is used for the new ones.
    let pod = instance.node.map(|_| format!("pod/{}", instance.name)).unwrap_or_default();
    let blocker =
        blocker.with_command(group.view.commands.kubectl(format!("delete {claims}{pod}").trim_end()));
    match group.observed.component.spec.addon {
        Some(_) => blocker
            .with_line("That loses this member's data, unless the add-on's engine has it on the others too."),
        None => blocker,
    }
}

pub fn unreachable(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    if group.has_other_copy(instance) {
        let remedy = "Bring the node back. If it is gone for good, give the volume up, and the member is copied afresh:";
        give_up(group, instance, blocker.with_remedy(remedy))
    } else if is_another_starting(group, instance) {
        blocker.with_remedy("Bring the node back, and keep the claim until the other members have started.")
    } else if !another_holds_data(group, instance) {
        let remedy = "Bring the node back if you can, and keep the claim: no member that runs has the data.";
        backups::offer(group, blocker.with_remedy(remedy))
    } else if group.render.definition.replication.is_ensemble() {
        let remedy = "Bring the node back: too few voters run. If it is gone for good, give the volume up, \
            and status offers a recovery that may lose the last writes:";
        give_up(group, instance, blocker.with_remedy(remedy))
    } else {
        blocker.with_remedy(
            "Bring the node back, and keep the claim while no other member is primary. \
            If the node is gone for good, follow the remedy of the component's own blocker first.",
        )
    }
}

/// The scheduler names only the first objection to each node, so lack of room can hide a volume that is out of reach.
pub fn unschedulable(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    match placement::lost_node(group, instance).filter(|_| group.has_other_copy(instance)) {
        Some(node) => {
            let remedy =
                format!("Or, if its volume is local to {node}, and that is gone for good, give it up:");
            give_up(group, instance, blocker.with_line(remedy))
        }
        None => blocker,
    }
}

pub fn foreign(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    if group.has_other_copy(instance) { give_up(group, instance, blocker) } else { blocker }
}

/// For a member whose server does not come up.
pub fn damaged(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    if damage::is_confirmed(group, instance) {
        return blocker.with_remedy("Wait: the member is being rebuilt.");
    }
    match damage::obstacle(group, instance) {
        None => blocker
            .with_remedy(format!(
                "If its server keeps failing for {} s, Ballast deletes the volume and copies the member afresh. \
                To keep the files, pause the cluster, which also stops failovers:",
                damage::PATIENCE.as_secs()
            ))
            .with_command(group.view.commands.annotate(format_args!("{}=true", labels::PAUSED))),
        Some(Obstacle::NoOtherCopy) if !another_holds_data(group, instance) => backups::offer(group, blocker),
        Some(why @ (Obstacle::NoOtherCopy | Obstacle::MayHoldMore)) => {
            let remedy = format!("Ballast keeps its files, since {why}. If they are beyond repair, save a copy of them and give the volume up:");
            give_up(group, instance, blocker.with_line(remedy))
        }
        Some(why) => {
            let remedy = format!("Ballast does not rebuild the member by itself, since {why}. If its files are damaged, give the volume up:");
            give_up(group, instance, blocker.with_line(remedy))
        }
    }
}

fn another_holds_data(group: &Group, instance: &Instance) -> bool {
    let holds_data = |it: &Instance| group.view.live(&it.name).is_some_and(|it| it.state.holds_data());
    group.instances.iter().any(|it| it.name != instance.name && holds_data(it))
}

/// Its agent has yet to say what its volume holds.
fn is_another_starting(group: &Group, instance: &Instance) -> bool {
    let is_new = |it: &Instance| {
        it.pod.is_some_and(|pod| pod.creation_timestamp().is_some() && !group.is_overdue(pod))
    };
    group
        .instances
        .iter()
        .any(|it| it.name != instance.name && it.agent.is_none() && it.has_volume() && is_new(it))
}

/// The agent's own files may be what is damaged.
pub fn crashed(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    let own = instance.container(&group.render.definition.container);
    match own.is_some_and(|it| it.restart_count > 0)
        && instance.agent.is_none()
        && group.has_other_copy(instance)
    {
        true => {
            give_up(group, instance, blocker.with_line("If they name a damaged file, give the volume up:"))
        }
        false => blocker,
    }
}

/// `ahead` has the writes that the primary lacks.
pub fn behind(group: &Group, ahead: &Instance, blocker: Blocker) -> Blocker {
    let name = group.recorded_primary();
    let Some(primary) = group.instances.iter().find(|it| Some(&it.name) == name) else { return blocker };
    let first = blocker.with_remedy("To go on from the replicas' data, give the primary's volume up:");
    let second =
        give_up(group, primary, first).with_line("Or, to go on from the primary's and lose those writes:");
    give_up(group, ahead, second)
}

/// The member whose volume or pod is the next to be replaced. A wrong place comes last, since there may be no other.
pub fn next_to_replace<'a>(group: &'a Group, blockers: &[Blocker]) -> Option<&'a MemberName> {
    [Code::ClaimMismatch, Code::NodeShared].into_iter().find_map(|code| {
        let due = group
            .wanted()
            .filter(|instance| blockers.iter().any(|it| it.code == code && instance.is_subject_of(it)));
        due.map(|instance| &instance.name).min_by_key(|name| group.serving_primary() == Some(name))
    })
}

/// Only `next` gets a command: two volumes given up at once could cost a quorum, or the last replica.
pub fn replace_in_turn(
    group: &Group,
    instance: &Instance,
    next: Option<&MemberName>,
    blocker: Blocker,
) -> Blocker {
    let is_primary = |instance: &Instance| group.serving_primary() == Some(&instance.name);
    let is_whole = group
        .wanted()
        .all(|it| !it.has_deleted_claim() && (is_primary(it) || group.health.current.contains(&it.name)));
    let fewest = if group.render.definition.replication.is_ensemble() { 3 } else { 2 };
    match next.filter(|next| **next != instance.name) {
        _ if group.view.wanted.len() < fewest => {
            blocker.with_line("The others cannot do without it, so add a member first.")
        }
        _ if !is_whole => blocker.with_line("Wait until every member has caught up."),
        Some(next) => blocker.with_line(format_args!("Begin with {next}.")),
        None if is_primary(instance) => blocker
            .with_line("It is the primary, so have it hand over first:")
            .with_command(delete_pod(group, instance)),
        None if blocker.code == Code::NodeShared => {
            let remedy =
                "If its volume is tied to the node, give that up too, and the member is copied afresh:";
            give_up(group, instance, blocker.with_command(delete_pod(group, instance)).with_line(remedy))
        }
        None => give_up(group, instance, blocker),
    }
}

pub(super) fn delete_pod(group: &Group, instance: &Instance) -> String {
    group.view.commands.kubectl(format_args!("delete pod {}", instance.name))
}
