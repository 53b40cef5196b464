//! While no member says that it is primary. The engine gets its turn first; a member is nominated only
//! when the former primary is known not to serve.

use ballast_model::{
    Assignment, Blocker, Cause, Code, Election, Heir, MemberId, Office, Record, Report, State,
};

use super::{peers, settle};
use crate::{
    appointed,
    protocol::{Decision, View, list},
};

/// In times to suspicion: enough for an engine to suspect, vote, and vote again after a tie.
const ENGINES_TURN: u32 = 5;

pub fn attend(record: &mut Record, view: &View, decision: &mut Decision) {
    let assignment = &record.assignment;
    let is_heard = |member: &MemberId| view.live_member(member, assignment).is_some();
    // Only the operator has lost the primary, or has yet to find the group.
    let is_followed = peers(assignment, view).any(|(_, peer)| peer.is_working);
    let is_unknown = !is_heard(&assignment.primary) && assignment.is_member(&assignment.primary);
    if is_unknown && (is_followed || !assignment.member_ids().any(|member| is_heard(&member))) {
        return;
    }
    if assignment.heir.as_ref().is_some_and(|heir| !is_heard(&heir.member)) {
        settle(record);
    }
    let since = record
        .election
        .get_or_insert(Election { cause: Cause::EngineElected, since: view.now, favourite: None })
        .since;
    let left = (view.suspect_after() * ENGINES_TURN).saturating_sub(view.since(since));
    if !left.is_zero() {
        decision.recheck_within(left);
    }
    let nomination = forced(&record.assignment, view).or_else(|| {
        (record.assignment.office != Office::Vacant).then(|| nominee(record, view, left.is_zero()))?
    });
    if let Some((member, cause)) = nomination {
        record.election = Some(Election { cause, since, favourite: Some(member.name.clone()) });
        record.assignment.office = Office::Vacant;
        record.assignment.heir = Some(Heir { member, forced: true });
    }
    decision.blockers.extend(blocker(&record.assignment, view, left.is_zero()));
}

fn forced(assignment: &Assignment, view: &View) -> Option<(MemberId, Cause)> {
    let request = view.requests.force_promotion.as_ref().filter(|it| it.epoch == assignment.epoch())?;
    let member = assignment
        .member_ids()
        .find(|it| it.name == request.member && view.live_member(it, assignment).is_some());
    Some((member?, Cause::Forced))
}

fn holders<'a>(assignment: &'a Assignment, view: &'a View) -> impl Iterator<Item = (MemberId, &'a Report)> {
    let reports = assignment
        .member_ids()
        .filter_map(|member| Some((member.clone(), view.live_member(&member, assignment)?)));
    reports.filter(|(_, report)| report.state.holds_data())
}

fn nominee(record: &Record, view: &View, is_overdue: bool) -> Option<(MemberId, Cause)> {
    let assignment = &record.assignment;
    // One that is silent may have been elected unseen.
    if assignment.member_ids().any(|member| view.live_member(&member, assignment).is_none()) && !is_overdue {
        return None;
    }
    // The engine elected it while no operator listened, and it has stopped since.
    let reigns = holders(assignment, view).filter_map(|(member, report)| Some((report.reign?.term, member)));
    let latest = reigns
        .max()
        .filter(|(term, member)| *member != assignment.primary && Some(*term) > record.engine_term);
    let former = latest.as_ref().map_or(&assignment.primary, |(_, member)| member);
    let is_lost = !assignment.is_member(former);
    if !is_lost {
        let report = view
            .live_member(former, assignment)
            .filter(|it| matches!(it.state, State::Stopped | State::Waiting(_)))?;
        if report.reign.is_some_and(|reign| reign.is_whole) {
            return latest.map(|(_, member)| (member, Cause::EngineElected));
        }
    }
    let cause = if is_lost { Cause::VolumeLost } else { Cause::ServerDown };
    let electable = peers(assignment, view).filter(|(_, peer)| peer.is_electable);
    if let Some((member, _)) = electable.min_by_key(|(member, _)| view.is_leaving(&member.name)) {
        return is_overdue.then_some((member, cause));
    }
    let heir =
        holders(assignment, view).min_by_key(|(member, _)| (member != former, view.is_leaving(&member.name)));
    Some((heir?.0, cause))
}

fn blocker(assignment: &Assignment, view: &View, is_overdue: bool) -> Option<Blocker> {
    let primary = &assignment.primary;
    let report = view.live_member(primary, assignment);
    let is_all_heard = assignment.member_ids().all(|member| view.live_member(&member, assignment).is_some());
    let (code, evidence) = match &assignment.heir {
        Some(heir) => (Code::Electing, format!("{} is taking over from {}", heir.member.name, primary.name)),
        None if is_all_heard && holders(assignment, view).next().is_none() => {
            let evidence = format!("no member has any data; the last primary was {}", primary.name);
            let blocker = Blocker::new(Code::DataLost, &view.group, evidence);
            let remedy = format!(
                "{} To go on with this group empty, annotate the cluster with {}={}@{}.",
                blocker.remedy,
                ballast_api::labels::FORCE_PROMOTION,
                primary.name,
                assignment.epoch()
            );
            return Some(blocker.with_remedy(remedy));
        }
        // Its own blocker says more.
        None if report.is_some() && view.wanted.len() == 1 => return None,
        None if report.is_some() || !is_overdue => {
            (Code::Electing, format!("no member is primary; the last was {}", primary.name))
        }
        None if peers(assignment, view).any(|(_, peer)| peer.is_electable) => {
            let waiting = peers(assignment, view).map(|(member, _)| member.name);
            let evidence =
                format!("{} is silent, and too few voters answer to elect {}", primary.name, list(waiting));
            return Some(Blocker {
                code: Code::ElectionStalled,
                ..appointed::witness_missing(assignment, view, evidence)
            });
        }
        None => {
            let evidence = format!(
                "{} is silent, and no other member has followed it since it last started",
                primary.name
            );
            return Some(appointed::witness_missing(assignment, view, evidence));
        }
    };
    Some(Blocker::new(code, &view.group, evidence))
}
