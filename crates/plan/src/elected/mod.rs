//! A group whose engine picks the primary. The record follows that pick, and never overrules it.
//!
//! Ballast only asks: for a handover, or for a member to stand when the engine is left with nobody
//! that it could elect. The epoch counts the changes that the record has followed.

pub(crate) mod errands;
mod vacancy;

use std::time::Duration;

use ballast_model::{
    Assignment, Blocker, Cause, Code, Election, Heir, MemberId, MemberName, Office, Peer, Quorum, Record,
    Report, Role, Slots, State, addon::Hook,
};

use crate::{
    appointed, ensemble,
    protocol::{Decision, Standing, View, describe, list, settings, succession},
};

/// A handover that takes longer is reported as a fault. It still goes on.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(15);
/// Only the engine can settle it, and one whose member has forgotten the others never will.
const RIVAL_REMEDY: &str = "If it does not pass in seconds, read both logs, save what only this member has, \
    and replace it with a forced RebuildInstance request.";

pub(crate) fn take_office(assignment: &mut Assignment, view: &View) {
    if view.family.is_ensemble {
        assignment.ensemble = ensemble::found(assignment, view);
        if assignment.ensemble.is_none() {
            return;
        }
    }
    assignment.office = Office::Held;
    // What a write waits for is the engine's affair.
    assignment.witnesses = Quorum { members: Default::default(), copies: 0 };
}

/// The members whose servers answer.
pub(crate) fn peers<'a>(
    assignment: &'a Assignment,
    view: &'a View,
) -> impl Iterator<Item = (MemberId, &'a Peer)> {
    assignment.member_ids().filter_map(|member| match &view.live_member(&member, assignment)?.state {
        State::Peer(peer) => Some((member, peer)),
        _ => None,
    })
}

/// What the recorded primary says that it owns.
pub fn slots(assignment: &Assignment, view: &View) -> Option<Slots> {
    let (_, peer) = peers(assignment, view).find(|(member, _)| *member == assignment.primary)?;
    peer.slots.clone()
}

pub(crate) fn advance(record: &mut Record, view: &View, decision: &mut Decision) {
    settings::restart_broken(&mut record.assignment, view);
    lead(record, view, decision);
    errands::advance(&mut record.assignment, view, None, decision);
}

fn lead(record: &mut Record, view: &View, decision: &mut Decision) {
    ensemble::advance(&mut record.assignment, view, decision);
    if !view.family.is_leaderless {
        let Some((leader, term)) = leader(record, view) else {
            return match record.assignment.ensemble {
                Some(_) => ensemble::attend_vacancy(record, view, decision),
                None if view.family.addon.is_some() => vacancy::await_engine(record, view, decision),
                None => vacancy::attend(record, view, decision),
            };
        };
        follow(record, leader, term, view);
        if record.assignment.office == Office::Yielding {
            return review_handover(record, view, decision);
        }
    }
    dismiss(&mut record.assignment, view);
    let for_settings = settings::restart(&mut record.assignment, view).then_some(Cause::SettingsChanged);
    let own_cause =
        for_settings.or(ensemble::leader_is_due(&record.assignment, view).then_some(Cause::Tidying));
    if let Some((cause, member)) = succession::plan(&record.assignment, view, own_cause, decision) {
        record.election = Some(Election { cause, since: view.now, favourite: Some(member.name.clone()) });
        record.assignment.office = Office::Yielding;
        record.assignment.heir = Some(Heir { member, forced: false });
    }
}

