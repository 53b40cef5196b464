//! One pass over an add-on's group.

use std::time::Duration;

use ballast_model::{Blocker, Code, MemberName, addon::Hook};

use super::{actions, copies, health::has_failed};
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
    let is_stalled = is_stalled(&record, view);
    decision.blockers.extend(copies::check(&mut record.assignment, is_stalled, view).err());
    let AddOnState { leadership, actions } = record.assignment.state.clone();
    let mut record = match leadership {
        Leadership::Elected(state) => {
            let mut record = record.with_state(state);
            follow_engine(&mut record, &actions, view, decision);
            record.map_state(|state| AddOnState { leadership: Leadership::Elected(state), actions })
        }
        Leadership::Leaderless(_) => {
            let keeps = keeps(&record.assignment, &actions, view);
            leaderless::planner::maintain(&mut record.assignment, view, keeps, decision);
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

fn is_overdue(election: &Election, view: &View) -> bool {
    view.since(election.since) > ELECTION_PATIENCE
}

fn is_stalled(record: &Record<AddOnState>, view: &View) -> bool {
    let pending = record.assignment.state.actions.pending.as_ref();
    record.election.as_ref().is_some_and(|it| is_overdue(it, view))
        || pending.is_some_and(|it| has_failed(it, &record.assignment, view))
}

/// Says which members must not be dismissed yet.
fn keeps<'a, S>(
    assignment: &Assignment<S>,
    actions: &'a ActionState,
    view: &View,
) -> impl Fn(&MemberName) -> bool + use<'a, S> {
    let may_dismiss = copies::may_dismiss(assignment, actions, view);
    move |name| !may_dismiss || actions.counts_on(name)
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
                let keeps = keeps(&record.assignment, actions, view);
                primary::dismiss(&mut record.assignment, &health, view, keeps);
                // The primary itself may just have been dismissed.
                let mut health = elected::planner::health(&record.assignment, &record.assignment.state, view);
                let for_settings = restart::advance(&mut record.assignment, &health, view);
                // A member's report can predate its leave, and nobody can hand over to one that has left.
                health.current.retain(|name| actions.is_settled(name));
                primary::consider_switchover(record, &health, view, for_settings, decision);
            }
        }
        // The blocker of postProvision says more.
        None if !actions.is_provisioned => {}
        // An add-on's engine cannot be told whom to elect, so there is nothing to do but wait.
        None => {
            let election = record.election.get_or_insert(Election::new(Cause::EngineElected, view.now));
            let last = &record.assignment.state.primary.name;
            let evidence = format!("no member's roleProbe says that it is primary; the last was {last}");
            let code = if is_overdue(election, view) { Code::ElectionStalled } else { Code::Electing };
            decision.blockers.push(Blocker::new(code, &view.group, evidence));
        }
    }
}
