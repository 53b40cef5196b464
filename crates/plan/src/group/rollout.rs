//! Bringing pods up to date: one at a time, replicas first, halting at the first that does not come back.

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use ballast_protocol::{PendingChange, list, planner};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    Group, Work,
    instance::Instance,
    outdated::{self, Update},
    pod_diagnosis, resize,
};
use crate::{Action, Kind};

struct Rollout<'a> {
    group: &'a Group<'a>,
    /// In the order of their turns.
    due: Vec<(&'a Instance<'a>, Update)>,
}

impl<'a> Rollout<'a> {
    fn of(group: &'a Group<'a>) -> Self {
        Self {
            group,
            due: outdated::pods(group.render, group.instances, group.record.as_ref(), group.observed.now),
        }
    }

    fn next(&self) -> Option<&(&'a Instance<'a>, Update)> {
        self.due.iter().find(|(_, update)| !update.is_held())
    }

    /// Whether its pod may go now. Fails with what it waits for.
    fn turn(&self, instance: &Instance) -> Result<(), String> {
        let group = self.group;
        let is_first =
            |first: Option<&(&Instance, Update)>| match first.filter(|(it, _)| it.name != instance.name) {
                Some((other, _)) => Err(format!("its turn, after {}", other.name)),
                None => Ok(()),
            };
        if group.would_lose_data(instance) {
            return Err("another primary, since its claim has been deleted".into());
        }
        // A pod that serves nobody needs no turn: the edit may be what mends it.
        if !instance.is_running(&group.render.definition.container)
            && (instance.outdated || instance.restart_requested)
        {
            return Ok(());
        }
        if !instance.is_ready() {
            // With no primary to follow no pod is ready, and the most that one can show is that nothing fails.
            let waits_for_primary = |instance: &Instance| {
                !group.health.is_serving
                    && group
                        .view
                        .live(&instance.name)
                        .is_some_and(|it| it.failure.is_none() && !it.terminating)
            };
            let is_old = |instance: &Instance| instance.is_due() && instance.staying_pod().is_some();
            all_have(group, "to be ready", |instance| {
                is_old(instance) || instance.is_ready() || waits_for_primary(instance)
            })?;
            return is_first(
                self.due.iter().find(|(instance, update)| *update == Update::Replace && !instance.is_ready()),
            );
        }
        is_first(self.next())?;
        settled(group)?;
        match group.serving_primary() == Some(&instance.name) && can_switch_over(group, instance) {
            true => Err("a replica to take over".into()),
            false => Ok(()),
        }
    }
}

/// Fails with the members that do not pass the test, and what they have yet to do.
fn all_have(group: &Group, task: &str, has_done: impl Fn(&Instance) -> bool) -> Result<(), String> {
    let late: Vec<_> =
        group.wanted().filter(|instance| !has_done(instance)).map(|instance| &instance.name).collect();
    if late.is_empty() { Ok(()) } else { Err(format!("{} {task}", list(late))) }
}

pub fn converge(group: &Group, work: &mut Work) {
    let rollout = Rollout::of(group);
    let first_resize =
        rollout.due.iter().find(|(_, update)| *update == Update::Resize).map(|(instance, _)| &instance.name);
    for (instance, update) in &rollout.due {
        let Some(pod) = instance.staying_pod() else { continue };
        let reason = match () {
            () if instance.outdated => "its pod was made from an earlier spec",
            () if instance.restart_requested => "it is to be restarted",
            () => "its volume grows only while no pod has it",
        };
        let turn = match update {
            Update::Hold(why) => {
                let refusal = resize::refusal(pod).map(|it| format!(". {it}")).unwrap_or_default();
                work.blockers.push(Blocker::on_pod(
                    Code::RolloutHeld,
                    &instance.name,
                    format!("{reason}; {why}{refusal}"),
                ));
                continue;
            }
            // It disturbs nobody, so it does not wait for the others to be well.
            Update::Resize => match first_resize.filter(|first| **first != instance.name) {
                Some(first) => Err(format!("its turn, after {first}")),
                None => {
                    resize::advance(group, instance, pod, work);
                    Ok(())
                }
            },
            Update::Replace => {
                rollout.turn(instance).map(|()| work.actions.extend(Action::delete(Kind::Pod, &pod.metadata)))
            }
        };

        let wait = turn.err().map(|awaited| format!("; it waits for {awaited}")).unwrap_or_default();
        work.blockers.push(Blocker::on_pod(Code::RollingOut, &instance.name, format!("{reason}{wait}")));
    }
    let idle = group.wanted().filter(|instance| {
        !instance.outdated
            && !instance.restart_requested
            && !instance.is_running(&group.render.definition.container)
    });
    for (instance, pod) in idle.filter_map(|instance| Some((instance, instance.staying_pod()?))) {
        if (pulls_other_images(group, instance, pod)
            || fails_on_old_files(group, pod)
            || instance.has_deleted_claim())
            && !group.would_lose_data(instance)
        {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
    }
}

/// The primary, if its pod is the next to be replaced and so it should hand over now.
pub fn primary_due(group: &Group) -> Option<MemberName> {
    let primary = group.serving_primary()?;
    let is_next = Rollout::of(group)
        .next()
        .is_some_and(|(instance, update)| instance.name == *primary && *update == Update::Replace);
    (is_next && settled(group).is_ok()).then(|| primary.clone())
}

/// Whether every member is there and caught up, so that one may go. Fails with what it waits for.
pub fn settled(group: &Group) -> Result<(), String> {
    let assignment = group.assignment().filter(|_| group.health.is_serving).ok_or("the group to serve")?;
    let change = ballast_protocol::addon::change_of_members(assignment, &group.view);
    let keeps_up = |instance: &Instance| {
        let is_current =
            group.serving_primary() == Some(&instance.name) || group.health.current.contains(&instance.name);
        instance.is_ready()
            && is_current
            && group.view.live(&instance.name).is_some_and(|report| !report.terminating)
    };
    all_have(group, "to catch up", |instance| {
        keeps_up(instance) || change.is_some_and(|it| *it.0 == instance.name)
    })?;
    match (change, &assignment.settings.restart) {
        // A join or a leave changes how many may go. One that fails must not hold up the pods that would mend it.
        (Some((member, false)), _) => Err(format!("{member} to join or leave")),
        (_, Some(order)) => Err(format!("the restart of {}", order.member)),
        _ if let Some(change) = group.health.pending_change => Err(change.describe().into()),
        _ if !planner::has_settled_members(assignment, &group.view) => {
            Err(PendingChange::MemberList.describe().into())
        }
        _ => Ok(()),
    }
}

fn can_switch_over(group: &Group, primary: &Instance) -> bool {
    group.view.kind.can_switch_over()
        && group
            .wanted()
            .any(|instance| instance.name != primary.name && group.view.departure(&instance.name).is_none())
}

/// The chart's images are no input of the user's, but a pod that cannot pull its own gains by the new ones.
fn pulls_other_images(group: &Group, instance: &Instance, pod: &Pod) -> bool {
    pod_diagnosis::failed_pull(pod).is_some()
        && pod.annotations().get(labels::IMAGES) != Some(&group.render.images(&instance.name))
}

/// Only a running agent brings an add-on's files up to date, and an init container keeps it from running.
fn fails_on_old_files(group: &Group, pod: &Pod) -> bool {
    let mut init_containers = pod.status.iter().flat_map(|it| it.init_container_statuses.iter().flatten());
    init_containers.any(|it| it.restart_count > 0 && !it.ready)
        && pod.annotations().get(labels::FILES) != group.render.files_digest().as_ref()
}
