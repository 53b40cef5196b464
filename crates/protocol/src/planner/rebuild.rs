//! Finding that a record is missing or out of date, and rebuilding it from the newest assignment on the volumes.

use ballast_model::{Blocker, Code};

use crate::{
    Assignment, Decision, GroupState, Record, View, addon, appointed, common::volumes::await_volumes,
    elected, ensemble, list, planner::kind,
};

pub fn finds_data(view: &View) -> bool {
    on_volumes(view).next().is_some()
}

/// The stored record may only look old because a cache is. The write of the rebuilt one then fails.
pub fn is_needed(stored: &Record, view: &View) -> bool {
    let recorded = &stored.assignment;
    let is_requested = view
        .requests
        .rebuild_record
        .is_some_and(|time| time <= view.now && recorded.record_epoch().created < time.as_second());
    (is_requested && recorded.is_bootstrapped())
        || on_volumes(view).any(|held| held.lineage == recorded.lineage && held.version > recorded.version)
}

pub fn attempt(stored: Option<&Record>, view: &View, decision: &mut Decision) -> Result<Record, Blocker> {
    let newest = newest(stored.map(|stored| &stored.assignment), view)?;
    let record = Record {
        deposed: stored.map(|stored| stored.deposed.clone()).unwrap_or_default(),
        primary_changes: stored.map(|stored| stored.primary_changes.clone()).unwrap_or_default(),
        upgrade_failure: stored.and_then(|stored| stored.upgrade_failure.clone()),
        // A primary with a half-sent batch says nothing of its slots until it has that move again.
        moves: view.giver.planned.clone(),
        ..Record::new(newest.clone())
    };
    let mut record = kind::conform(record, view);
    record.assignment.version.record_epoch.created =
        view.now.as_second().max(newest.record_epoch().created + 1);
    match record.assignment.state.clone() {
        // No member has accepted a write, so any record will do.
        GroupState::Bootstrapping(_) => Ok(record),
        // A member that is silent may have been promoted since, and have writes of its own.
        GroupState::Standby(_) => await_volumes(&record.assignment, stored, view, decision).map(|()| record),
        GroupState::Appointed(state) => appointed::planner::rebuild(record.with_state(state), view, decision),
        GroupState::Ensemble(state) => {
            let has_heard_enough =
                ensemble::planner::has_fresh_majority(&record.assignment, &state.ensemble, view);
            elected::planner::rebuild(record, stored, has_heard_enough, view, decision)
        }
        GroupState::AddOn(state) => addon::planner::rebuild(record.with_state(state), stored, view, decision),
        GroupState::Elected(_) | GroupState::Leaderless(_) => {
            elected::planner::rebuild(record, stored, true, view, decision)
        }
    }
}

fn newest<'a>(recorded: Option<&'a Assignment>, view: &'a View) -> Result<&'a Assignment, Blocker> {
    let of_lineage =
        on_volumes(view).filter(|held| recorded.is_none_or(|recorded| recorded.lineage == held.lineage));
    let all: Vec<&Assignment> = of_lineage.chain(recorded).collect();
    let nothing =
        || Blocker::new(Code::AwaitingMembers, &view.group, "no volume has a record to be rebuilt from");
    let newest = *all.iter().max_by_key(|held| held.version).ok_or_else(nothing)?;
    if all.iter().any(|held| held.lineage != newest.lineage) {
        let lineages = view.reports.iter().filter_map(|(name, last)| {
            Some(format!("{name} ({})", last.report.assignment.as_ref()?.lineage))
        });
        let evidence = format!("the volumes hold data of different clusters: {}", list(lineages));
        return Err(Blocker::new(Code::ForeignData, &view.group, evidence));
    }
    Ok(newest)
}

fn on_volumes(view: &View) -> impl Iterator<Item = &Assignment> {
    view.reports
        .values()
        .filter_map(|last| last.report.assignment.as_ref())
        .filter(|held| held.is_bootstrapped())
}
