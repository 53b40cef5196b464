//! Rebuilding a record that is missing or out of date, from the assignments on the volumes.

use std::collections::BTreeSet;

use ballast_model::{Assignment, Blocker, Cause, Code, Election, Format, MemberId, Office, Quorum, Record};

use super::{Decision, View, election, list};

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

pub fn attempt(stored: Option<&Record>, view: &View, decision: &mut Decision) -> Option<Record> {
    let recorded = stored.map(|stored| &stored.assignment);
    let of_lineage =
        found(view).filter(|held| recorded.is_none_or(|recorded| recorded.lineage == held.lineage));
    let candidates: Vec<&Assignment> = of_lineage.chain(recorded).collect();
    let newest = *candidates.iter().max_by_key(|held| held.stamp)?;
    if candidates.iter().any(|held| held.lineage != newest.lineage) {
        let origins = view.heard.iter().filter_map(|(name, heard)| {
            Some(format!("{name} ({})", heard.report.assignment.as_ref()?.lineage))
        });
        let evidence = format!("the volumes hold data of different clusters: {}", list(origins));
        decision.blockers.push(Blocker::new(Code::ForeignData, &view.group, evidence));
        return None;
    }
    let forced = view.requests.force_promotion.as_ref().filter(|takeover| takeover.epoch == newest.epoch());
    let missing = unheard(newest, view);
    decision.ask_to_vouch(view);
    if !missing.is_empty() && !decision.probe.is_empty() {
        decision.blockers.push(Blocker::new(
            Code::AwaitingMembers,
            &view.group,
            "the record is being rebuilt from the volumes",
        ));
        return None;
    }
    if !missing.is_empty() && forced.is_none() {
        let evidence = format!(
            "the record is being rebuilt, and {} may know of a later epoch",
            list(missing.iter().map(|it| &it.name))
        );
        decision.blockers.push(election::witness_missing(newest, view, evidence));
        return None;
    }
    let mut record = Record {
        format: Format,
        assignment: newest.clone(),
        election: None,
        refusal: None,
        engine_term: None,
        successions: stored.map(|stored| stored.successions.clone()).unwrap_or_default(),
    };
    record.assignment.stamp.term.made = view.now.as_second().max(newest.term().made + 1);
    if newest.office == Office::Vacant {
        // An appointment from the lost record may still be on its way to any of them.
        let unlisted = newest
            .member_ids()
            .filter(|member| view.live_member(member, newest).is_some_and(|it| it.state.holds_data()))
            .map(|member| Quorum::alone(&member))
            .filter(|it| !newest.outgoing.contains(it));
        record.assignment.outgoing.extend(unlisted);
    }
    let (cause, favourite) = match forced {
        Some(takeover) if !missing.is_empty() => (Cause::Forced, takeover.member.clone()),
        _ => (Cause::RecordRebuilt, newest.primary.name.clone()),
    };
    election::open(&mut record, Election { cause, since: view.now, favourite: Some(favourite) });
    Some(record)
}

fn found(view: &View) -> impl Iterator<Item = &Assignment> {
    view.heard
        .values()
        .filter_map(|heard| heard.report.assignment.as_ref())
        .filter(|held| held.is_bootstrapped())
}

/// The silent members, if they could have settled an election among themselves. In the middle of
/// one, any member may have been appointed without another hearing of it.
fn unheard(newest: &Assignment, view: &View) -> BTreeSet<MemberId> {
    let is_silent =
        |member: &MemberId| view.live_member(member, newest).is_none() || !view.is_vouched(&member.name);
    let mut silent: BTreeSet<MemberId> = newest.quorums().flat_map(|quorum| quorum.members.clone()).collect();
    silent.insert(newest.primary.clone());
    // The outgoing quorums are no safeguard: the lost record may have dropped them already.
    let could_elect = newest.witnesses.members.iter().filter(|it| is_silent(it)).count()
        >= newest.witnesses.answers_needed();
    if newest.office == Office::Vacant {
        silent.extend(newest.member_ids());
    } else if !is_silent(&newest.primary) && !could_elect {
        silent.clear();
    }
    silent.retain(is_silent);
    silent
}
