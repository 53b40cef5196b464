//! While no member says that it is primary. The engine gets its turn first, and a member is nominated only when the
//! former primary is known not to serve.

use std::time::Duration;

use ballast_model::{Blocker, Code, MemberId, MemberName};

use super::primary;
use crate::{
    Assignment, Cause, Decision, Election, MemberState, Record, Report, View,
    common::{evidence::members_missing, membership::count_ahead},
    elected::{ElectedPhase, ElectedState},
    list,
    record::Silence,
};

/// In failure timeouts: enough for an engine to suspect its primary, vote, and vote again after a tie.
const ENGINES_TURN: u32 = 5;

pub fn advance(record: &mut Record<ElectedState>, view: &View, decision: &mut Decision) {
    // A member that is scaled away and has no volume gets no pod, and would be waited for for ever.
    let can_return = |name: &MemberName| view.wanted.contains(name) || view.with_volumes.contains(name);
    record.assignment.members.retain(|name, _| can_return(name) || view.live(name).is_some());

    let (assignment, state) = (&record.assignment, &record.assignment.state);
    let answers = |member: &MemberId| view.live_member(member, assignment).is_some();
    let is_followed = view.peers(assignment).any(|(_, peer)| peer.is_following());
    let is_unknown = !answers(&state.primary) && assignment.is_member(&state.primary);
    // It is only the operator that has lost the primary, or has yet to find the group.
    if is_unknown && (is_followed || !assignment.member_ids().any(|member| answers(&member))) {
        return;
    }
    let may_take_over = |member: &MemberId| {
        view.live_member(member, assignment).is_some_and(|it| !state.is_nomination_spent(member, it.run))
    };
    if state.candidate().is_some_and(|candidate| !may_take_over(candidate)) {
        primary::withdraw(record);
    }

    let is_any_silent = silent(&record.assignment, view).next().is_some();
    let election = record.election.get_or_insert(Election::new(Cause::EngineElected, view.now));
    election.silence = match election.silence {
        _ if is_any_silent => Some(Silence::Ongoing),
        Some(Silence::Ongoing) => Some(Silence::EndedAt(view.now)),
        unchanged => unchanged,
    };
    // An agent that was frozen first reports old news, and its server may have been elected meanwhile.
    let until_news = match election.silence {
        Some(Silence::EndedAt(end)) => view.suspect_after().saturating_sub(view.since(end)),
        _ => Duration::ZERO,
    };
    let since = election.since;
    // A replica may have finished its copy just before the primary crashed, and not have said so yet.
    let until_replicas_report = match view.peers(&record.assignment).next() {
        Some(_) => view.suspect_after().saturating_sub(view.since(since)),
        None => Duration::ZERO,
    };
    let may_nominate =
        |(member, _): &(MemberId, Cause)| match view.live(&member.name).and_then(|it| it.last_primacy) {
            Some(primacy) => primacy.stopped_cleanly || until_replicas_report.is_zero(),
            None => until_news.is_zero(),
        };
    let left = (view.suspect_after() * ENGINES_TURN).saturating_sub(view.since(since));
    [left, until_news, until_replicas_report]
        .into_iter()
        .filter(|it| !it.is_zero())
        .for_each(|it| decision.recheck_within(it));
    if let Some((member, cause)) = forced(&record.assignment, view)
        .or_else(|| nominee(record, view, left.is_zero()).filter(may_nominate))
    {
        record.election = Some(Election::new(cause, since).preferring(&member.name));
        let run = view.live(&member.name).map(|it| it.run);
        record.assignment.state.phase = ElectedPhase::Electing(member, run);
    }
    decision.blockers.extend(blocker(&record.assignment, view, left.is_zero()));
}

fn forced(assignment: &Assignment<ElectedState>, view: &View) -> Option<(MemberId, Cause)> {
    let name = view.requests.forced_in(assignment.epoch())?;
    let member =
        assignment.member_ids().find(|it| it.name == *name && view.live_member(it, assignment).is_some())?;
    Some((member, Cause::Forced))
}

fn with_data<'a>(
    assignment: &'a Assignment<ElectedState>,
    view: &'a View,
) -> impl Iterator<Item = (MemberId, &'a Report)> {
    let reports = assignment
        .member_ids()
        .filter_map(|member| Some((member.clone(), view.live_member(&member, assignment)?)));
    reports.filter(|(_, report)| report.state.holds_data())
}

