//! While an ensemble has no leader. Ballast can only say why, until a person asks for a recovery.

use ballast_model::{Blocker, Code, MemberId, MemberName};

use super::{bootstrap, view::EnsembleView};
use crate::{
    Cause, Decision, Election, Record, View,
    elected::{ElectedState, planner::primary},
    ensemble::{Ensemble, JoinMode, MemberEntry, majority},
    list,
};

/// In failure timeouts: enough for servers to start and to vote a few times.
const PATIENCE: u32 = 10;

pub fn advance(
    record: &mut Record<ElectedState>,
    ensemble: &mut Ensemble,
    view: &View,
    decision: &mut Decision,
) {
    let group = EnsembleView { ensemble, assignment: &record.assignment, view };
    if is_only_unheard(&group) {
        return;
    }
    let since = record.election.as_ref().map_or(view.now, |it| it.since);
    let is_overdue = view.since(since) >= view.suspect_after() * PATIENCE;
    // Without the survivor, the rest are then no quorum of either list, since the two lists differ by one voter.
    if group.most_voters(|entry| !group.is_lost(entry)) && !(is_overdue && is_lost_if_changed(&group)) {
        decision.blockers.push(no_leader(&group, is_overdue));
        record.election.get_or_insert(Election::new(Cause::EngineElected, since));
    } else if let Some((survivor, recovered)) = recovery(&group) {
        // The other members stop, having no entry, and keep their data until they are added again.
        (*ensemble, record.engine_term) = (recovered, None);
        primary::replace(record, survivor, Cause::Forced, view);
    } else {
        decision.blockers.push(quorum_data_lost(&group));
    }
}

/// Whether it is only the operator that has lost the leader, or has yet to find the group.
fn is_only_unheard(group: &EnsembleView) -> bool {
    let (voters, leader) = (|| group.ensemble.voters(), &group.assignment.state.primary.name);
    let is_leader_silent =
        voters().any(|it| it.name == *leader && group.report(it).is_none() && !group.is_lost(it));
    (is_leader_silent && voters().any(|entry| group.is_healthy(entry)))
        || group.view.reports.keys().all(|name| group.view.live(name).is_none())
}

fn no_leader(group: &EnsembleView, is_overdue: bool) -> Blocker {
    let (object, voters) = (&group.view.group, group.ensemble.size());
    if !is_overdue {
        let evidence = format!("no member leads; the last was {}", group.assignment.state.primary.name);
        return Blocker::new(Code::Electing, object, evidence);
    }
    if group.most_voters(|entry| group.server(entry).is_some()) {
        return Blocker::new(Code::ElectionStalled, object, "most voters run, and have elected no leader")
            .with_remedy("Check that the members can look each other up in DNS, and reach each other.");
    }
    let down = group.ensemble.voters().filter(|entry| group.server(entry).is_none()).map(|entry| &entry.name);
    let evidence =
        format!("it needs {} of its {voters} voters, and these do not run: {}", majority(voters), list(down));
    Blocker::new(Code::QuorumLost, object, evidence)
}

fn is_in_doubt(group: &EnsembleView, entry: &MemberEntry) -> bool {
    entry.id.is_some() && entry.id == group.ensemble.in_doubt
}

/// Whether the quorum's data is gone, supposing that the engine made the last change before it lost its leader.
fn is_lost_if_changed(group: &EnsembleView) -> bool {
    let voters = || group.ensemble.entries.iter().filter(|entry| entry.votes != is_in_doubt(group, entry));
    voters().filter(|entry| !group.is_lost(entry)).count()
        < majority(group.ensemble.size_with(voters().count()))
}

fn survivors<'a>(group: &'a EnsembleView) -> impl Iterator<Item = &'a MemberEntry> {
    let intact = || group.ensemble.voters().filter(|entry| entry.holder.is_some() && !group.is_lost(entry));
    // A member that may have been removed is behind any other.
    intact().filter(move |entry| !is_in_doubt(group, entry) || intact().count() == 1)
}

fn quorum_data_lost(group: &EnsembleView) -> Blocker {
    let view = group.view;
    let lost =
        list(group.ensemble.entries.iter().filter(|entry| group.is_lost(entry)).map(|entry| &entry.name));
    let position = |entry: &MemberEntry| group.server(entry)?.1.position;
    let Some(best) = survivors(group).max_by_key(|entry| position(entry)) else {
        return no_survivor(group, &lost);
    };
    let positions = survivors(group).map(|entry| match position(entry) {
        Some(position) => format!("{} (at {position})", entry.name),
        None => format!("{} (position unknown)", entry.name),
    });
    let evidence = format!("the data of {lost} is gone, and no quorum can be made of {}", list(positions));
    Blocker::new(Code::QuorumLost, &view.group, evidence)
        .with_remedy(
            "Bring a lost volume back. Or go on from one survivor, and lose any writes that it lacks:",
        )
        .with_command(view.force(&best.name, group.assignment.epoch()))
}

/// A member that was joining, or that a recovery left out, cannot begin a new quorum. Its volume must not be given up as empty.
fn no_survivor(group: &EnsembleView, lost: &str) -> Blocker {
    let (view, evidence) = (group.view, format!("every voter has lost its data: {lost}"));
    let may_hold_copy = |name: &&MemberName| match group.ensemble.entries.iter().find(|it| it.name == **name)
    {
        Some(entry) if entry.holder.is_some() => !group.is_lost(entry),
        _ => view.live(name).is_none_or(|it| it.state.holds_data()),
    };
    let copies = Vec::from_iter(view.with_volumes.iter().filter(may_hold_copy));
    if copies.is_empty() {
        return Blocker::new(Code::DataLost, &view.group, evidence);
    }
    Blocker::new(
        Code::DataLost,
        &view.group,
        format!("{evidence}; these do not vote, and may hold a copy: {}", list(copies)),
    )
    .with_remedy("Bring back a lost volume. Or save those members' files before you delete the cluster.")
}

/// The survivor that a person has chosen, and the ensemble that begins with it.
fn recovery(group: &EnsembleView) -> Option<(MemberId, Ensemble)> {
    let EnsembleView { assignment, view, ensemble } = *group;
    let chosen = view.requests.forced_in(assignment.epoch())?;
    let entry = survivors(group).find(|entry| entry.name == *chosen)?;
    let survivor =
        MemberId { name: entry.name.clone(), incarnation: group.report(entry)?.incarnation.clone() };
    let empty = assignment.member_ids().filter(|member| survivors(group).all(|it| it.name != member.name));
    let recovered =
        bootstrap::begin((&survivor, JoinMode::Recovers), ensemble.fixed.clone(), empty, assignment, view)?;
    Some((survivor, recovered))
}
