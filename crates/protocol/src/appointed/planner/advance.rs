//! One pass over an appointed group.

use ballast_model::MemberId;

use super::{
    election, failure,
    health::{health, serving_primary},
    import, quorum, switchover, upgrade,
};
use crate::{
    Assignment, Cause, Decision, Election, GroupState, MemberState, Record, View,
    appointed::{AppointedPhase, AppointedState},
    common::{self, force, restart},
};

/// Ends the epoch of a group that has served nobody, with no switchover.
pub fn skip_epoch(mut record: Record<AppointedState>, cause: Cause, view: &View) -> Record {
    election::open(&mut record, Election::new(cause, view.now), view);
    record.map_state(GroupState::Appointed)
}

pub fn advance(mut record: Record<AppointedState>, view: &View, decision: &mut Decision) -> Record {
    release_leases(&mut record.assignment, view);
    quorum::keep_unlogged_writes(&mut record.assignment.state, view);
    match record.assignment.state.phase {
        AppointedPhase::Serving => match failure::judge(&record, view, decision) {
            Some(election) => election::open(&mut record, election, view),
            None => serve(&mut record, view, decision),
        },
        AppointedPhase::SwitchingOver if record.assignment.is_upgrading() => {
            upgrade::advance(&mut record, view, decision)
        }
        AppointedPhase::SwitchingOver => switchover::complete(&mut record, view, decision),
        AppointedPhase::Electing => election::advance(&mut record, view, decision),
    }
    record.map_state(GroupState::Appointed)
}

fn serve(record: &mut Record<AppointedState>, view: &View, decision: &mut Decision) {
    quorum::adjust(&mut record.assignment, view);
    dismiss(&mut record.assignment, view);
    let health = health(&record.assignment, &record.assignment.state, view);
    let for_settings = restart::advance(&mut record.assignment, &health, view);
    // Only an election ends the epoch of a forced promotion that was not needed, and a switchover is the one that loses nothing.
    let needless = force::notice(&record.assignment, view).filter(|_| health.is_serving);
    let own_cause = for_settings.or(needless.as_ref().map(|_| Cause::NeedlessForce));
    decision.blockers.extend(needless);
    import::advance(record, view, decision);
    let upgrade = upgrade::due(record, &health, view, decision);
    match (common::switchover::plan(&record.assignment, &health, view, own_cause, decision), upgrade) {
        (Some((cause, candidate)), _) => {
            if switchover::pause_poolers(record, cause, view, decision) {
                switchover::begin(record, cause, &candidate, view);
            }
        }
        (None, Some(upgrade)) => {
            if switchover::pause_poolers(record, Cause::MajorUpgrade, view, decision) {
                upgrade::begin(record, upgrade, view);
            }
        }
        (None, None) => drop(record.pooler_pause.take_if(|_| health.is_serving)),
    }
}

/// A member that is no longer wanted may go once it holds nothing that the others lack.
fn dismiss(assignment: &mut Assignment<AppointedState>, view: &View) {
    let state = &assignment.state;
    if serving_primary(assignment, state, view).is_some() {
        let stays = |member: &MemberId| {
            view.wanted.contains(&member.name) || *member == state.primary || state.is_in_quorum(member)
        };
        assignment.members =
            assignment.member_ids().filter(stays).map(|it| (it.name, it.incarnation)).collect();
    }
}

/// A deposed primary's lease ends when it reports that it has stopped, or once a successor has waited the lease out.
fn release_leases(assignment: &mut Assignment<AppointedState>, view: &View) {
    let state_of = |member| view.current(member, assignment).map(|report| &report.state);
    let is_waited_out = matches!(state_of(&assignment.state.primary), Some(MemberState::Primary(_)));
    let has_stopped = |member| {
        matches!(
            state_of(member),
            Some(
                MemberState::Fenced(_)
                    | MemberState::Stopped
                    | MemberState::Diverged
                    | MemberState::Standby { .. }
            )
        )
    };
    let holders =
        assignment.state.leaseholders.iter().filter(|holder| !is_waited_out && !has_stopped(holder));
    assignment.state.leaseholders = holders.cloned().collect();
}
