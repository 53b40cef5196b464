//! Who is in the group, and what each member is waiting for.

use ballast_model::{
    Assignment, Blocker, Code, Follower, MemberId, MemberName, Office, Primary, Report, State, Trouble,
};

use super::{View, view::belongs};

pub fn admit(assignment: &mut Assignment, view: &View) {
    for name in view.heard.keys() {
        let has_place = view.wanted.contains(name) || assignment.members.contains_key(name);
        if let Some(report) = view.live(name).filter(|report| has_place && belongs(report, assignment)) {
            assignment.members.insert(name.clone(), report.incarnation.clone());
        }
    }
}

/// A member that is no longer wanted may go once it holds nothing that the others lack.
pub fn dismiss(assignment: &mut Assignment, view: &View) {
    if serving_primary(assignment, view).is_some() {
        let is_needed = |member: &MemberId| *member == assignment.primary || assignment.is_witness(member);
        let staying =
            assignment.member_ids().filter(|member| view.wanted.contains(&member.name) || is_needed(member));
        assignment.members = staying.map(|member| (member.name, member.incarnation)).collect();
    }
}

/// The recorded primary's state, if it admits clients.
pub fn serving_primary<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a Primary> {
    promoted_primary(assignment, view).filter(|primary| primary.open)
}

/// The recorded primary's state, even while it still turns clients away.
pub fn promoted_primary<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a Primary> {
    match &view.current(&assignment.primary, assignment)?.state {
        State::Primary(primary) if assignment.office == Office::Held => Some(primary),
        _ => None,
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
        return blocker(Code::ForeignData, "its volume holds files that Ballast did not put there");
    }
    let assignment = assignment?;
    if !belongs(report, assignment) {
        return blocker(Code::ForeignData, "its volume holds the data of another cluster");
    }
    let member = MemberId { name: name.clone(), incarnation: report.incarnation.clone() };
    match (&report.state, &report.failure) {
        (State::Copying(progress), _) if progress.done_bytes > 0 => {
            return blocker(
                Code::Copying,
                &format!("{} of {} MiB copied", progress.done_bytes >> 20, progress.total_bytes >> 20),
            );
        }
        (_, Some(failure)) => {
            let code = match failure.trouble {
                _ if failure.evidence.contains("No space left") => Code::DiskFull,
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
        (State::Initializing, _) => return blocker(Code::Initializing, "creating the database"),
        (State::Copying(_), _) => return blocker(Code::Copying, "waiting for the primary's checkpoint"),
        (State::Diverged | State::Rewinding, _) => {
            return blocker(Code::Rewinding, "its log does not continue into the primary's");
        }
        _ => {}
    }
    match assignment.office {
        Office::Founding if member == assignment.primary => {
            blocker(Code::Initializing, "creating the database")
        }
        Office::Held if member == assignment.primary => primary_blocker(name, assignment, view),
        Office::Held => replica_blocker(&member, report, assignment, view),
        // The founder's or the election's blocker covers the whole group.
        Office::Founding | Office::Yielding | Office::Vacant => None,
    }
}

fn primary_blocker(name: &MemberName, assignment: &Assignment, view: &View) -> Option<Blocker> {
    let (code, evidence) = match view.current(&assignment.primary, assignment).map(|report| &report.state) {
        Some(State::Primary(primary)) if !primary.open || assignment.witnesses.members.is_empty() => {
            (Code::AwaitingMembers, "writes wait until a replica holds its log")
        }
        Some(State::Primary(primary)) if !primary.accounts_applied => {
            (Code::EngineStarting, "setting up the accounts")
        }
        Some(State::Primary(_)) if !assignment.outgoing.is_empty() => {
            (Code::AwaitingMembers, "its witnesses are changing")
        }
        Some(State::Primary(_))
            if assignment.witnesses.is_alone(&assignment.primary) && view.wanted.len() > 1 =>
        {
            (Code::RunningAlone, "no replica is streaming, so commits wait for none")
        }
        Some(State::Primary(_)) => return None,
        Some(State::Promoting) => (Code::Electing, "it is taking over as primary"),
        _ => (Code::EngineStarting, "the primary is starting, and replaying its log"),
    };
    Some(Blocker::on_pod(code, name, evidence))
}

fn replica_blocker(
    member: &MemberId,
    report: &Report,
    assignment: &Assignment,
    view: &View,
) -> Option<Blocker> {
    let primary = &assignment.primary.name;
    let State::Primary(state) = &view.current(&assignment.primary, assignment)?.state else { return None };
    let (code, evidence) = match state.followers.get(&member.incarnation) {
        _ if report.primary_silent => {
            (Code::ReplicationBroken, format!("it hears nothing from the primary, {primary}"))
        }
        Some(_) if !assignment.is_witness(member) => {
            (Code::EngineStarting, "it is becoming a witness".to_owned())
        }
        Some(_) if matches!(report.state, State::Standby { open: false, .. }) => {
            (Code::EngineStarting, "it is about to admit readers".to_owned())
        }
        // The primary goes on listing a replica that is shutting down.
        Some(_) if !matches!(report.state, State::Standby { .. }) => {
            (Code::EngineStarting, "its server is restarting".to_owned())
        }
        Some(Follower::Current) => return None,
        Some(Follower::Lagging) => {
            (Code::ReplicaLagging, "it is more than 10 s behind in applying the log".to_owned())
        }
        None => (Code::EngineStarting, format!("it is catching up with the primary, {primary}")),
    };
    Some(Blocker::on_pod(code, &member.name, evidence))
}
