//! Rebuilding a record that is missing or out of date, from the assignments on the volumes.

use std::collections::BTreeSet;

use ballast_model::{Assignment, Blocker, Cause, Code, Election, MemberId, Office, Quorum, Record};

use super::{Decision, View, election, list};

/// `record` is `newest` under a later stamp.
pub fn attempt(
    mut record: Record,
    newest: &Assignment,
    view: &View,
    decision: &mut Decision,
) -> Result<Record, Blocker> {
    let forced = view.requests.force_promotion.as_ref().filter(|takeover| takeover.epoch == newest.epoch());
    let missing = unheard(newest, view);
    decision.ask_to_vouch(view);
    if !missing.is_empty() && !decision.probe.is_empty() {
        let evidence = "the record is being rebuilt from the volumes";
        return Err(Blocker::new(Code::AwaitingMembers, &view.group, evidence));
    }
    if !missing.is_empty() && forced.is_none() {
        let evidence = format!(
            "the record is being rebuilt, and {} may know of a later epoch",
            list(missing.iter().map(|it| &it.name))
        );
        return Err(election::witness_missing(newest, view, evidence));
    }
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
    Ok(record)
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
