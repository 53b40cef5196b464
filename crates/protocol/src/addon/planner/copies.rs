//! Which members hold an add-on's data. Its engine cannot be asked, so a member counts from when it joins until it
//! leaves or loses its volume.

use ballast_model::{Blocker, Code, MemberId};

use crate::{
    Assignment, GroupKind, View,
    addon::{ActionState, AddOnState},
    common::force,
    list,
};

/// The members that have joined with the volumes that they have now.
pub fn joined<S>(assignment: &Assignment<S>, state: &ActionState, view: &View) -> Vec<MemberId> {
    assignment.member_ids().filter(|it| view.with_volumes.contains(&it.name) && state.is_joined(it)).collect()
}

/// Whether there is data that removing the wrong member would destroy.
pub fn has_data(state: &ActionState, view: &View) -> bool {
    state.is_provisioned && !view.with_volumes.is_empty() && !view.wanted.is_empty()
}

/// The assignment that a member has on its volume.
fn stored_by<'a, S>(
    member: &MemberId,
    assignment: &'a Assignment<S>,
    view: &'a View,
) -> Option<&'a Assignment> {
    view.live_member(member, assignment)?.assignment.as_ref()
}

/// Whether a member with the data has stored that this one is a member. That shows that the data was still there, and
/// lets a rebuilt record undo the join.
pub fn may_join<S>(member: &MemberId, assignment: &Assignment<S>, state: &ActionState, view: &View) -> bool {
    let joined = joined(assignment, state, view);
    let mut stored = joined.iter().filter_map(|it| stored_by(it, assignment, view));
    !has_data(state, view) || stored.any(|it| it.is_member(member))
}

/// Whether the volumes of the members that have left may go. A report could predate the loss of its own volume, so a
/// member that stays must first have stored the assignment which says that they left.
pub fn may_dismiss<S>(assignment: &Assignment<S>, state: &ActionState, view: &View) -> bool {
    let joined = joined(assignment, state, view);
    let is_up_to_date =
        |member| stored_by(member, assignment, view).is_some_and(|it| it.version == assignment.version);
    !has_data(state, view) || joined.iter().any(|it| view.should_stay(&it.name) && is_up_to_date(it))
}

/// Why no member is known to have the data. `is_stalled` says that the engine elects nobody, or that an action fails.
fn loss<S>(assignment: &Assignment<S>, state: &ActionState, is_stalled: bool, view: &View) -> Option<String> {
    let joined = Vec::from_iter(joined(assignment, state, view).into_iter().map(|it| it.name));
    if joined.is_empty() {
        return Some("every member that had joined has lost its volume".into());
    }
    let why = format!("{} may have left, and every other member has lost its volume", list(&joined));
    (is_stalled && joined.iter().all(|name| state.is_changing(name))).then_some(why)
}

/// Says that the data is lost. If a person has given it up, the group is provisioned again.
pub fn check(assignment: &mut Assignment<AddOnState>, is_stalled: bool, view: &View) -> Result<(), Blocker> {
    let is_forced = force::spend(assignment, view);
    let state = &assignment.state.actions;
    let evidence = loss(assignment, state, is_stalled, view).filter(|_| has_data(state, view));
    let Some((mut evidence, member)) = evidence.zip(view.wanted.first()) else { return Ok(()) };
    // No action of an add-on takes a lost shard out of the others' engines.
    let can_start_over = matches!(&view.kind, GroupKind::AddOn { desired, .. } if !desired.is_shard);
    if is_forced && can_start_over {
        assignment.state.actions.start_over();
        return Ok(());
    }
    let kept = Vec::from_iter(assignment.members.keys().filter(|name| !view.wanted.contains(name)));
    if !kept.is_empty() {
        evidence += &format!("; the data may still be on {}", list(kept));
    }
    let blocker = Blocker::new(Code::DataLost, &view.group, evidence);
    Err(match can_start_over {
        true => blocker
            .with_line("To go on without the data:")
            .with_command(view.force(member, assignment.epoch())),
        false => blocker,
    })
}
