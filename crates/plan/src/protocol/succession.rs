//! Who should relieve a healthy primary, and the record of those who did.

use ballast_api::labels::SWITCHOVER;
use ballast_model::{
    Assignment, Blocker, Cause, Code, Durability, MemberId, MemberName, Record, State, Succession, Takeover,
};

use super::{Decision, Standing, View, logical_slots::uncopied};

const KEPT: usize = 10;

/// Why the primary should hand over, if it should.
pub fn cause(assignment: &Assignment, view: &View) -> Option<Cause> {
    view.departure(&assignment.primary.name).or(request(assignment, view).map(|_| Cause::Requested))
}

fn request<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a Takeover> {
    let request = view.requests.switchover.as_ref();
    request.filter(|it| {
        it.epoch == assignment.epoch()
            && it.member != assignment.primary.name
            && view.wanted.contains(&it.member)
    })
}

/// The handover to begin now, if any.
pub fn plan(
    assignment: &Assignment,
    view: &View,
    own_cause: Option<Cause>,
    decision: &mut Decision,
) -> Option<(Cause, MemberId)> {
    let asked = view.requests.switchover.as_ref().filter(|it| it.epoch == assignment.epoch());
    let ignored = |evidence: &str| {
        Blocker::new(Code::FieldIgnored, SWITCHOVER, evidence)
            .with_remedy("Remove the annotation to silence this.")
    };
    if view.family.never_hands_over {
        let evidence = "this engine cannot be told whom to elect";
        decision.blockers.extend(asked.map(|_| ignored(evidence)));
        return None;
    }
    if let Some(stray) = asked.filter(|it| !view.wanted.contains(&it.member)) {
        let evidence = format!("{} is asked to take over, and is not a member", stray.member);
        decision.blockers.push(ignored(&evidence));
    }
    let (cause, request) = (cause(assignment, view).or(own_cause)?, request(assignment, view));
    let standing = Some(Standing::of(assignment, view)).filter(|it| it.primary.is_some())?;
    let is_optional = matches!(
        cause,
        Cause::NodeCordoned
            | Cause::NodeCrowded
            | Cause::PodOutdated
            | Cause::SettingsChanged
            | Cause::Tidying
    );
    let candidates = assignment.member_ids().filter(|member| {
        let name = &member.name;
        let is_better_placed =
            if is_optional { view.departure(name).is_none() } else { !view.is_leaving(name) };
        let is_asked_for = cause != Cause::Requested || request.is_some_and(|it| it.member == *name);
        let is_standby = view
            .current(member, assignment)
            .is_some_and(|it| matches!(it.state, State::Standby { .. } | State::Peer(_)));
        // It would stop as soon as it had taken over.
        let is_restarting = assignment.settings.restart.as_ref().is_some_and(|it| it.member == *name);
        is_better_placed && is_asked_for && standing.current.contains(name) && is_standby && !is_restarting
    });
    let (ready, copying): (Vec<_>, Vec<_>) =
        candidates.partition(|it| lack(&it.name, assignment, view).is_none());
    let candidate = ready.into_iter().min_by_key(|member| view.departure(&member.name).is_some());
    // Unless time is short, only one thing is disturbed at a time.
    let is_quiet = assignment.outgoing.is_empty() && !view.family.neighbour_elects;
    let heir = candidate.filter(|_| is_quiet || cause == Cause::PodDeleted);
    let is_awaited = matches!(cause, Cause::Requested | Cause::ScaledIn | Cause::MemberRebuilt);
    let is_urgent = matches!(cause, Cause::NodeCordoned | Cause::PodDeleted);
    if heir.is_none() && (is_awaited || is_urgent && !copying.is_empty()) {
        let evidence = match request {
            _ if view.family.neighbour_elects => "another shard is changing its primary".to_owned(),
            _ if let Some(MemberId { name, .. }) = copying.first()
                && let Some(words) = lack(name, assignment, view) =>
            {
                format!("{name} {words}")
            }
            Some(request) => {
                format!("{} is asked to take over, and is not a replica that has caught up", request.member)
            }
            None => "it is to be removed, and no member that stays has caught up".to_owned(),
        };
        decision.blockers.push(Blocker::on_pod(Code::SwitchoverWaiting, &assignment.primary.name, evidence));
    }
    Some((cause, heir?))
}

/// What a replica has yet to get besides the data, and would lose by taking over now.
fn lack(replica: &MemberName, assignment: &Assignment, view: &View) -> Option<String> {
    let lacks_log = view.live(replica).is_some_and(|it| it.backups.lacks_log);
    uncopied(replica, assignment, view)
        .or_else(|| lacks_log.then(|| "has yet to fetch the log that the archive lacks".to_owned()))
}

/// Ends the election. Call it while the record still names the former primary.
pub fn note(record: &mut Record, winner: &MemberId, cause: Cause, view: &View) {
    record.successions.push(Succession {
        at: view.now,
        epoch: record.assignment.epoch(),
        from: record.assignment.primary.name.clone(),
        to: winner.name.clone(),
        cause,
    });
    record.successions.drain(..record.successions.len().saturating_sub(KEPT));
    record.election = None;
    if cause.is_failure() && view.durability == Durability::Async {
        record.deposed.insert(record.assignment.primary.name.clone());
    }
}