/// The member to believe, among those that say that they are primary.
fn leader(record: &Record, view: &View) -> Option<(MemberId, u64)> {
    let assignment = &record.assignment;
    // A report from an earlier epoch may be from before it was elected.
    let has_stepped_down = view
        .current(&assignment.primary, assignment)
        .is_some_and(|it| matches!(&it.state, State::Peer(peer) if peer.role == Some(Role::Secondary)));
    let claims = peers(assignment, view).filter(|(member, peer)| {
        peer.role == Some(Role::Primary) && ensemble::may_lead(member, assignment, view)
    });
    let ranked = claims.filter_map(|(member, peer)| {
        let (is_heir, is_recorded) = (assignment.is_heir(&member.incarnation), member == assignment.primary);
        // Nobody votes for a shard that owns nothing, so there a claim proves nothing.
        let was_voted_for = peer.slots.as_ref().is_none_or(|slots| !slots.is_empty());
        let is_current = view.current(&member, assignment).is_some();
        // Voters can lose count. An earlier term from a member that is out of touch is merely old.
        let is_credible = |known| peer.term == known || (peer.waits_for.is_none() && is_current);
        // An heir stands in the term that the voters are in, and its nomination may since have been withdrawn.
        let is_named = peer.is_working && peer.waits_for.is_none() && is_current;
        let is_later = record.engine_term.is_none_or(|known| {
            peer.term > known || (peer.term == known && is_named) || (has_stepped_down && is_credible(known))
        });
        // An heir that comes back with an old term is about to learn so, and must then still be the heir.
        let has_stood = is_heir && (peer.is_working || record.engine_term.is_some_and(|it| peer.term >= it));
        let term = was_voted_for.then_some(peer.term);
        // An add-on has no terms to go by.
        let is_sound = view.family.addon.is_some() && peer.is_working;
        (has_stood || is_recorded || (was_voted_for && is_later && !is_heir))
            .then_some(((term, is_heir, peer.term, is_sound, is_recorded), member))
    });
    ranked.max().map(|((_, _, term, ..), member)| (member, term))
}

fn follow(record: &mut Record, leader: MemberId, term: u64, view: &View) {
    record.engine_term = Some(term);
    if leader != record.assignment.primary || record.assignment.office == Office::Vacant {
        let asked_for = record.election.as_ref().filter(|_| record.assignment.heir.is_some());
        let cause = asked_for.map_or(Cause::EngineElected, |election| election.cause);
        record.assignment.stamp.term.epoch = record.assignment.epoch().next();
        succession::note(record, &leader, cause, view);
        record.assignment.primary = leader;
        settle(record);
    } else if record.assignment.office == Office::Held {
        record.election = None;
    }
}

pub(crate) fn settle(record: &mut Record) {
    (record.assignment.office, record.assignment.heir, record.election) = (Office::Held, None, None);
}

fn review_handover(record: &mut Record, view: &View, decision: &mut Decision) {
    let assignment = &record.assignment;
    let (Some(heir), Some(election)) = (&assignment.heir, &record.election) else { return settle(record) };
    let left = HANDOVER_PATIENCE.saturating_sub(view.since(election.since));
    // The engine may go through with one that is withdrawn, and an heir that is scaled away would then be
    // dismissed with the last writes. So it takes over, and hands back.
    let may_finish = view.departure(&heir.member.name) == Some(Cause::ScaledIn) && !left.is_zero();
    let is_fit = peers(assignment, view).any(|(member, _)| member == heir.member)
        && (may_finish || !view.is_leaving(&heir.member.name));
    if !is_fit
        || view.family.never_hands_over
        || (left.is_zero()
            && election.cause == Cause::Requested
            && succession::cause(assignment, view).is_none())
    {
        return settle(record);
    }
    let obstacles = peers(assignment, view)
        .filter_map(|(member, peer)| Some(format!("; {}: {}", member.name, peer.waits_for.as_ref()?)));
    let evidence = format!(
        "{:?}: it is handing over to {}{}",
        election.cause,
        heir.member.name,
        obstacles.collect::<String>()
    );
    let code = if left.is_zero() { Code::SwitchoverWaiting } else { Code::Electing };
    decision.blockers.push(Blocker::on_pod(code, &assignment.primary.name, evidence));
}

