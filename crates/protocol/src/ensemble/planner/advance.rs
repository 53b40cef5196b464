//! One pass over an ensemble.

use ballast_model::MemberId;

use super::{changes, health::health, member_list, no_leader, view::EnsembleView};
use crate::{
    Assignment, Cause, Decision, GroupState, Record, View,
    common::restart,
    elected::{ElectedState, planner::primary},
    ensemble::{Change, Ensemble, EnsembleState, Holder, JoinMode, JoinToken, MemberEntry},
};

pub fn advance(record: Record<EnsembleState>, view: &View, decision: &mut Decision) -> Record {
    let EnsembleState { leadership, ensemble } = record.assignment.state.clone();
    let mut record = record.with_state(leadership);
    let mut ensemble =
        next_entries(&EnsembleView { ensemble: &ensemble, assignment: &record.assignment, view }, decision);

    let group = EnsembleView { ensemble: &ensemble, assignment: &record.assignment, view };
    let may_lead = |member: &MemberId| {
        ensemble.entry_of(&member.incarnation).is_some_and(|(entry, _)| group.server(entry).is_some())
    };
    match primary::find(&record, view, may_lead, |_| false) {
        None => no_leader::advance(&mut record, &mut ensemble, view, decision),
        Some(leader) => {
            if primary::follow(&mut record, leader, view, decision).is_continue() {
                serve(&mut record, &ensemble, view, decision);
            }
        }
    }
    record.map_state(|leadership| GroupState::Ensemble(EnsembleState { leadership, ensemble }))
}

fn serve(record: &mut Record<ElectedState>, ensemble: &Ensemble, view: &View, decision: &mut Decision) {
    let health = health(&record.assignment, &record.assignment.state, ensemble, view);
    primary::dismiss(&mut record.assignment, &health, view, |name| {
        ensemble.has(name) || health.is_primary(name)
    });
    let for_settings = restart::advance(&mut record.assignment, &health, view);
    let group = EnsembleView { ensemble, assignment: &record.assignment, view };
    let own_cause = for_settings.or(changes::is_leader_due(&group).then_some(Cause::Tidying));
    primary::consider_switchover(record, &health, view, own_cause, decision);
}

fn next_entries(stored: &EnsembleView, decision: &mut Decision) -> Ensemble {
    let (assignment, list) = (stored.assignment, member_list::current(stored));
    let entries = list.map_or(stored.ensemble.entries.clone(), |list| {
        member_list::reconcile(&stored.ensemble.entries, list)
    });
    let is_unchanged = entries == stored.ensemble.entries;
    // While a change is ordered, the leader may make it just after reading the list.
    let is_list_final = list.is_some() && stored.ensemble.change.is_none();
    let in_doubt = stored.ensemble.in_doubt.clone().filter(|_| !is_list_final && is_unchanged);
    let reconciled = Ensemble { entries, in_doubt, ..stored.ensemble.clone() };
    let due = changes::due(&EnsembleView { ensemble: &reconciled, ..*stored }, decision);

    // Most voters must have stored all earlier changes, so that a record rebuilt from them misses none.
    let has_stored = |entry: &MemberEntry| {
        stored
            .report(entry)
            .and_then(|it| it.assignment.as_ref())
            .is_some_and(|it| it.version == assignment.version)
    };
    let may_begin = is_list_final && is_unchanged && stored.most_voters(has_stored);
    // A change that is no longer due is withdrawn at once. The engine may still make it, which the next list shows.
    let change = due.filter(|due| may_begin || reconciled.change.as_ref() == Some(due));
    with_change(reconciled, change, assignment)
}

fn with_change(
    mut ensemble: Ensemble,
    change: Option<Change>,
    assignment: &Assignment<ElectedState>,
) -> Ensemble {
    match &change {
        // With a fixed list, a change is made by ordering it, so it is never in doubt.
        _ if !ensemble.fixed.is_empty() => {}
        Some(Change::Promote(id)) => ensemble.in_doubt = Some(id.clone()),
        Some(Change::Remove(id)) if ensemble.voters().any(|it| it.id.as_ref() == Some(id)) => {
            ensemble.in_doubt = Some(id.clone())
        }
        _ => {}
    }
    ensemble
        .entries
        .retain(|it| it.id.is_some() || it.votes || change == Some(Change::AddLearner(it.name.clone())));
    if let Some(Change::AddLearner(name)) = &change
        && let Some(incarnation) = assignment.members.get(name).filter(|_| !ensemble.has(name))
    {
        ensemble.entries_added += 1;
        let (incarnation, join_token) = (incarnation.clone(), JoinToken(assignment.version));
        let holder =
            Holder { incarnation, join_token, mode: JoinMode::Joins, number: ensemble.entries_added };
        ensemble.entries.push(MemberEntry {
            name: name.clone(),
            id: None,
            votes: false,
            holder: Some(holder),
        });
    }
    Ensemble { change, ..ensemble }
}
