//! Bringing pods up to date: one at a time, replicas first, halting at the first that does not come back.

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Group, Work, pod_diagnosis, resize, seat::Seat};
use crate::{Action, Kind, elected::errands, protocol::list};

/// What is to become of a pod that is not as it should be.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Replace,
    Resize,
    Hold(&'static str),
}

struct Rollout<'a> {
    group: &'a Group<'a>,
    /// In the order of their turns.
    due: Vec<(&'a Seat<'a>, Fate)>,
}

impl<'a> Rollout<'a> {
    fn of(group: &'a Group<'a>) -> Self {
        let policy = &group.observed.component.spec.rollout;
        let primary = group.assignment().map(|assignment| &assignment.primary.name);
        let mut seats: Vec<&Seat> =
            group.wanted().filter(|seat| seat.outdated || seat.restart_requested).collect();
        seats.reverse();
        seats.sort_by_key(|seat| (Some(&seat.name) == primary, seat.is_ready()));
        let mut updated = group.wanted().filter(|seat| !seat.outdated).count();
        let mut fate = |seat: &Seat, pod: &Pod| {
            let is_running = seat.is_running(&group.render.definition.container);
            let is_upgrade = pod.annotations().get(labels::VERSION)
                != Some(&group.observed.component.spec.version.to_string());
            updated += usize::from(seat.outdated);
            match () {
                () if seat.restart_requested || !is_running => Fate::Replace,
                () if policy.most_updated.is_some_and(|most| updated > most as usize) => {
                    Fate::Hold("instanceUpdateStrategy leaves it so")
                }
                () if resize::is_possible(group, seat, pod) => Fate::Resize,
                () if Some(&seat.name) == primary && !policy.may_disturb_primary(group.observed.now) => {
                    Fate::Hold("the primary is replaced in the next maintenance window")
                }
                () if policy.never_replace && !is_upgrade => {
                    Fate::Hold("the change needs a new pod, and podUpdatePolicy is StrictInPlace")
                }
                () => Fate::Replace,
            }
        };
        Self {
            group,
            due: seats.into_iter().filter_map(|seat| Some((seat, fate(seat, seat.pod?)))).collect(),
        }
    }

    fn next(&self) -> Option<&(&'a Seat<'a>, Fate)> {
        self.due.iter().find(|(_, fate)| !matches!(fate, Fate::Hold(_)))
    }

    /// Whether its pod may go now. Fails with what it waits for.
    fn turn(&self, seat: &Seat) -> Result<(), String> {
        let group = self.group;
        let is_first = |first: Option<&(&Seat, Fate)>| match first.filter(|(it, _)| it.name != seat.name) {
            Some((other, _)) => Err(format!("its turn, after {}", other.name)),
            None => Ok(()),
        };
        if group.would_lose_data(seat) {
            return Err("another primary, since its claim has been deleted".into());
        }
        // A pod that serves nobody needs no turn: the edit may be what mends it.
        if !seat.is_running(&group.render.definition.container) {
            return Ok(());
        }
        if !seat.is_ready() {
            // With no primary to follow no pod is ready, and the most that one can show is that nothing fails.
            let waits_for_primary = |seat: &Seat| {
                !group.standing.is_serving
                    && group.view.live(&seat.name).is_some_and(|it| it.failure.is_none() && !it.terminating)
            };
            let is_old =
                |seat: &Seat| (seat.outdated || seat.restart_requested) && seat.staying_pod().is_some();
            all_have(group, "to be ready", |seat| {
                is_old(seat) || seat.is_ready() || waits_for_primary(seat)
            })?;
            return is_first(self.due.iter().find(|(seat, fate)| *fate == Fate::Replace && !seat.is_ready()));
        }
        is_first(self.next())?;
        settled(group)?;
        match group.serving_primary() == Some(&seat.name) && can_hand_over(group, seat) {
            true => Err("a replica to take over".into()),
            false => Ok(()),
        }
    }
}

/// Fails with the members that do not pass the test, and what they have yet to do.
fn all_have(group: &Group, task: &str, has_done: impl Fn(&Seat) -> bool) -> Result<(), String> {
    let late: Vec<_> = group.wanted().filter(|seat| !has_done(seat)).map(|seat| &seat.name).collect();
    if late.is_empty() { Ok(()) } else { Err(format!("{} {task}", list(late))) }
}

