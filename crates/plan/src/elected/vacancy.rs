//! While no member says that it is primary. The engine gets its turn first; a member is nominated only
//! when the former primary is known not to serve.

use ballast_model::{
    Assignment, Blocker, Cause, Code, Election, Heir, MemberId, MemberName, Office, Peer, Record, Report,
    Role, State, Takeover,
};

use super::{peers, settle};
use crate::{
    appointed::{self, count_ahead},
    protocol::{Decision, View, list},
};

/// In times to suspicion: enough for an engine to suspect, vote, and vote again after a tie.
const ENGINES_TURN: u32 = 5;
const ADDONS_TURN: std::time::Duration = std::time::Duration::from_secs(30);

pub fn attend(record: &mut Record, view: &View, decision: &mut Decision) {
    // One that is scaled away and has no volume gets no pod, and would be waited for for ever.
    let can_return = |name: &MemberName| view.wanted.contains(name) || view.with_volumes.contains(name);
    record.assignment.members.retain(|name, _| can_return(name) || view.live(name).is_some());
    let assignment = &record.assignment;
    let is_heard = |member: &MemberId| view.live_member(member, assignment).is_some();
    // Only the operator has lost the primary, or has yet to find the group.
    let is_followed = peers(assignment, view).any(|(_, peer)| follows(peer));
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

/// An add-on's engine cannot be told whom to elect.
pub fn await_engine(record: &mut Record, view: &View, decision: &mut Decision) {
    // Its postProvision has a blocker that says more.
    if record.assignment.agenda.as_ref().is_none_or(|it| !it.is_provisioned) {
        return;
    }
    let since = record
        .election
        .get_or_insert(Election { cause: Cause::EngineElected, since: view.now, favourite: None })
        .since;
    let evidence = format!(
        "no member's roleProbe says that it is primary; the last was {}",
        record.assignment.primary.name
    );
    let code = if view.since(since) > ADDONS_TURN { Code::ElectionStalled } else { Code::Electing };
    decision.blockers.push(Blocker::new(code, &view.group, evidence));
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
    let is_any_silent = silent(assignment, view).next().is_some();
    if is_any_silent && !is_overdue {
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
        let report = view.live_member(former, assignment).filter(|it| match &it.state {
            State::Stopped | State::Waiting(_) => true,
            // It gave way to a successor that was gone again before anybody heard of it.
            State::Peer(peer) => is_overdue && peer.role != Some(Role::Primary),
            _ => false,
        })?;
        // It resumes by itself, unless the voters have named another since.
        if report.reign.is_some_and(|reign| reign.is_whole) && !is_overdue {
            return latest.map(|(_, member)| (member, Cause::EngineElected));
        }
    }
    let cause = if is_lost { Cause::VolumeLost } else { Cause::ServerDown };
    if let Some(member) = electable(assignment, view) {
        // An agent that was frozen first tells old news, so a contented replica counts for more than its report.
        let is_led = peers(assignment, view).any(|(_, peer)| follows(peer) && peer.waits_for.is_none());
        let member = if lacks_writes_of(&member, former, assignment, view) { former.clone() } else { member };
        return (is_overdue && !is_any_silent && !is_led).then_some((member, cause));
    }
    let heir = holders(assignment, view).min_by_key(|(member, report)| {
        let ahead = if is_any_silent { 0 } else { count_ahead(member, assignment, view) };
        (ahead, member != former, report.replicated.is_none(), view.is_leaving(&member.name))
    });
    // A former primary only resumes its old term. Any other would outbid a silent member that serves.
    let (member, _) = heir.filter(|(_, report)| !is_any_silent || report.reign.is_some())?;
    Some((member, cause))
}

/// Whether the primary stopped cleanly with more than the replica has.
fn lacks_writes_of(replica: &MemberId, primary: &MemberId, assignment: &Assignment, view: &View) -> bool {
    let primary =
        view.live_member(primary, assignment).filter(|it| it.reign.is_some_and(|reign| reign.is_whole));
    let [replica, primary] =
        [view.live_member(replica, assignment), primary].map(|it| it?.replicated.as_ref());
    replica.zip(primary).is_some_and(|(replica, primary)| replica.is_behind(primary))
}

fn silent<'a>(assignment: &'a Assignment, view: &'a View) -> impl Iterator<Item = MemberName> {
    assignment.member_ids().filter(|it| view.live_member(it, assignment).is_none()).map(|it| it.name)
}

fn follows(peer: &Peer) -> bool {
    peer.is_working && peer.role == Some(Role::Secondary)
}

fn electable(assignment: &Assignment, view: &View) -> Option<MemberId> {
    let electable = peers(assignment, view).filter(|(_, peer)| peer.is_electable);
    electable
        .map(|(member, _)| member)
        .min_by_key(|member| (count_ahead(member, assignment, view), view.is_leaving(&member.name)))
}

fn blocker(assignment: &Assignment, view: &View, is_overdue: bool) -> Option<Blocker> {
    let primary = &assignment.primary;
    let report = view.live_member(primary, assignment);
    let is_all_heard = silent(assignment, view).next().is_none();
    // A handover needs the primary, so it explains nothing once that is long gone.
    let heir = assignment.heir.as_ref().filter(|heir| heir.forced || !is_overdue);
    let (code, evidence) = match heir {
        Some(heir) => (Code::Electing, format!("{} is taking over from {}", heir.member.name, primary.name)),
        None if is_all_heard && holders(assignment, view).next().is_none() => {
            let evidence = format!("no member has any data; the last primary was {}", primary.name);
            let blocker = Blocker::new(Code::DataLost, &view.group, evidence);
            // The last primary may have been scaled away.
            let volunteer = assignment.members.keys().max_by_key(|name| **name == primary.name);
            let takeover =
                Takeover { member: volunteer.unwrap_or(&primary.name).clone(), epoch: assignment.epoch() };
            return Some(
                blocker.with_line("To go on with this group empty:").with_command(view.force(&takeover)),
            );
        }
        // Its own blocker says more.
        None if is_all_heard && report.is_some() && view.wanted.len() == 1 => return None,
        None if is_all_heard || !is_overdue => {
            (Code::Electing, format!("no member is primary; the last was {}", primary.name))
        }
        None => return Some(stalled(assignment, view)),
    };
    Some(Blocker::new(code, &view.group, evidence))
}

fn stalled(assignment: &Assignment, view: &View) -> Blocker {
    let unheard = format!("nothing is heard of {}, which may be primary", list(silent(assignment, view)));
    let Some(replica) = electable(assignment, view) else {
        let evidence = format!("{unheard}, and no other member has followed a primary since it last started");
        return appointed::witness_missing(assignment, view, evidence);
    };
    let evidence = format!("{unheard}, and the voters have not elected {}", replica.name);
    // The remedy favours the primary, and this replica may hold more than one that crashed.
    let favouring = Assignment { primary: replica, ..assignment.clone() };
    Blocker { code: Code::ElectionStalled, ..appointed::witness_missing(&favouring, view, evidence) }
}
