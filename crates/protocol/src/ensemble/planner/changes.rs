//! The next change to a member list. First the members that cannot vote leave, then the missing join, and then the
//! surplus leave.

use ballast_model::{Blocker, Code, MemberName};

use super::view::EnsembleView;
use crate::{
    Decision,
    ensemble::{Change, MemberEntry, majority},
    list,
};

pub fn due(group: &EnsembleView, decision: &mut Decision) -> Option<Change> {
    let EnsembleView { ensemble, view, .. } = *group;
    if !ensemble.fixed.is_empty() && !ensemble.fixed.iter().eq(&view.wanted) {
        let evidence = format!("this version cannot change its members, which are {}", list(&ensemble.fixed));
        decision.blockers.push(Blocker::new(Code::InvalidSpec, &view.group, evidence));
        return None;
    }
    let is_voter = |name: &MemberName| ensemble.voters().any(|it| it.name == *name && !group.should_go(it));
    let joiners: Vec<&MemberName> =
        view.wanted.iter().filter(|it| view.should_stay(it) && !is_voter(it)).collect();

    let can_vote = |entry: &MemberEntry| entry.votes && entry.holder.is_some() && !group.is_lost(entry);
    let leavers = ensemble.entries.iter().filter(|entry| entry.id.is_some() && group.should_go(entry));
    let leaver = leavers
        .min_by_key(|entry| (entry.votes, can_vote(entry), group.is_healthy(entry), group.leads(entry)));
    if let Some(entry) =
        leaver.filter(|entry| !can_vote(entry) || !group.is_healthy(entry) || joiners.is_empty())
    {
        return removal(group, entry, decision);
    }
    if joiners.is_empty() {
        let entry = next_to_defragment(group).filter(|entry| !must_switch_over(group, entry))?;
        return entry.id.clone().map(Change::Defragment);
    }
    let evidence = format!("members join one at a time, and these have no vote yet: {}", list(&joiners));
    decision.blockers.push(Blocker::new(Code::ChangingMembers, &view.group, evidence));
    addition(group, &joiners)
}

/// A member is added as a learner, and promoted once it has caught up.
fn addition(group: &EnsembleView, joiners: &[&MemberName]) -> Option<Change> {
    let entries = || group.ensemble.entries.iter();
    match entries().find(|entry| !entry.votes) {
        Some(MemberEntry { id: None, name, .. })
            if entries().any(|it| it.name == *name && group.should_go(it)) =>
        {
            None
        }
        Some(MemberEntry { id: None, name, .. }) => Some(Change::AddLearner(name.clone())),
        Some(learner) => {
            let has_caught_up = group.server(learner).is_some_and(|(peer, _)| peer.is_electable);
            learner.id.clone().filter(|_| has_caught_up && group.is_staying_up(learner)).map(Change::Promote)
        }
        None => {
            let is_there = |name: &&MemberName| {
                let report = group.view.live(name).filter(|it| !it.terminating);
                report.is_some_and(|it| group.assignment.members.get(name) == Some(&it.incarnation))
            };
            joiners
                .iter()
                .copied()
                .filter(|name| !group.ensemble.has(name))
                .find(is_there)
                .cloned()
                .map(Change::AddLearner)
        }
    }
}

fn removal(group: &EnsembleView, entry: &MemberEntry, decision: &mut Decision) -> Option<Change> {
    let ensemble = group.ensemble;
    let (healthy, unhealthy): (Vec<&MemberEntry>, Vec<&MemberEntry>) =
        ensemble.voters().filter(|it| *it != entry).partition(|it| group.is_healthy(it));
    let left = ensemble.size_with(healthy.len() + unhealthy.len());
    if entry.votes && healthy.len() < majority(left) {
        let without_entry = ensemble
            .fixed
            .iter()
            .filter(|name| ensemble.voters().all(|it| it.name != **name) || **name == entry.name);
        let evidence = match left {
            0 => "it is to leave, and is the only voter".to_owned(),
            _ => format!(
                "it is to leave, but then {} of {left} voters would be needed, and these do not work: {}",
                majority(left),
                list(unhealthy.iter().map(|it| &it.name).chain(without_entry))
            ),
        };
        // If there is no quorum even now, the blocker for that says more.
        if group.most_voters(|it| group.is_healthy(it)) {
            decision.blockers.push(Blocker::on_pod(Code::QuorumAtRisk, &entry.name, evidence));
        }
        return None;
    }
    let evidence = match () {
        () if entry.holder.is_none() => {
            "the engine lists it, though Ballast did not add it, so it is being removed"
        }
        () if group.is_lost(entry) => "its data is gone, so it is being removed from the member list",
        () => "it is being removed from the member list",
    };
    decision.blockers.push(Blocker::on_pod(Code::ChangingMembers, &entry.name, evidence));
    // A leader switches over first, if it can.
    entry.id.clone().filter(|_| !group.leads(entry) || !group.view.kind.can_switch_over()).map(Change::Remove)
}

/// A member that has begun comes first, and the leader last.
fn next_to_defragment<'a>(group: &EnsembleView<'a>) -> Option<&'a MemberEntry> {
    let has_begun = |entry: &MemberEntry| group.ensemble.change == entry.id.clone().map(Change::Defragment);
    let is_calm = group.is_complete() && group.ensemble.voters().all(|entry| group.is_healthy(entry));
    let fragmented = group
        .ensemble
        .voters()
        .filter(|entry| group.server(entry).is_some_and(|(_, it)| it.needs_defragmenting));
    fragmented
        .filter(|entry| is_calm || has_begun(entry))
        .min_by_key(|entry| (!has_begun(entry), group.leads(entry)))
}

/// Whether a switchover would spare clients the pause of defragmenting this member. Under an alarm nothing is written
/// anyway, and with fewer than three voters any member's pause stops writes.
fn must_switch_over(group: &EnsembleView, entry: &MemberEntry) -> bool {
    let is_alarmed = group.server(entry).is_some_and(|(_, it)| it.alarm.is_some());
    group.leads(entry) && group.ensemble.voters().count() > 2 && !is_alarmed
}

/// Whether the leader is the last member that needs defragmenting, and should switch over for that.
pub fn is_leader_due(group: &EnsembleView) -> bool {
    group.ensemble.change.is_none()
        && next_to_defragment(group).is_some_and(|entry| must_switch_over(group, entry))
}
