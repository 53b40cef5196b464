//! When a healthy primary should be replaced and by whom, and the history of such changes.

use ballast_model::{Blocker, Code, Durability, Epoch, MemberId, MemberName, SWITCHOVER};

use crate::{
    Assignment, Cause, Decision, GroupHealth, MemberState, PendingChange, PrimaryChange, Record, View,
    common::logical_slots::uncopied,
};

const KEPT_CHANGES: usize = 10;

/// Why the primary should switch over, if it should.
pub fn cause(primary: &MemberName, epoch: Epoch, view: &View) -> Option<Cause> {
    view.departure(primary).or(requested(primary, epoch, view).map(|_| Cause::Requested))
}

/// The member that a person has asked for.
fn requested<'a>(primary: &MemberName, epoch: Epoch, view: &'a View) -> Option<&'a MemberName> {
    let request = view.requests.switchover.as_ref().filter(|it| it.epoch == epoch)?;
    Some(&request.member).filter(|member| *member != primary && view.wanted.contains(member))
}

/// The notice for a request that can never be carried out.
pub fn ignored_request(epoch: Epoch, view: &View) -> Option<Blocker> {
    let member = &view.requests.switchover.as_ref().filter(|it| it.epoch == epoch)?.member;
    let evidence = match view.kind.can_switch_over() {
        false => "this engine cannot be told whom to elect".to_owned(),
        true if !view.wanted.contains(member) => {
            format!("{member} is asked to take over, and is not a member")
        }
        true => return None,
    };
    Some(
        Blocker::new(Code::FieldIgnored, SWITCHOVER, evidence)
            .with_remedy("Remove the annotation to silence this."),
    )
}

/// The switchover to begin now, with its candidate. `own_cause` is one that only the calling planner knows of.
pub fn plan<S>(
    assignment: &Assignment<S>,
    health: &GroupHealth,
    view: &View,
    own_cause: Option<Cause>,
    decision: &mut Decision,
) -> Option<(Cause, MemberId)> {
    let epoch = assignment.epoch();
    decision.blockers.extend(ignored_request(epoch, view));
    let primary = health.primary.as_ref().filter(|_| view.kind.can_switch_over())?;
    let (cause, requested) = (cause(primary, epoch, view).or(own_cause)?, requested(primary, epoch, view));

    let candidates = assignment.member_ids().filter(|member| {
        (cause != Cause::Requested || requested == Some(&member.name))
            && health.current.contains(&member.name)
            && could_take_over(member, cause, assignment, view)
    });
    let (ready, copying): (Vec<_>, Vec<_>) =
        candidates.partition(|it| still_copying(&it.name, primary, view).is_none());
    let best = ready.into_iter().min_by_key(|member| view.departure(&member.name).is_some());
    // Only one thing is disturbed at a time, unless the primary's pod is about to go anyway.
    let is_quiet = health.pending_change != Some(PendingChange::Quorum) && !view.is_neighbour_switching_over;
    if let Some(candidate) = best.filter(|_| is_quiet || cause == Cause::PodDeleted) {
        return Some((cause, candidate));
    }

    let is_awaited = matches!(cause, Cause::Requested | Cause::ScaledIn | Cause::MemberRebuilt);
    let is_urgent = matches!(cause, Cause::NodeCordoned | Cause::PodDeleted);
    if is_awaited || is_urgent && !copying.is_empty() {
        let evidence = match requested {
            _ if view.is_neighbour_switching_over => "another shard is changing its primary".to_owned(),
            _ if let Some(MemberId { name, .. }) = copying.first()
                && let Some(words) = still_copying(name, primary, view) =>
            {
                format!("{name} {words}")
            }
            Some(member) => {
                format!("{member} is asked to take over, and is not a replica that has caught up")
            }
            None => "it is to be removed, and no member that stays has caught up".to_owned(),
        };
        decision.blockers.push(Blocker::on_pod(Code::SwitchoverWaiting, primary, evidence));
    }
    None
}

fn could_take_over<S>(member: &MemberId, cause: Cause, assignment: &Assignment<S>, view: &View) -> bool {
    let can_wait = matches!(
        cause,
        Cause::NodeCordoned
            | Cause::NodeCrowded
            | Cause::PodOutdated
            | Cause::SettingsChanged
            | Cause::Tidying
    );
    let is_better_placed =
        if can_wait { view.departure(&member.name).is_none() } else { !view.is_leaving(&member.name) };
    let is_replica = view
        .current(member, assignment)
        .is_some_and(|it| matches!(it.state, MemberState::Standby { .. } | MemberState::Peer(_)));
    // A member that is told to restart would stop as soon as it had taken over.
    is_better_placed && is_replica && !assignment.settings.is_restarting(&member.name)
}

/// What a replica has yet to copy besides the data, and would lose by taking over now.
pub(crate) fn still_copying(replica: &MemberName, primary: &MemberName, view: &View) -> Option<String> {
    let lacks_log = view.live(replica).is_some_and(|it| it.backups.lacks_log);
    uncopied(replica, primary, view)
        .or_else(|| lacks_log.then(|| "has yet to fetch the log that the archive lacks".to_owned()))
}

/// Ends the election, and adds it to the history.
pub fn note_change<S>(record: &mut Record<S>, from: MemberName, to: &MemberName, cause: Cause, view: &View) {
    if cause.is_failure() && view.durability == Durability::Async {
        record.deposed.insert(from.clone());
    }
    let changes = &mut record.primary_changes;
    changes.push(PrimaryChange {
        at: view.now,
        epoch: record.assignment.epoch(),
        from,
        to: to.clone(),
        cause,
    });
    changes.drain(..changes.len().saturating_sub(KEPT_CHANGES));
    record.election = None;
}
