//! Whether a group is as its spec asks. The only other answer is a blocker, so no wait can go unexplained.

use ballast_api::Phase;
use ballast_model::{Blocker, Code, MemberName, Office, State};

use super::{Group, orders, seat::Seat, services, workload};
use crate::{
    Action,
    protocol::{self, list},
};

/// `actions` are those of this pass.
pub fn check(group: &Group, actions: &[Action]) -> Result<(), Blocker> {
    if group.is_winding_down() {
        return check_gone(group);
    }
    group.seats.iter().try_for_each(|seat| check_member(group, seat))?;
    write_target(group)?;
    // Moving a label is no reason to leave Running, but Running is not reached before it is done.
    let was_running = group.observed.component.current_summary().is_some_and(|it| it.phase == Phase::Running);
    match actions.first().filter(|_| !was_running) {
        Some(action) => Err(Blocker::new(Code::Reconciling, &group.view.group, action.to_string())),
        None => Ok(()),
    }
}

fn check_gone(group: &Group) -> Result<(), Blocker> {
    match group.seats.iter().find(|seat| seat.pod.is_some()) {
        Some(seat) => Err(Blocker::on_pod(Code::PodTerminating, &seat.name, "it is shutting down")),
        None if group.is_deleting() => {
            Err(Blocker::new(Code::Reconciling, &group.view.group, "its pods have gone, and it goes next"))
        }
        None => Ok(()),
    }
}

fn check_member(group: &Group, seat: &Seat) -> Result<(), Blocker> {
    let (code, evidence) = match seat.pod {
        _ if !workload::is_needed(group, seat) => return Ok(()),
        _ if !seat.wanted => (Code::ChangingMembers, "it is removed once the others can do without it"),
        Some(_) if has_old_sizes(group, seat) => (Code::Reconfiguring, "it has yet to take its new size on"),
        Some(_) => return Ok(()),
        None if seat.data.claim.is_none() && !group.render.definition.is_stateless => {
            (Code::ClaimPending, "its claim is being made")
        }
        None => (Code::PodStarting, "its pod is being made"),
    };
    Err(Blocker::on_pod(code, &seat.name, evidence))
}

/// Until its agent has heard of a resize, it cannot say whether the server must restart for it.
fn has_old_sizes(group: &Group, seat: &Seat) -> bool {
    let reported = group.view.live(&seat.name).and_then(|report| report.sizes);
    reported.zip(orders::sizes(group, seat)).is_some_and(|(reported, ordered)| reported != ordered)
}

/// The primary that the write Service leads to. A group without roles has none.
pub fn write_target<'a>(group: &'a Group) -> Result<Option<&'a MemberName>, Blocker> {
    let blocker = |code, evidence: String| Blocker::new(code, &group.view.group, evidence);
    let Some(assignment) = group.assignment() else {
        return Err(blocker(Code::AwaitingMembers, "it has not been founded".into()));
    };
    let primary = &assignment.primary.name;
    match group.serving_primary() {
        Some(primary) if services::lead_to(group, primary) => Ok(Some(primary)),
        Some(primary) => {
            Err(blocker(Code::Reconciling, format!("the write Service is being moved to {primary}")))
        }
        None if group.view.family.is_leaderless && group.standing.is_serving => Ok(None),
        None if group.view.family.is_leaderless => {
            let idle = list(group.view.wanted.difference(&group.standing.current));
            Err(blocker(Code::AwaitingMembers, format!("too few members work; these do not: {idle}")))
        }
        None => {
            let (code, title) = match assignment.office {
                Office::Founding => (Code::Initializing, "the founder"),
                Office::Held | Office::Mirroring => (Code::Electing, "the primary"),
                Office::Yielding | Office::Vacant | Office::Parting => (Code::Electing, "the last primary"),
            };
            let state = match group.view.live(primary).map(|it| &it.state) {
                None => "nothing is heard of it",
                Some(State::Primary(_)) if assignment.office == Office::Yielding => {
                    "it is handing its role over"
                }
                Some(state) => protocol::describe(state),
            };
            Err(blocker(code, format!("{title}, {primary}, serves nobody: {state}")))
        }
    }
}
