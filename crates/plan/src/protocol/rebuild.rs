//! Finding that a record is missing or out of date, and the newest assignment on the volumes.

use ballast_model::{Assignment, Blocker, Code, Decider, Format, Office, Record};

use super::{Decision, View, list};
use crate::{appointed, elected};

pub fn finds_data(view: &View) -> bool {
    found(view).next().is_some()
}

/// If the stored record only looks old because a cache is, the write of the rebuilt one fails.
pub fn is_needed(stored: &Record, view: &View) -> bool {
    let recorded = &stored.assignment;
    let is_requested = view
        .requests
        .rebuild_record
        .is_some_and(|time| time <= view.now && recorded.term().made < time.as_second());
    (is_requested && recorded.is_bootstrapped())
        || found(view).any(|held| held.lineage == recorded.lineage && held.stamp > recorded.stamp)
}

pub fn attempt(stored: Option<&Record>, view: &View, decision: &mut Decision) -> Result<Record, Blocker> {
    let recorded = stored.map(|stored| &stored.assignment);
    let of_lineage =
        found(view).filter(|held| recorded.is_none_or(|recorded| recorded.lineage == held.lineage));
    let candidates: Vec<&Assignment> = of_lineage.chain(recorded).collect();
    let newest = *candidates.iter().max_by_key(|held| held.stamp).ok_or_else(|| {
        Blocker::new(Code::AwaitingMembers, &view.group, "no volume has a record to be rebuilt from")
    })?;
    if candidates.iter().any(|held| held.lineage != newest.lineage) {
        let origins = view.heard.iter().filter_map(|(name, heard)| {
            Some(format!("{name} ({})", heard.report.assignment.as_ref()?.lineage))
        });
        let evidence = format!("the volumes hold data of different clusters: {}", list(origins));
        return Err(Blocker::new(Code::ForeignData, &view.group, evidence));
    }
    let mut record = Record {
        format: Format,
        assignment: newest.clone(),
        election: None,
        refusal: None,
        engine_term: None,
        hush: None,
        damaged: Default::default(),
        deposed: stored.map(|stored| stored.deposed.clone()).unwrap_or_default(),
        successions: stored.map(|stored| stored.successions.clone()).unwrap_or_default(),
    };
    record.assignment.stamp.term.made = view.now.as_second().max(newest.term().made + 1);
    match newest.decider {
        // No member has written anything, so any record will do.
        Decider::Ballast if matches!(newest.office, Office::Mirroring | Office::Parting) => Ok(record),
        Decider::Ballast => appointed::rebuild(record, newest, view, decision),
        Decider::Engine => elected::rebuild(record, view, decision),
    }
}

fn found(view: &View) -> impl Iterator<Item = &Assignment> {
    view.heard
        .values()
        .filter_map(|heard| heard.report.assignment.as_ref())
        .filter(|held| held.is_bootstrapped())
}
