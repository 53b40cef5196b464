//! One pass over a group's record.

use ballast_model::addon::Hook;

use crate::{
    Decision, GroupState, Record, View, addon, appointed,
    common::{force, membership, trial},
    elected, ensemble, leaderless,
    planner::{bootstrap, kind, rebuild},
};

pub fn decide(stored: Option<&Record>, view: &View) -> Decision {
    let mut decision = Decision::default();
    let outcome = match stored {
        // A group that is bootstrapping has served nobody, so it gives way to data that turns up after all.
        Some(stored) if !stored.assignment.is_bootstrapped() && rebuild::finds_data(view) => {
            rebuild::attempt(None, view, &mut decision)
        }
        Some(stored) if bootstrap::is_outranked(&stored.assignment, view) => {
            bootstrap::attempt(view, &mut decision)
        }
        Some(stored) if rebuild::is_needed(stored, view) => {
            rebuild::attempt(Some(stored), view, &mut decision)
        }
        Some(stored) => Ok(revised(stored, advance(stored.clone(), view, &mut decision))),
        None if rebuild::finds_data(view) => rebuild::attempt(None, view, &mut decision),
        None => bootstrap::attempt(view, &mut decision),
    };
    let record = outcome.map_err(|blocker| decision.blockers.push(blocker)).ok().or_else(|| stored.cloned());
    Decision { record, ..decision }
}

/// For a group that is being deleted during an import: has its primary leave the source as it found it.
pub fn cancel_import(stored: &Record) -> Decision {
    let mut record = stored.clone();
    if record.assignment.is_importing() {
        record.assignment.import = Some(appointed::ImportStage::Cancelled);
    }
    Decision { record: Some(revised(stored, record)), ..Decision::default() }
}

/// For an add-on's group that is being deleted: runs these actions, and changes nothing else.
pub fn pre_terminate(stored: &Record, hooks: &[Hook], view: &View) -> Decision {
    let (mut record, mut decision) = (kind::conform(stored.clone(), view), Decision::default());
    if let GroupState::AddOn(state) = record.assignment.state.clone() {
        record = addon::planner::pre_terminate(record.with_state(state), hooks, view, &mut decision);
    }
    Decision { record: Some(revised(stored, record)), ..decision }
}

pub(super) fn revised(stored: &Record, mut next: Record) -> Record {
    if next.assignment != stored.assignment || next.moves != stored.moves {
        next.assignment.version.revision += 1;
    }
    next
}

/// The record keeps its stored version throughout, so that planners can tell which members have stored that.
fn advance(record: Record, view: &View, decision: &mut Decision) -> Record {
    let mut record = kind::conform(record, view);
    decision.blockers.extend(force::premature(&record.assignment, view));
    record.assignment.paused = view.requests.paused;
    record.assignment.suspect_after_ms = view.suspect_after_ms;
    record.moves = view.giver.moves(&record.moves, view.owned_slots(&record.assignment));
    if view.requests.paused {
        return record;
    }
    membership::admit(&mut record.assignment, view);
    trial::advance(&mut record, view);
    match record.assignment.state.clone() {
        GroupState::Bootstrapping(state) => bootstrap::advance(record.with_state(state), view),
        GroupState::Appointed(state) => appointed::planner::advance(record.with_state(state), view, decision),
        GroupState::Standby(state) => {
            appointed::planner::standby::advance(record.with_state(state), view, decision)
        }
        GroupState::Elected(state) => elected::planner::advance(record.with_state(state), view, decision),
        GroupState::Ensemble(state) => ensemble::planner::advance(record.with_state(state), view, decision),
        GroupState::AddOn(state) => addon::planner::advance(record.with_state(state), view, decision),
        GroupState::Leaderless(state) => {
            leaderless::planner::advance(record.with_state(state), view, decision)
        }
    }
}
