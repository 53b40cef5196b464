//! The first entries of an ensemble that is bootstrapped or recovered. Everybody else joins as they would later.

use ballast_model::{MemberId, MemberName};

use crate::{
    Assignment, Bootstrap, View,
    elected::ElectedState,
    ensemble::{Ensemble, EnsembleRules, EnsembleState, Holder, JoinMode, JoinToken, MemberEntry, majority},
};

/// Nothing, until enough members are there.
pub fn first_state(
    assignment: &Assignment<Bootstrap>,
    rules: EnsembleRules,
    view: &View,
) -> Option<EnsembleState> {
    let first_member = &assignment.state.first_member;
    let fixed = view.wanted.iter().filter(|_| rules.has_fixed_members).cloned().collect();
    let ensemble =
        begin((first_member, JoinMode::Bootstraps), fixed, assignment.member_ids(), assignment, view)?;
    Some(EnsembleState { leadership: ElectedState::serving(first_member.clone()), ensemble })
}

/// With a fixed list, just so many of the `empty` members start with the first that every quorum includes the first.
pub fn begin<S>(
    (first, mode): (&MemberId, JoinMode),
    fixed: Vec<MemberName>,
    empty: impl Iterator<Item = MemberId>,
    assignment: &Assignment<S>,
    view: &View,
) -> Option<Ensemble> {
    let (join_token, needed) = (JoinToken(assignment.version), majority(fixed.len()));
    let is_fit =
        |it: &MemberId| it != first && fixed.contains(&it.name) && view.live_member(it, assignment).is_some();
    let members = [(first.clone(), mode)]
        .into_iter()
        .chain(empty.filter(is_fit).map(|member| (member, JoinMode::StartsWithFirst)));
    let entry = |(number, (MemberId { name, incarnation }, mode))| MemberEntry {
        name,
        id: None,
        votes: true,
        holder: Some(Holder { incarnation, join_token, mode, number }),
    };
    let entries: Vec<MemberEntry> = (1..).zip(members).take(needed).map(entry).collect();
    let entries_added = entries.last()?.holder.as_ref()?.number;
    (entries.len() == needed).then_some(Ensemble {
        entries,
        begun: join_token,
        entries_added,
        fixed,
        change: None,
        in_doubt: None,
    })
}
