//! One pass over an add-on's group.

use std::time::Duration;

use ballast_model::{Blocker, Code, MemberName, addon::Hook};

use super::actions;
use crate::{
    Assignment, Cause, Decision, Election, GroupState, Record, Restart, View,
    addon::{ActionState, AddOnState, Leadership},
    common::restart,
    elected::{self, ElectedState, planner::primary},
    leaderless,
};

/// An engine that has had no primary for this long is reported as stalled.
const ELECTION_PATIENCE: Duration = Duration::from_secs(30);

pub fn advance(mut record: Record<AddOnState>, view: &View, decision: &mut Decision) -> Record {
    restart_broken(&mut record.assignment, view);
    let AddOnState { leadership, actions } = record.assignment.state.clone();
    let mut record = match leadership {
        Leadership::Elected(state) => {
            let mut record = record.with_state(state);
            follow_engine(&mut record, &actions, view, decision);
            record.map_state(|state| AddOnState { leadership: Leadership::Elected(state), actions })
        }
        Leadership::Leaderless(_) => {
            leaderless::planner::maintain(
                &mut record.assignment,
                view,
                |name| actions.has_joined(name),
                decision,
            );
            record
        }
    };
    *record.assignment.state.actions = actions::advance(&record.assignment, view, None, decision);
    record.map_state(GroupState::AddOn)
}

pub fn pre_terminate(
    mut record: Record<AddOnState>,
    hooks: &[Hook],
    view: &View,
    decision: &mut Decision,
) -> Record {
    *record.assignment.state.actions = actions::advance(&record.assignment, view, Some(hooks), decision);
    record.map_state(GroupState::AddOn)
}

/// An add-on's server can run and yet not work. It then need not wait for its turn: its new files may be what mends it.
fn restart_broken(assignment: &mut Assignment<AddOnState>, view: &View) {
    if !view.settings.may_restart() {
        return;
    }
    restart::clear_finished(assignment, view);
    let order = |name: &MemberName| {
        let report = view.live(name).filter(|it| it.state.as_peer().is_some_and(|peer| !peer.is_working))?;
        restart::outstanding(name, assignment, view)
            .map(|_| Restart { member: name.clone(), run: report.run })
    };
    assignment.settings.restart =
        assignment.settings.restart.clone().or_else(|| view.wanted.iter().find_map(order));
}

fn follow_engine(
    record: &mut Record<ElectedState>,
    actions: &ActionState,
    view: &View,
    decision: &mut Decision,
) {
    // An add-on reports no terms, so of two primaries the one whose probes pass is believed.
    match primary::find(record, view, |_| true, |peer| peer.is_working) {
        Some(elected) => {
            if primary::follow(record, elected, view, decision).is_continue() {
                let health = elected::planner::health(&record.assignment, &record.assignment.state, view);
                primary::dismiss(&mut record.assignment, &health, view, |name| actions.has_joined(name));
                // The primary itself may just have been dismissed.
                let health = elected::planner::health(&record.assignment, &record.assignment.state, view);
                let for_settings = restart::advance(&mut record.assignment, &health, view);
                primary::consider_switchover(record, &health, view, for_settings, decision);
            }
        }
        // The blocker of postProvision says more.
        None if !actions.is_provisioned => {}
        // An add-on's engine cannot be told whom to elect, so there is nothing to do but wait.
        None => {
            let since = record.election.get_or_insert(Election::new(Cause::EngineElected, view.now)).since;
            let last = &record.assignment.state.primary.name;
            let evidence = format!("no member's roleProbe says that it is primary; the last was {last}");
            let code =
                if view.since(since) > ELECTION_PATIENCE { Code::ElectionStalled } else { Code::Electing };
            decision.blockers.push(Blocker::new(code, &view.group, evidence));
        }
    }
}
