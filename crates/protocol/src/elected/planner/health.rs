//! How the members of a self-electing group are doing, by their own reports.

use ballast_model::{Blocker, Code, MemberId};

use crate::{
    Assignment, GroupHealth, MemberState, Report, View, describe,
    elected::{ElectedPhase, ElectedState, Peer},
};

/// Only the engine can settle which of two primaries stays, and it never will if one has forgotten the others.
const TWO_PRIMARIES: &str = "If it does not pass in seconds, read both logs, save what only this member has, \
    and replace it with a forced RebuildInstance request.";

pub fn health<S>(assignment: &Assignment<S>, state: &ElectedState, view: &View) -> GroupHealth {
    let leads = view
        .peers(assignment)
        .any(|(member, peer)| member == state.primary && peer.is_primary() && peer.is_working);
    let primary = (leads && state.phase == ElectedPhase::Serving).then(|| state.primary.name.clone());
    let current =
        view.peers(assignment).filter(|(_, peer)| leads && peer.is_following() && peer.is_electable);
    GroupHealth::under(primary, current.map(|(member, _)| member.name).collect())
}

pub fn member_blocker(member: &MemberId, report: &Report, primary: Option<&MemberId>) -> Option<Blocker> {
    let (code, evidence) = match &report.state {
        MemberState::DataLost(_) => {
            (Code::Joining, "its data is gone, so it has to leave and join as a new member")
        }
        MemberState::Peer(Peer { waits_for: Some(why), .. })
        | MemberState::Joining(why)
        | MemberState::Waiting(why) => (Code::Joining, why.as_str()),
        MemberState::Peer(peer) if peer.is_primary() && primary != Some(member) => {
            let evidence = "it says that it is primary, and so does another";
            return Some(Blocker::on_pod(Code::Electing, &member.name, evidence).with_remedy(TWO_PRIMARIES));
        }
        MemberState::Peer(_) => return None,
        MemberState::Stopped
            if primary.is_some() && report.last_primacy.is_some_and(|it| !it.stopped_cleanly) =>
        {
            (Code::Electing, "it did not stop cleanly, and starts again once it is clear who leads")
        }
        state => (Code::EngineStarting, describe(state)),
    };
    Some(Blocker::on_pod(code, &member.name, evidence))
}