/// A new member to nominate. `is_overdue` says that the engine has had its turn.
fn nominee(record: &Record<ElectedState>, view: &View, is_overdue: bool) -> Option<(MemberId, Cause)> {
    let (assignment, state) = (&record.assignment, &record.assignment.state);
    // A silent member may have been elected unseen.
    let is_any_silent = silent(assignment, view).next().is_some();
    // A report from before the last change of primary does not show that its member could be elected now.
    let is_any_behind = assignment.member_ids().any(|it| view.current(&it, assignment).is_none());
    if state.nominee().is_some() || (is_any_behind && !is_overdue) {
        return None;
    }

    // The engine may have elected a member while no operator listened, and that member may have stopped since.
    let terms =
        with_data(assignment, view).filter_map(|(member, report)| Some((report.last_primacy?.term, member)));
    let latest =
        terms.max().filter(|(term, member)| *member != state.primary && Some(*term) > record.engine_term);
    let former = latest.as_ref().map_or(&state.primary, |(_, member)| member);
    let is_lost = !assignment.is_member(former);
    if !is_lost {
        let report = view.live_member(former, assignment).filter(|it| match &it.state {
            MemberState::Stopped | MemberState::Waiting(_) => true,
            // It gave way to a successor that was gone again before the operator heard of it.
            MemberState::Peer(peer) => is_overdue && !peer.is_primary(),
            _ => false,
        })?;
        // A primary that stopped cleanly resumes by itself, unless the voters have named another since.
        if report.last_primacy.is_some_and(|it| it.stopped_cleanly) && !is_overdue {
            return latest.map(|(_, member)| (member, Cause::EngineElected));
        }
    }

    let cause = if is_lost { Cause::VolumeLost } else { Cause::ServerDown };
    if let Some(member) = electable(assignment, view) {
        // An agent that was frozen first reports old news, so a replica that follows somebody outweighs that report.
        let is_led = view.peers(assignment).any(|(_, peer)| peer.is_following() && peer.waits_for.is_none());
        let member = if lacks_writes_of(&member, former, assignment, view) { former.clone() } else { member };
        return (is_overdue && !is_any_silent && !is_led).then_some((member, cause));
    }
    let best = with_data(assignment, view).min_by_key(|(member, report)| {
        let ahead = if is_any_silent { 0 } else { count_ahead(member, assignment, view) };
        (ahead, member != former, report.replicated.is_none(), view.is_leaving(&member.name))
    });
    // A former primary only resumes its old term. Any other member would outbid a silent one that serves.
    let (member, _) = best.filter(|(_, report)| !is_any_silent || report.last_primacy.is_some())?;
    Some((member, cause))
}

/// Whether the primary stopped cleanly with more than the replica has.
fn lacks_writes_of(
    replica: &MemberId,
    primary: &MemberId,
    assignment: &Assignment<ElectedState>,
    view: &View,
) -> bool {
    let primary = view
        .live_member(primary, assignment)
        .filter(|it| it.last_primacy.is_some_and(|it| it.stopped_cleanly));
    let [replica, primary] =
        [view.live_member(replica, assignment), primary].map(|it| it?.replicated.as_ref());
    replica.zip(primary).is_some_and(|(replica, primary)| replica.is_behind(primary))
}

fn silent<'a>(assignment: &'a Assignment<ElectedState>, view: &'a View) -> impl Iterator<Item = MemberName> {
    assignment.member_ids().filter(|it| view.live_member(it, assignment).is_none()).map(|it| it.name)
}

fn electable(assignment: &Assignment<ElectedState>, view: &View) -> Option<MemberId> {
    let electable = view.peers(assignment).filter(|(_, peer)| peer.is_electable).map(|(member, _)| member);
    electable.min_by_key(|member| (count_ahead(member, assignment, view), view.is_leaving(&member.name)))
}

fn blocker(assignment: &Assignment<ElectedState>, view: &View, is_overdue: bool) -> Option<Blocker> {
    let (state, primary) = (&assignment.state, &assignment.state.primary.name);
    let do_all_answer = silent(assignment, view).next().is_none();
    // A switchover needs the primary, so it explains nothing once the primary is long gone.
    let evidence = match state.nominee().or(state.switchover_target().filter(|_| !is_overdue)) {
        Some(candidate) => format!("{} is taking over from {primary}", candidate.name),
        None if do_all_answer && with_data(assignment, view).next().is_none() => {
            return Some(data_lost(assignment, view));
        }
        // A sole member's own blocker says more.
        None if do_all_answer && view.wanted.len() == 1 && assignment.is_member(&state.primary) => {
            return None;
        }
        None if do_all_answer || !is_overdue => format!("no member is primary; the last was {primary}"),
        None => return Some(stalled(assignment, view)),
    };
    Some(Blocker::new(Code::Electing, &view.group, evidence))
}

fn data_lost(assignment: &Assignment<ElectedState>, view: &View) -> Blocker {
    let primary = &assignment.state.primary.name;
    // The last primary may have been scaled away.
    let member = assignment.members.keys().max_by_key(|name| *name == primary).unwrap_or(primary);
    Blocker::new(
        Code::DataLost,
        &view.group,
        format!("no member has any data; the last primary was {primary}"),
    )
    .with_line("To go on with this group empty:")
    .with_command(view.force(member, assignment.epoch()))
}

fn stalled(assignment: &Assignment<ElectedState>, view: &View) -> Blocker {
    let unheard = format!("nothing is heard of {}, which may be primary", list(silent(assignment, view)));
    let Some(replica) = electable(assignment, view) else {
        let evidence = format!("{unheard}, and no other member has followed a primary since it last started");
        return members_missing(assignment, view, evidence, |member| *member == assignment.state.primary);
    };
    let evidence = format!("{unheard}, and the voters have not elected {}", replica.name);
    // This replica may hold more than a primary that crashed.
    Blocker {
        code: Code::ElectionStalled,
        ..members_missing(assignment, view, evidence, |member| *member == replica)
    }
}
