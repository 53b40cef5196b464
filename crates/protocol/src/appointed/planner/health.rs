//! How the primary and each replica are doing, by the primary's report.

use ballast_model::{Blocker, Code, MemberId};

use crate::{
    Assignment, GroupHealth, MemberState, PendingChange, Report, View,
    appointed::{AppointedPhase, AppointedState, PrimaryStatus, ReplicaStatus},
    common::logical_slots::uncopied,
    describe,
};

/// The recorded primary's status, even while it still turns clients away.
fn promoted_primary<'a, S>(
    assignment: &Assignment<S>,
    state: &AppointedState,
    view: &'a View,
) -> Option<&'a PrimaryStatus> {
    match &view.current(&state.primary, assignment)?.state {
        MemberState::Primary(primary) if state.phase == AppointedPhase::Serving => Some(primary),
        _ => None,
    }
}

/// The recorded primary's status, if it admits clients or only an import keeps it from that.
pub fn serving_primary<'a, S>(
    assignment: &Assignment<S>,
    state: &AppointedState,
    view: &'a View,
) -> Option<&'a PrimaryStatus> {
    promoted_primary(assignment, state, view).filter(|primary| primary.open || assignment.is_importing())
}

pub fn health<S>(assignment: &Assignment<S>, state: &AppointedState, view: &View) -> GroupHealth {
    let serving = serving_primary(assignment, state, view);
    let replicas = |status: ReplicaStatus| {
        assignment.member_ids().filter(move |it| {
            serving.is_some_and(|primary| primary.followers.get(&it.incarnation) == Some(&status))
        })
    };
    let has_joined = |member: &MemberId| {
        view.current(member, assignment)
            .is_some_and(|it| matches!(it.state, MemberState::Standby { open, streaming: true } if open || assignment.is_importing()))
            && state.quorum.members.iter().any(|it| it.name == member.name)
    };
    GroupHealth {
        promoted: promoted_primary(assignment, state, view).map(|_| state.primary.name.clone()),
        primary: serving.map(|_| state.primary.name.clone()),
        is_serving: serving.is_some(),
        current: replicas(ReplicaStatus::Current).map(|it| it.name).collect(),
        joining: replicas(ReplicaStatus::Current).filter(|it| !has_joined(it)).map(|it| it.name).collect(),
        lagging: replicas(ReplicaStatus::Lagging).map(|it| it.name).collect(),
        pending_change: (!state.outgoing.is_empty()).then_some(PendingChange::Quorum),
    }
}

pub fn member_blocker(
    member: &MemberId,
    report: &Report,
    assignment: &Assignment,
    state: &AppointedState,
    view: &View,
) -> Option<Blocker> {
    let of_primary = view.current(&state.primary, assignment).map(|report| &report.state);
    let (code, evidence) = match of_primary {
        // The election's blocker covers the whole group.
        _ if state.phase != AppointedPhase::Serving => return None,
        _ if *member == state.primary => primary_blocker(of_primary, assignment, state, view)
            .map(|(code, words)| (code, words.to_owned()))?,
        Some(MemberState::Primary(primary)) => {
            replica_blocker(member, report, primary, assignment, state, view)?
        }
        _ => return None,
    };
    Some(Blocker::on_pod(code, &member.name, evidence))
}

fn primary_blocker<'a>(
    reported: Option<&'a MemberState>,
    assignment: &Assignment,
    state: &AppointedState,
    view: &View,
) -> Option<(Code, &'a str)> {
    let is_to_open = !assignment.is_importing() && assignment.closed_for().is_none();
    Some(match reported {
        Some(MemberState::Primary(primary))
            if (!primary.open && is_to_open) || state.quorum.members.is_empty() =>
        {
            (Code::AwaitingMembers, "writes wait until a replica holds its log")
        }
        Some(MemberState::Primary(primary)) if !primary.accounts_applied => {
            (Code::EngineStarting, "setting up the accounts")
        }
        Some(MemberState::Primary(_)) if !state.outgoing.is_empty() => {
            (Code::AwaitingMembers, "its synchronous replicas are changing")
        }
        Some(MemberState::Primary(_)) if state.quorum.is_alone(&state.primary) && view.wanted.len() > 1 => {
            (Code::RunningAlone, "no replica is streaming, so commits wait for none")
        }
        Some(MemberState::Primary(_)) => return None,
        Some(MemberState::Promoting) => (Code::Electing, "it is taking over as primary"),
        Some(MemberState::Starting) => {
            (Code::EngineStarting, "the primary is starting, and replaying its log")
        }
        Some(other) => (Code::EngineStarting, describe(other)),
        None => (Code::EngineStarting, "its agent has yet to store the assignment that makes it primary"),
    })
}

fn replica_blocker(
    member: &MemberId,
    report: &Report,
    status: &PrimaryStatus,
    assignment: &Assignment,
    state: &AppointedState,
    view: &View,
) -> Option<(Code, String)> {
    let primary = &state.primary.name;
    Some(match status.followers.get(&member.incarnation) {
        _ if report.primary_silent => {
            (Code::ReplicationBroken, format!("it hears nothing from the primary, {primary}"))
        }
        None => (Code::EngineStarting, format!("it is catching up with the primary, {primary}")),
        Some(_) if !state.is_in_quorum(member) => {
            (Code::EngineStarting, "it is joining the quorum".to_owned())
        }
        Some(_)
            if matches!(report.state, MemberState::Standby { open: false, .. })
                && !assignment.is_importing() =>
        {
            (Code::EngineStarting, "it is about to admit readers".to_owned())
        }
        // The primary goes on listing a replica that is shutting down.
        Some(_) if !matches!(report.state, MemberState::Standby { .. }) => {
            (Code::EngineStarting, describe(&report.state).to_owned())
        }
        Some(ReplicaStatus::Current) => {
            (Code::CopyingSlots, format!("it {}", uncopied(&member.name, primary, view)?))
        }
        Some(ReplicaStatus::Lagging) => {
            (Code::ReplicaLagging, "it is more than 10 s behind in applying the log".to_owned())
        }
    })
}
