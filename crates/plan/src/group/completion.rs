//! Whether a group is as its spec asks. The only other answer is a blocker, so no wait can go unexplained.

use ballast_api::Phase;
use ballast_model::{Blocker, Code, MemberName};
use ballast_protocol::{GroupPhase, MemberState, describe, list};

use super::{Group, instance::Instance, orders, services, workload};
use crate::Action;

/// `actions` are those of this pass.
pub fn check(group: &Group, actions: &[Action]) -> Result<(), Blocker> {
    if group.is_winding_down() {
        return check_gone(group);
    }
    group.instances.iter().try_for_each(|instance| check_member(group, instance))?;
    write_target(group)?;
    // Moving a label is no reason to leave Running, but Running is not reached before it is done.
    let was_running = group.observed.component.current_summary().is_some_and(|it| it.phase == Phase::Running);
    let is_needed = |action: &&Action| !services::may_exist(group, &action.target().to_string());
    match actions.iter().find(is_needed).filter(|_| !was_running) {
        Some(action) => Err(Blocker::new(Code::Reconciling, &group.view.group, action.to_string())),
        None => Ok(()),
    }
}

fn check_gone(group: &Group) -> Result<(), Blocker> {
    match group.instances.iter().find(|instance| instance.pod.is_some()) {
        Some(instance) => Err(Blocker::on_pod(Code::PodTerminating, &instance.name, "it is shutting down")),
        None if group.is_deleting() => {
            Err(Blocker::new(Code::Reconciling, &group.view.group, "its pods have gone, and it goes next"))
        }
        None => Ok(()),
    }
}

fn check_member(group: &Group, instance: &Instance) -> Result<(), Blocker> {
    let (code, evidence) = match instance.pod {
        _ if !workload::is_needed(group, instance) => return Ok(()),
        _ if !instance.wanted => (Code::ChangingMembers, "it is removed once the others can do without it"),
        Some(_) if has_old_sizes(group, instance) => {
            (Code::Reconfiguring, "it has yet to take its new size on")
        }
        Some(_) => return Ok(()),
        None if instance.data.claim.is_none() && group.has_claims() => {
            (Code::ClaimPending, "its claim is being made")
        }
        None => (Code::PodStarting, "its pod is being made"),
    };
    Err(Blocker::on_pod(code, &instance.name, evidence))
}

/// Until its agent has heard of a resize, it cannot say whether the server must restart for it.
fn has_old_sizes(group: &Group, instance: &Instance) -> bool {
    let reported = group.view.live(&instance.name).and_then(|report| report.sizes);
    reported.zip(orders::sizes(group, instance)).is_some_and(|(reported, ordered)| reported != ordered)
}

/// The primary that the write Service leads to. A group without roles has none.
pub fn write_target<'a>(group: &'a Group) -> Result<Option<&'a MemberName>, Blocker> {
    let blocker = |code, evidence: String| Blocker::new(code, &group.view.group, evidence);
    let Some(assignment) = group.assignment() else {
        return Err(blocker(Code::AwaitingMembers, "it has not been bootstrapped".into()));
    };
    let primary = &assignment.primary_or_first_member().name;
    match group.serving_primary() {
        _ if group.is_importing() => {
            Err(blocker(Code::Importing, "it admits no clients before the cut-over".into()))
        }
        Some(primary) if services::lead_to(group, primary) => Ok(Some(primary)),
        Some(primary) => {
            Err(blocker(Code::Reconciling, format!("the write Service is being moved to {primary}")))
        }
        None if group.view.kind.is_leaderless() && group.health.is_serving => Ok(None),
        None if group.view.kind.is_leaderless() => {
            let idle = list(group.view.wanted.difference(&group.health.current));
            Err(blocker(Code::AwaitingMembers, format!("too few members work; these do not: {idle}")))
        }
        None => {
            let (code, title) = match assignment.phase() {
                GroupPhase::Bootstrapping => (Code::Initializing, "the first member"),
                GroupPhase::Serving | GroupPhase::Standby => (Code::Electing, "the primary"),
                GroupPhase::SwitchingOver | GroupPhase::Electing | GroupPhase::Promoting => {
                    (Code::Electing, "the last primary")
                }
            };
            let state = match group.view.live(primary).map(|it| &it.state) {
                None => "nothing is heard of it",
                Some(MemberState::Primary(_)) if assignment.phase() == GroupPhase::SwitchingOver => {
                    "it is handing its role over"
                }
                Some(state) => describe(state),
            };
            Err(blocker(code, format!("{title}, {primary}, serves nobody: {state}")))
        }
    }
}