pub fn converge(group: &Group, work: &mut Work) {
    let rollout = Rollout::of(group);
    let first_resize = rollout.due.iter().find(|(_, fate)| *fate == Fate::Resize).map(|(seat, _)| &seat.name);
    for (seat, fate) in &rollout.due {
        let Some(pod) = seat.staying_pod() else { continue };
        let turn = match fate {
            Fate::Hold(why) => {
                let refusal = resize::refusal(pod).map(|it| format!(". {it}")).unwrap_or_default();
                work.blockers.push(Blocker::on_pod(
                    Code::RolloutHeld,
                    &seat.name,
                    format!("it was made from an earlier spec; {why}{refusal}"),
                ));
                continue;
            }
            // It disturbs nobody, so it does not wait for the others to be well.
            Fate::Resize => match first_resize.filter(|first| **first != seat.name) {
                Some(first) => Err(format!("its turn, after {first}")),
                None => {
                    resize::advance(group, seat, pod, work);
                    Ok(())
                }
            },
            Fate::Replace => {
                rollout.turn(seat).map(|()| work.actions.extend(Action::delete(Kind::Pod, &pod.metadata)))
            }
        };
        let reason =
            if seat.outdated { "its pod was made from an earlier spec" } else { "it is to be restarted" };
        let wait = turn.err().map(|awaited| format!("; it waits for {awaited}")).unwrap_or_default();
        work.blockers.push(Blocker::on_pod(Code::RollingOut, &seat.name, format!("{reason}{wait}")));
    }
    let idle = group.wanted().filter(|seat| {
        !seat.outdated && !seat.restart_requested && !seat.is_running(&group.render.definition.container)
    });
    for (seat, pod) in idle.filter_map(|seat| Some((seat, seat.staying_pod()?))) {
        if (pulls_other_images(group, seat, pod) || fails_on_old_files(group, pod) || seat.is_doomed())
            && !group.would_lose_data(seat)
        {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
    }
}

/// The members whose pods are about to change.
pub fn in_flux(group: &Group) -> Vec<MemberName> {
    let due = Rollout::of(group).due.into_iter().filter(|(_, fate)| !matches!(fate, Fate::Hold(_)));
    due.map(|(seat, _)| seat.name.clone()).collect()
}

/// The primary, if its pod is the next to be replaced and so it should hand over now.
pub fn primary_due(group: &Group) -> Option<MemberName> {
    let primary = group.serving_primary()?;
    let is_next =
        Rollout::of(group).next().is_some_and(|(seat, fate)| seat.name == *primary && *fate == Fate::Replace);
    (is_next && settled(group).is_ok()).then(|| primary.clone())
}

/// Whether every member is there and caught up, so that one may go. Fails with what it waits for.
fn settled(group: &Group) -> Result<(), String> {
    let assignment = group.assignment().filter(|_| group.standing.is_serving).ok_or("the group to serve")?;
    let change = errands::change_of_members(assignment, &group.view);
    let keeps_up = |seat: &Seat| {
        let is_current =
            group.serving_primary() == Some(&seat.name) || group.standing.current.contains(&seat.name);
        seat.is_ready() && is_current && group.view.live(&seat.name).is_some_and(|report| !report.terminating)
    };
    all_have(group, "to catch up", |seat| keeps_up(seat) || change.is_some_and(|it| *it.0 == seat.name))?;
    match (change, &assignment.settings.restart) {
        // A join or a leave changes how many may go. One that fails must not hold up the pods that would mend it.
        (Some((member, false)), _) => Err(format!("{member} to join or leave")),
        (_, Some(order)) => Err(format!("the restart of {}", order.member)),
        _ if !assignment.outgoing.is_empty() => Err("a change of witnesses".into()),
        _ if !crate::ensemble::is_at_rest(assignment, &group.view) => Err("a change of members".into()),
        _ => Ok(()),
    }
}

fn can_hand_over(group: &Group, primary: &Seat) -> bool {
    !group.view.family.never_hands_over
        && group.wanted().any(|seat| seat.name != primary.name && group.view.departure(&seat.name).is_none())
}

/// The chart's images are no input of the user's, but a pod that cannot pull its own gains by the new ones.
fn pulls_other_images(group: &Group, seat: &Seat, pod: &Pod) -> bool {
    pod_diagnosis::failed_pull(pod).is_some()
        && pod.annotations().get(labels::IMAGES) != Some(&group.render.images(&seat.name))
}

/// Only a running agent brings an add-on's files up to date, and an init container keeps it from running.
fn fails_on_old_files(group: &Group, pod: &Pod) -> bool {
    let mut init_containers = pod.status.iter().flat_map(|it| it.init_container_statuses.iter().flatten());
    init_containers.any(|it| it.restart_count > 0 && !it.ready)
        && pod.annotations().get(labels::FILES) != group.render.files_digest().as_ref()
}
