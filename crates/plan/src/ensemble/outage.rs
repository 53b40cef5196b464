//! While an ensemble has no leader. Ballast can only say why, until a person asks for a recovery.

use ballast_model::{
    Blocker, Cause, Code, Election, MemberId, Record, Takeover,
    ensemble::{Ensemble, Origin, Seat, majority},
};

use super::{Census, beginning};
use crate::{
    elected,
    protocol::{Decision, View, list, succession},
};

/// In times to suspicion: enough for servers to start and to vote a few times.
const PATIENCE: u32 = 10;

pub fn attend_vacancy(record: &mut Record, view: &View, decision: &mut Decision) {
    let Some(census) = Census::of(&record.assignment, view) else { return };
    let voters = || census.ensemble.voters();
    // Only the operator has lost the leader, or has yet to find the group.
    if voters().any(|seat| census.is_sound(seat))
        && voters().any(|it| {
            census.report(it).is_none() && it.name == record.assignment.primary.name && !census.is_lost(it)
        })
        || view.heard.keys().all(|name| view.live(name).is_none())
    {
        return;
    }
    let since = record.election.as_ref().map_or(view.now, |it| it.since);
    let left = (view.suspect_after() * PATIENCE).saturating_sub(view.since(since));
    // Less the survivor, the rest are then no quorum of either list, since the two differ by one voter.
    if !census.most_voters(|seat| !census.is_lost(seat)) || (left.is_zero() && is_lost_if_changed(census)) {
        return match chosen(census) {
            Some((survivor, ensemble)) => recover(record, survivor, ensemble, view),
            None => decision.blockers.push(beyond_repair(census)),
        };
    }
    decision.blockers.push(leaderless(census, left.is_zero()));
    record.election.get_or_insert(Election { cause: Cause::EngineElected, since, favourite: None });
}

fn leaderless(census: Census, is_overdue: bool) -> Blocker {
    let (group, voters) = (&census.view.group, census.ensemble.size());
    if !is_overdue {
        return Blocker::new(
            Code::Electing,
            group,
            format!("no member leads; the last was {}", census.assignment.primary.name),
        );
    }
    if census.most_voters(|seat| census.server(seat).is_some()) {
        let blocker =
            Blocker::new(Code::ElectionStalled, group, "most voters run, and have elected no leader");
        return blocker
            .with_remedy("Check that the members can look each other up in DNS, and reach each other.");
    }
    let down = census.ensemble.voters().filter(|seat| census.server(seat).is_none()).map(|seat| &seat.name);
    Blocker::new(
        Code::QuorumLost,
        group,
        format!("it needs {} of its {voters} voters, and these do not run: {}", majority(voters), list(down)),
    )
}

fn is_in_doubt(census: Census, seat: &Seat) -> bool {
    seat.id.is_some() && seat.id == census.ensemble.in_doubt
}

/// Whether the quorum's data is gone if the engine made the last change before it lost its leader.
fn is_lost_if_changed(census: Census) -> bool {
    let voters = || census.ensemble.seats.iter().filter(|seat| seat.votes != is_in_doubt(census, seat));
    voters().filter(|seat| !census.is_lost(seat)).count()
        < majority(census.ensemble.size_with(voters().count()))
}

fn survivors<'a>(census: Census<'a>) -> impl Iterator<Item = &'a Seat> {
    let intact =
        move || census.ensemble.voters().filter(move |seat| seat.holder.is_some() && !census.is_lost(seat));
    // One that may have been removed is behind any other.
    intact().filter(move |seat| !is_in_doubt(census, seat) || intact().count() == 1)
}

fn beyond_repair(census: Census) -> Blocker {
    let lost = list(census.ensemble.seats.iter().filter(|seat| census.is_lost(seat)).map(|seat| &seat.name));
    let position = |seat: &Seat| census.server(seat)?.1.position;
    let Some(best) = survivors(census).max_by_key(|seat| position(seat)) else {
        return Blocker::new(
            Code::DataLost,
            &census.view.group,
            format!("every voter has lost its data: {lost}"),
        );
    };
    let standings = survivors(census).map(|seat| match position(seat) {
        Some(position) => format!("{} (at {position})", seat.name),
        None => format!("{} (position unknown)", seat.name),
    });
    let evidence = format!("the data of {lost} is gone, and no quorum can be made of {}", list(standings));
    Blocker::new(Code::QuorumLost, &census.view.group, evidence)
        .with_remedy(
            "Bring a lost volume back. Or go on from one survivor, and lose any writes that it lacks:",
        )
        .with_command(
            census.view.force(&Takeover { member: best.name.clone(), epoch: census.assignment.epoch() }),
        )
}

fn chosen(census: Census) -> Option<(MemberId, Ensemble)> {
    let request =
        census.view.requests.force_promotion.as_ref().filter(|it| it.epoch == census.assignment.epoch())?;
    let seat = survivors(census).find(|seat| seat.name == request.member)?;
    let survivor =
        MemberId { name: seat.name.clone(), incarnation: census.report(seat)?.incarnation.clone() };
    let Census { assignment, view, ensemble } = census;
    let empty = assignment.member_ids().filter(|member| survivors(census).all(|it| it.name != member.name));
    let first = (survivor.clone(), Origin::Recovers);
    Some((survivor, beginning::begin(first, ensemble.fixed.clone(), empty, assignment, view)?))
}

/// The others stop, having no seat, and keep their data until they are given new ones.
fn recover(record: &mut Record, survivor: MemberId, ensemble: Ensemble, view: &View) {
    record.assignment.ensemble = Some(ensemble);
    record.assignment.stamp.term.epoch = record.assignment.epoch().next();
    succession::note(record, &survivor, Cause::Forced, view);
    (record.assignment.primary, record.engine_term) = (survivor, None);
    elected::settle(record);
}
