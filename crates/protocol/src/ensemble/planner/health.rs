//! How an ensemble is doing, beyond what any elected group says.

use ballast_model::{Blocker, Code, MemberName};

use super::view::EnsembleView;
use crate::{
    Assignment, GroupHealth, PendingChange, Report, View,
    elected::{self, ElectedState},
    ensemble::Ensemble,
};

pub fn health<S>(
    assignment: &Assignment<S>,
    leadership: &ElectedState,
    ensemble: &Ensemble,
    view: &View,
) -> GroupHealth {
    let pending_change = ensemble.change.as_ref().map(|_| PendingChange::MemberList);
    GroupHealth { pending_change, ..elected::planner::health(assignment, leadership, view) }
}

/// Whether the member list is as the spec asks, so that a member may be restarted.
pub fn is_at_rest(assignment: &Assignment, ensemble: &Ensemble, view: &View) -> bool {
    ensemble.change.is_none() && EnsembleView { ensemble, assignment, view }.is_complete()
}

/// Whether so many voters have reported that none of the rest can know of a later member list.
pub fn has_fresh_majority(assignment: &Assignment, ensemble: &Ensemble, view: &View) -> bool {
    let group = EnsembleView { ensemble, assignment, view };
    group.most_voters(|entry| group.report(entry).is_some() && view.is_fresh(&entry.name))
}

pub fn alarm(name: &MemberName, report: &Report) -> Option<Blocker> {
    Some(Blocker::on_pod(Code::QuotaAlarm, name, report.state.as_peer()?.ensemble()?.alarm.as_ref()?))
}
