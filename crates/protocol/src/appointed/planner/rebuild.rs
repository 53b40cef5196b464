//! Making a rebuilt record safe to act on, by opening an election in it.

use std::collections::BTreeSet;

use ballast_model::{Blocker, Code, MemberId};

use super::election;
use crate::{
    Assignment, Cause, Decision, Election, GroupState, Record, View,
    appointed::{AppointedPhase, AppointedState, Quorum},
    common::force::{self, InRebuild},
    list,
};

/// `record` holds the newest assignment that any volume has, under a later version.
pub fn rebuild(
    mut record: Record<AppointedState>,
    view: &View,
    decision: &mut Decision,
) -> Result<Record, Blocker> {
    let assignment = &record.assignment;
    let missing = missing(assignment, view);
    decision.refresh_reports(view);
    let election = match force::in_rebuild(assignment, view) {
        _ if missing.is_empty() => {
            Election::new(Cause::RecordRebuilt, view.now).preferring(&assignment.state.primary.name)
        }
        _ if !decision.probe.is_empty() => {
            return Err(Blocker::new(
                Code::AwaitingMembers,
                &view.group,
                "the record is being rebuilt from the volumes",
            ));
        }
        Some(InRebuild::Pending(member)) => Election::new(Cause::Forced, view.now).preferring(member),
        _ => {
            let names = list(missing.iter().map(|it| &it.name));
            let evidence = format!("the record is being rebuilt, and {names} may know of a later epoch");
            return Err(election::members_missing(assignment, view, evidence));
        }
    };
    if assignment.state.phase == AppointedPhase::Electing {
        // A promotion from the lost record may still be on its way to any member that could stand for election.
        let possible = assignment
            .member_ids()
            .filter(|it| could_stand(it, assignment, view))
            .map(|it| Quorum::alone(&it));
        let unlisted: Vec<Quorum> = possible.filter(|it| !assignment.state.outgoing.contains(it)).collect();
        record.assignment.state.outgoing.extend(unlisted);
    }
    election::open(&mut record, election, view);
    Ok(record.map_state(GroupState::Appointed))
}

/// A member that has not heard of the end of the bootstrap has stated no position. It may be a first member that was
/// replaced, whose data is about to be discarded.
fn could_stand(member: &MemberId, assignment: &Assignment<AppointedState>, view: &View) -> bool {
    view.live_member(member, assignment).is_some_and(|report| {
        report.state.holds_data() && report.assignment.as_ref().is_some_and(Assignment::is_bootstrapped)
    })
}

/// The silent members, if they could have settled an election among themselves. In the middle of an election, any
/// member may have been promoted without another hearing of it, and so may one whose promotion was forced.
fn missing(assignment: &Assignment<AppointedState>, view: &View) -> BTreeSet<MemberId> {
    let state = &assignment.state;
    let is_silent =
        |member: &MemberId| view.live_member(member, assignment).is_none() || !view.is_fresh(&member.name);
    let mut silent: BTreeSet<MemberId> = state.quorum_members().chain([&state.primary]).cloned().collect();
    // The outgoing quorums are no safeguard: the lost record may have dropped them already.
    let could_elect =
        state.quorum.members.iter().filter(|it| is_silent(it)).count() >= state.quorum.answers_needed();
    if state.phase == AppointedPhase::Electing {
        silent.extend(assignment.member_ids());
    } else if !is_silent(&state.primary) && !could_elect {
        silent.clear();
    }
    if let Some(InRebuild::MayBeSpent(name)) = force::in_rebuild(assignment, view) {
        silent.extend(assignment.member_ids().filter(|it| it.name == *name));
    }
    silent.retain(is_silent);
    silent
}