/// The others forget a member once it has left the record, and its pod has gone.
fn dismiss(assignment: &mut Assignment, view: &View) {
    let standing = Standing::of(assignment, view);
    // A primary that is about to stop may already have handed over to one of them.
    let is_stopping = view.departure(&assignment.primary.name) == Some(Cause::PodDeleted);
    if standing.is_serving && !is_stopping {
        let seated = assignment.members.keys().filter(|name| {
            assignment.ensemble.as_ref().is_some_and(|it| it.has(name))
                || errands::has_joined(assignment, name)
        });
        let seated: Vec<MemberName> = seated.cloned().collect();
        assignment.members.retain(|name, _| {
            let may_stop = view.family.addon.is_some() && view.family.never_hands_over;
            view.wanted.contains(name)
                || (standing.primary.as_ref() == Some(name) && !may_stop)
                || seated.contains(name)
        });
    }
}

/// Any record will do that names the right primary. A serving one is proof of itself; otherwise every volume is asked.
pub(crate) fn rebuild(mut record: Record, view: &View, decision: &mut Decision) -> Result<Record, Blocker> {
    let assignment = &record.assignment;
    let is_forced = view.requests.force_promotion.as_ref().is_some_and(|it| it.epoch == assignment.epoch());
    let is_led = peers(assignment, view).any(|(member, peer)| {
        view.is_vouched(&member.name) && (view.family.is_leaderless || peer.role == Some(Role::Primary))
    });
    // While a record stands, a volume that was scaled away gets no pod, and so would never answer.
    let has_pod = |name: &&MemberName| {
        view.requests.rebuild_record.is_none()
            || view.wanted.contains(name)
            || assignment.members.contains_key(name)
    };
    let unheard: Vec<_> =
        view.with_volumes.iter().filter(has_pod).filter(|name| !view.is_vouched(name)).collect();
    if unheard.is_empty() || (is_led && ensemble::is_vouched_for(assignment, view)) || is_forced {
        settle(&mut record);
        return Ok(record);
    }
    decision.ask_to_vouch(view);
    let evidence = format!("the record is being rebuilt, and {} may know of a later epoch", list(unheard));
    Err(match decision.probe.is_empty() {
        true => appointed::witness_missing(assignment, view, evidence),
        false => Blocker::new(Code::AwaitingMembers, &view.group, evidence),
    })
}

pub(crate) fn member_blocker(
    member: &MemberId,
    report: &Report,
    assignment: &Assignment,
    view: &View,
) -> Option<Blocker> {
    if let Some(alarm) = ensemble::sitting(report).and_then(|it| it.alarm.as_ref()) {
        return Some(Blocker::on_pod(Code::QuotaAlarm, &member.name, alarm));
    }
    if let State::Peer(Peer { conduct: Some(conduct), .. }) = &report.state
        && let Some((hook, evidence)) =
            [Hook::RoleProbe, Hook::AvailableProbe].iter().find_map(|it| conduct.failures.get_key_value(it))
    {
        return Some(Blocker::on_pod(
            Code::ActionFailed,
            &member.name,
            format!("{}: {evidence}", hook.name()),
        ));
    }
    let (code, evidence) = match &report.state {
        State::Forfeited(_) => {
            (Code::Joining, "its data is gone, so it has to leave and join as a new member")
        }
        State::Peer(Peer { waits_for: Some(why), .. }) | State::Joining(why) | State::Waiting(why) => {
            (Code::Joining, why.as_str())
        }
        State::Peer(peer) if peer.role == Some(Role::Primary) && *member != assignment.primary => {
            let evidence = "it says that it is primary, and so does another";
            return Some(Blocker::on_pod(Code::Electing, &member.name, evidence).with_remedy(RIVAL_REMEDY));
        }
        State::Peer(_) => return None,
        State::Stopped if report.reign.is_some_and(|reign| !reign.is_whole) && !view.family.is_leaderless => {
            (Code::Electing, "it did not stop cleanly, and starts again once it is clear who leads")
        }
        state => (Code::EngineStarting, describe(state)),
    };
    Some(Blocker::on_pod(code, &member.name, evidence))
}
