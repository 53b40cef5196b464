//! Moving the role off a healthy primary. It yields first, so that its replicas get its whole log.

use ballast_model::{Blocker, Cause, Code, Election, Follower, Office, Record, State};

use super::{Decision, View, election, failure, serving_primary};

pub fn consider(record: &mut Record, view: &View, own_cause: Option<Cause>, decision: &mut Decision) {
    let assignment = &record.assignment;
    let primary = &assignment.primary;
    let request = view
        .requests
        .switchover
        .as_ref()
        .filter(|it| it.epoch == assignment.epoch() && it.member != primary.name);
    let Some(cause) = view.departure(&primary.name).or(request.map(|_| Cause::Requested)).or(own_cause)
    else {
        return;
    };
    let Some(state) = serving_primary(assignment, view) else { return };
    let is_optional = matches!(cause, Cause::NodeCordoned | Cause::PodOutdated | Cause::SettingsChanged);
    let candidates = assignment.member_ids().filter(|member| {
        let name = &member.name;
        let is_better_placed =
            if is_optional { view.departure(name).is_none() } else { !view.is_leaving(name) };
        let is_asked_for = cause != Cause::Requested || request.is_some_and(|it| it.member == *name);
        let is_current = state.followers.get(&member.incarnation) == Some(&Follower::Current);
        let is_standby =
            view.current(member, assignment).is_some_and(|it| matches!(it.state, State::Standby { .. }));
        is_better_placed && is_asked_for && is_current && is_standby
    });
    let candidate = candidates.min_by_key(|member| view.departure(&member.name).is_some());
    // Unless time is short, a change of witnesses finishes first: only one thing is disturbed at a time.
    match candidate.filter(|_| assignment.outgoing.is_empty() || cause == Cause::PodDeleted) {
        Some(candidate) => {
            record.election = Some(Election { cause, since: view.now, favourite: Some(candidate.name) });
            record.assignment.office = Office::Yielding;
        }
        None if matches!(cause, Cause::Requested | Cause::ScaledIn | Cause::MemberRebuilt) => {
            let evidence = match request {
                Some(request) => format!(
                    "{} is asked to take over, and is not a replica that has caught up",
                    request.member
                ),
                None => "it is to be removed, and no member that stays has caught up".to_owned(),
            };
            decision.blockers.push(Blocker::on_pod(Code::SwitchoverWaiting, &primary.name, evidence));
        }
        None => {}
    }
}

pub fn complete(record: &mut Record, view: &View, decision: &mut Decision) {
    let assignment = &record.assignment;
    let report = view.current(&assignment.primary, assignment);
    let has_stopped =
        report.is_some_and(|report| report.state == State::Stopped || !report.state.holds_data());
    let is_hung = report.is_some_and(|report| report.state == State::Unresponsive);
    let is_lost =
        !assignment.is_member(&assignment.primary) || failure::is_unreachable(assignment, view, 0, decision);
    let planned = record.election.clone().unwrap_or(Election {
        cause: Cause::Requested,
        since: view.now,
        favourite: None,
    });
    if has_stopped || is_hung || is_lost {
        return election::open(record, Election { since: view.now, ..planned });
    }
    let evidence = format!("{:?}: it is shutting down, so that a replica can take over", planned.cause);
    decision.blockers.push(Blocker::on_pod(Code::Electing, &assignment.primary.name, evidence));
}
