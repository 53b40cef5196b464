//! One pass over an elected group.

use super::{health::health, no_primary, primary};
use crate::{Decision, GroupState, Record, View, common::restart, elected::ElectedState};

pub fn advance(mut record: Record<ElectedState>, view: &View, decision: &mut Decision) -> Record {
    match primary::find(&record, view, |_| true, |_| false) {
        None => no_primary::advance(&mut record, view, decision),
        Some(elected) => {
            if primary::follow(&mut record, elected, view, decision).is_continue() {
                let health = health(&record.assignment, &record.assignment.state, view);
                primary::dismiss(&mut record.assignment, &health, view, |_| false);
                let for_settings = restart::advance(&mut record.assignment, &health, view);
                primary::consider_switchover(&mut record, &health, view, for_settings, decision);
            }
        }
    }
    record.map_state(GroupState::Elected)
}
