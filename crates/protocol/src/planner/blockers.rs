//! What keeps a member whose agent answers from doing its job.

use ballast_model::{Blocker, Code, MemberId, MemberName, backup::Transfer};

use crate::{
    Assignment, Failure, GroupState, MemberState, Report, Trouble, View, addon, appointed,
    common::view::belongs, describe, elected, ensemble,
};

pub fn member_blocker(
    name: &MemberName,
    report: &Report,
    assignment: Option<&Assignment>,
    view: &View,
) -> Option<Blocker> {
    if report.state == MemberState::Foreign {
        let objections =
            report.inspection.iter().flat_map(|it| &it.objections).map(|(_, why)| format!("; {why}"));
        let evidence = format!("{}{}", describe(&report.state), objections.collect::<String>());
        return Some(Blocker::on_pod(Code::ForeignData, name, evidence));
    }
    let assignment = assignment?;
    if let Some((code, evidence)) = in_any_group(report, assignment) {
        return Some(Blocker::on_pod(code, name, evidence));
    }
    let member = MemberId { name: name.clone(), incarnation: report.incarnation.clone() };
    let of_peer = || elected::planner::member_blocker(&member, report, assignment.primary());
    match &assignment.state {
        // The first member's blocker covers the whole group.
        GroupState::Bootstrapping(bootstrap) => (member == bootstrap.first_member)
            .then(|| Blocker::on_pod(Code::Initializing, name, "creating the database")),
        GroupState::Appointed(state) => {
            appointed::planner::member_blocker(&member, report, assignment, state, view)
        }
        GroupState::Standby(state) => {
            appointed::planner::standby::member_blocker(name, report, &assignment.origin, state)
        }
        GroupState::Ensemble(_) => ensemble::planner::alarm(name, report).or_else(of_peer),
        GroupState::AddOn(_) => addon::planner::failed_probe(name, report).or_else(of_peer),
        GroupState::Elected(_) | GroupState::Leaderless(_) => of_peer(),
    }
}

fn in_any_group(report: &Report, assignment: &Assignment) -> Option<(Code, String)> {
    if report.assignment.as_ref().is_some_and(|held| assignment.supersedes(held)) {
        return Some((
            Code::Rebuilding,
            "its volume has the data from before the upgrade, and is replaced".into(),
        ));
    }
    if !belongs(report, assignment) {
        return Some((Code::ForeignData, "its volume holds the data of another cluster".into()));
    }
    let is_restoring = !assignment.is_bootstrapped() && assignment.origin.restore().is_some();
    Some(match (&report.backups.restore, &report.failure, &report.state) {
        (Some(Transfer { obstacle: Some(why), .. }), ..) => (Code::RestoreWaiting, why.clone()),
        (_, Some(failure), _) if is_restoring => (Code::RestoreFailed, failure.evidence.clone()),
        (Some(transfer), None, _) => (Code::Restoring, format!("{} read", transfer.progress)),
        (.., MemberState::Copying(progress)) if progress.done_bytes > 0 => {
            (Code::Copying, format!("{progress} copied"))
        }
        (_, Some(failure), _) => {
            (code_of(failure), format!("could not {}: {}", failure.action, failure.evidence))
        }
        (.., MemberState::Ahead) => {
            let primary = assignment.primary_name()?;
            let evidence = format!(
                "it holds writes that the primary, {primary}, has lost, as if that volume were an older snapshot"
            );
            (Code::PrimaryBehind, evidence)
        }
        (.., MemberState::Initializing) => match assignment.origin.source() {
            Some(source) => (Code::Copying, format!("copying the data of {}", source.host)),
            None => (Code::Initializing, "creating the database".into()),
        },
        (.., MemberState::Copying(_)) => (Code::Copying, "waiting for the primary's checkpoint".into()),
        (.., state @ (MemberState::Diverged | MemberState::Rewinding)) => {
            (Code::Rewinding, describe(state).into())
        }
        _ => return None,
    })
}

fn code_of(failure: &Failure) -> Code {
    let words = failure.evidence.to_lowercase();
    match failure.trouble {
        _ if words.contains("no space left") => Code::DiskFull,
        _ if words.contains("out of memory") => Code::OutOfMemory,
        Trouble::Engine => Code::EngineError,
        Trouble::Memory => Code::OutOfMemory,
        Trouble::Replication => Code::ReplicationBroken,
    }
}
