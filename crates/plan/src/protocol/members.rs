//! Who is in the group, and what each member is waiting for.

use ballast_model::{
    Assignment, Blocker, Code, Decider, MemberId, MemberName, Office, Report, State, Trouble,
    backup::Transfer,
};

use super::{View, view::belongs};
use crate::{appointed, elected};

pub fn admit(assignment: &mut Assignment, view: &View) {
    for name in view.heard.keys() {
        let has_place = view.wanted.contains(name) || assignment.members.contains_key(name);
        if let Some(report) = view.live(name).filter(|report| has_place && belongs(report, assignment)) {
            assignment.members.insert(name.clone(), report.incarnation.clone());
        }
    }
}

/// What keeps a member whose agent answers from doing its job.
pub fn member_blocker(
    name: &MemberName,
    report: &Report,
    assignment: Option<&Assignment>,
    view: &View,
) -> Option<Blocker> {
    let blocker = |code, evidence: &str| Some(Blocker::on_pod(code, name, evidence));
    if report.state == State::Foreign {
        let objections =
            report.inspection.iter().flat_map(|it| &it.objections).map(|(_, why)| format!("; {why}"));
        return blocker(
            Code::ForeignData,
            &format!(
                "its volume holds files that Ballast did not put there{}",
                objections.collect::<String>()
            ),
        );
    }
    let assignment = assignment?;
    if !belongs(report, assignment) {
        return blocker(Code::ForeignData, "its volume holds the data of another cluster");
    }
    let member = MemberId { name: name.clone(), incarnation: report.incarnation.clone() };
    let is_restored = assignment.office == Office::Founding && assignment.origin.restore().is_some();
    match (&report.backups.restore, &report.failure) {
        (Some(Transfer { obstacle: Some(why), .. }), _) => return blocker(Code::RestoreWaiting, why),
        (_, Some(failure)) if is_restored => return blocker(Code::RestoreFailed, &failure.evidence),
        (Some(transfer), None) => return blocker(Code::Restoring, &format!("{} read", transfer.progress)),
        _ => {}
    }
    match (&report.state, &report.failure) {
        (State::Copying(progress), _) if progress.done_bytes > 0 => {
            return blocker(Code::Copying, &format!("{progress} copied"));
        }
        (_, Some(failure)) => {
            let words = failure.evidence.to_lowercase();
            let code = match failure.trouble {
                _ if words.contains("no space left") => Code::DiskFull,
                _ if words.contains("out of memory") => Code::OutOfMemory,
                Trouble::Engine => Code::EngineError,
                Trouble::Memory => Code::OutOfMemory,
                Trouble::Replication => Code::ReplicationBroken,
            };
            return blocker(code, &format!("could not {}: {}", failure.action, failure.evidence));
        }
        (State::Ahead, _) => {
            let evidence = format!(
                "it holds writes that the primary, {}, has lost, as if that volume were an older snapshot",
                assignment.primary.name
            );
            return blocker(Code::PrimaryBehind, &evidence);
        }
        (State::Initializing, _) if let Some(source) = assignment.origin.source() => {
            return blocker(Code::Copying, &format!("copying the data of {}", source.host));
        }
        (State::Initializing, _) => return blocker(Code::Initializing, "creating the database"),
        (State::Copying(_), _) => return blocker(Code::Copying, "waiting for the primary's checkpoint"),
        (State::Diverged | State::Rewinding, _) => {
            return blocker(Code::Rewinding, "its log does not continue into the primary's");
        }
        _ => {}
    }
    match (assignment.office, assignment.decider) {
        (Office::Founding, _) if member == assignment.primary => {
            blocker(Code::Initializing, "creating the database")
        }
        (Office::Mirroring, _) => appointed::mirror::member_blocker(name, report, assignment),
        (Office::Held, Decider::Ballast) => appointed::member_blocker(&member, report, assignment, view),
        // The founder's or the election's blocker covers the whole group.
        (Office::Founding, _) | (_, Decider::Ballast) => None,
        (_, Decider::Engine) => elected::member_blocker(&member, report, assignment, view),
    }
}

/// What a member in this state is doing, for evidence.
pub fn describe(state: &State) -> &str {
    match state {
        State::Empty => "its volume is empty",
        State::Foreign => "its volume holds files that Ballast did not put there",
        State::Initializing => "it is creating the database",
        State::Joining(why) | State::Waiting(why) => why,
        State::Forfeited(_) => "its data is gone",
        State::Copying(_) => "it is copying the primary's data",
        State::Diverged | State::Rewinding => "its log does not continue into the primary's",
        State::Ahead => "it holds writes that the primary has lost",
        State::Stopped => "its server does not run",
        State::Starting => "its server is starting, and loading its data",
        State::Unresponsive => "its server does not answer",
        State::Fenced(_) => "it waits for a new primary",
        State::Standby { streaming: false, .. } => "it does not stream from the primary",
        State::Standby { open: false, .. } => "it is about to admit readers",
        State::Standby { .. } => "it follows the primary",
        State::Promoting => "it is taking over as primary",
        State::Primary(primary) if !primary.open => "writes wait until a replica holds its log",
        State::Primary(_) => "it runs as primary",
        State::Peer(peer) => match &peer.waits_for {
            Some(why) => why,
            None if peer.is_working => "its server works",
            None => "its server runs, and neither leads nor follows",
        },
    }
}
