//! Words for blockers that several kinds of group share.

use ballast_model::{Blocker, Code, MemberId};

use crate::{Assignment, MemberState, View};

/// Joins names as "a, b and c".
pub fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => "nobody".into(),
    }
}

/// What a member in this state is doing.
pub fn describe(state: &MemberState) -> &str {
    match state {
        MemberState::Empty => "its volume is empty",
        MemberState::Foreign => "its volume holds files that Ballast did not put there",
        MemberState::Initializing => "it is creating the database",
        MemberState::Joining(why) | MemberState::Waiting(why) => why,
        MemberState::DataLost(_) => "its data is gone",
        MemberState::Copying(_) => "it is copying the primary's data",
        MemberState::Diverged | MemberState::Rewinding => "its log does not continue into the primary's",
        MemberState::Ahead => "it holds writes that the primary has lost",
        MemberState::Stopped => "its server does not run",
        MemberState::Starting => "its server is starting, and loading its data",
        MemberState::Unresponsive => "its server does not answer",
        MemberState::Fenced(_) => "it waits for a new primary",
        MemberState::Standby { streaming: false, .. } => "it does not stream from the primary",
        MemberState::Standby { open: false, .. } => "it is about to admit readers",
        MemberState::Standby { .. } => "it follows the primary",
        MemberState::Promoting => "it is taking over as primary",
        MemberState::Primary(primary) if !primary.open => "writes wait until a replica holds its log",
        MemberState::Primary(_) => "it runs as primary",
        MemberState::Peer(peer) => match &peer.waits_for {
            Some(why) => why,
            None if peer.is_working => "its server works",
            None => "its server runs, and neither leads nor follows",
        },
    }
}

/// Says that writes may exist only on members that are missing. The remedy offers to promote the survivor that `rank`
/// puts highest.
pub fn members_missing<S, R: Ord>(
    assignment: &Assignment<S>,
    view: &View,
    evidence: String,
    rank: impl Fn(&MemberId) -> R,
) -> Blocker {
    let blocker = Blocker::new(Code::WitnessMissing, &view.group, evidence);
    let survivors = assignment.member_ids().filter(|member| view.holds_data(member, assignment));
    let Some(MemberId { name, .. }) = survivors.max_by_key(rank) else { return blocker };
    blocker
        .with_line(format_args!(
            "If they are gone for good, force a promotion. That loses for ever every write that {name} has not received:"
        ))
        .with_command(view.force(&name, assignment.epoch()))
}
