//! Which members may leave, and what the primary and each replica are waiting for.

use ballast_model::{
    Assignment, Blocker, Code, Follower, MemberId, MemberName, Office, Primary, Report, State,
};

use super::View;
use crate::protocol::{describe, logical_slots::uncopied};

/// A member that is no longer wanted may go once it holds nothing that the others lack.
pub fn dismiss(assignment: &mut Assignment, view: &View) {
    if serving_primary(assignment, view).is_some() {
        let is_needed = |member: &MemberId| *member == assignment.primary || assignment.is_witness(member);
        let staying =
            assignment.member_ids().filter(|member| view.wanted.contains(&member.name) || is_needed(member));
        assignment.members = staying.map(|member| (member.name, member.incarnation)).collect();
    }
}

/// The recorded primary's state, if it admits clients.
pub fn serving_primary<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a Primary> {
    promoted_primary(assignment, view).filter(|primary| primary.open)
}

/// The recorded primary's state, even while it still turns clients away.
pub fn promoted_primary<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a Primary> {
    match &view.current(&assignment.primary, assignment)?.state {
        State::Primary(primary) if assignment.office == Office::Held => Some(primary),
        _ => None,
    }
}

pub fn member_blocker(
    member: &MemberId,
    report: &Report,
    assignment: &Assignment,
    view: &View,
) -> Option<Blocker> {
    match *member == assignment.primary {
        true => primary_blocker(&member.name, assignment, view),
        false => replica_blocker(member, report, assignment, view),
    }
}

fn primary_blocker(name: &MemberName, assignment: &Assignment, view: &View) -> Option<Blocker> {
    let (code, evidence) = match view.current(&assignment.primary, assignment).map(|report| &report.state) {
        Some(State::Primary(primary)) if !primary.open || assignment.witnesses.members.is_empty() => {
            (Code::AwaitingMembers, "writes wait until a replica holds its log")
        }
        Some(State::Primary(primary)) if !primary.accounts_applied => {
            (Code::EngineStarting, "setting up the accounts")
        }
        Some(State::Primary(_)) if !assignment.outgoing.is_empty() => {
            (Code::AwaitingMembers, "its witnesses are changing")
        }
        Some(State::Primary(_))
            if assignment.witnesses.is_alone(&assignment.primary) && view.wanted.len() > 1 =>
        {
            (Code::RunningAlone, "no replica is streaming, so commits wait for none")
        }
        Some(State::Primary(_)) => return None,
        Some(State::Promoting) => (Code::Electing, "it is taking over as primary"),
        Some(State::Starting) => (Code::EngineStarting, "the primary is starting, and replaying its log"),
        Some(state) => (Code::EngineStarting, describe(state)),
        None => (Code::EngineStarting, "its agent has yet to store the assignment that makes it primary"),
    };
    Some(Blocker::on_pod(code, name, evidence))
}

fn replica_blocker(
    member: &MemberId,
    report: &Report,
    assignment: &Assignment,
    view: &View,
) -> Option<Blocker> {
    let primary = &assignment.primary.name;
    let State::Primary(state) = &view.current(&assignment.primary, assignment)?.state else { return None };
    let (code, evidence) = match state.followers.get(&member.incarnation) {
        _ if report.primary_silent => {
            (Code::ReplicationBroken, format!("it hears nothing from the primary, {primary}"))
        }
        Some(_) if !assignment.is_witness(member) => {
            (Code::EngineStarting, "it is becoming a witness".to_owned())
        }
        Some(_) if matches!(report.state, State::Standby { open: false, .. }) => {
            (Code::EngineStarting, "it is about to admit readers".to_owned())
        }
        // The primary goes on listing a replica that is shutting down.
        Some(_) if !matches!(report.state, State::Standby { .. }) => {
            (Code::EngineStarting, describe(&report.state).to_owned())
        }
        Some(Follower::Current) => {
            (Code::CopyingSlots, format!("it {}", uncopied(&member.name, assignment, view)?))
        }
        Some(Follower::Lagging) => {
            (Code::ReplicaLagging, "it is more than 10 s behind in applying the log".to_owned())
        }
        None => (Code::EngineStarting, format!("it is catching up with the primary, {primary}")),
    };
    Some(Blocker::on_pod(code, &member.name, evidence))
}
