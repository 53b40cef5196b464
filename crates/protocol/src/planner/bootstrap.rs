//! Creating a group's record and its first data, once.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{
    Blocker, Code, Decider, Epoch, InheritedData, MemberId, MemberName, Origin, true_primary,
};

use crate::{
    Assignment, AssignmentVersion, Bootstrap, Cause, Decision, GroupKind, GroupState, MemberState, Record,
    RecordEpoch, Report, Settings, View,
    addon::Leadership,
    appointed::{self, ImportStage, StandbyPhase, StandbyState},
    common::{force, membership},
    elected::ElectedState,
    ensemble, list,
    planner::kind,
};

/// How long a new operator gives a first member to connect before it picks another.
const FIRST_MEMBER_PATIENCE: Duration = Duration::from_secs(10);

/// Bootstraps the group only when every volume has reported that it is empty.
pub fn attempt(view: &View, decision: &mut Decision) -> Result<Record, Blocker> {
    let is_unknown = |name: &&MemberName| {
        !view.is_fresh(name) || view.live(name).is_some_and(|it| it.state == MemberState::Foreign)
    };
    let unknown: Vec<_> = view.wanted.union(&view.with_volumes).filter(is_unknown).collect();
    if !unknown.is_empty() {
        decision.refresh_reports(view);
        let evidence =
            format!("nothing is created until the volumes of {} are known to be empty", list(unknown));
        return Err(Blocker::new(Code::AwaitingMembers, &view.group, evidence));
    }
    let (first_member, origin) = first_data(view)?;
    let earlier = view
        .reports
        .values()
        .filter_map(|last| Some(last.report.assignment.as_ref()?.record_epoch().created + 1));
    let created = earlier.fold(view.now.as_second(), i64::max);
    let mut assignment = Assignment {
        lineage: view.fresh_lineage.clone(),
        version: AssignmentVersion { record_epoch: RecordEpoch { created, epoch: Epoch(1) }, revision: 1 },
        members: BTreeMap::new(),
        settings: Settings { accepted: view.first_parameters.clone(), ..Settings::default() },
        origin,
        upgrade: None,
        import: None,
        as_source: None,
        paused: view.requests.paused,
        suspect_after_ms: view.suspect_after_ms,
        state: GroupState::Bootstrapping(Bootstrap { first_member, decider: view.kind.decider() }),
    };
    membership::admit(&mut assignment, view);
    Ok(Record::new(assignment))
}

/// Which member gets the first data, and from where.
fn first_data(view: &View) -> Result<(MemberId, Origin), Blocker> {
    let inherited: BTreeMap<_, _> = view
        .reports
        .iter()
        .filter_map(|(name, it)| Some((name, it.report.inspection.as_ref()?.data.as_ref()?)))
        .collect();
    if inherited.is_empty() {
        let nobody = || Blocker::new(Code::AwaitingMembers, &view.group, "it has no member to bootstrap on");
        return Ok((first_member(view, |_| true).ok_or_else(nobody)?, view.origin.clone()));
    }
    let refusal = |evidence| Blocker::new(Code::MoveInRefused, &view.group, evidence);
    Ok((inherited_primary(&inherited, view).map_err(refusal)?, Origin::Inherited))
}

/// The one of another operator's volumes that the group is bootstrapped on.
pub fn inherited_primary(
    inherited: &BTreeMap<&MemberName, &InheritedData>,
    view: &View,
) -> Result<MemberId, String> {
    let name = true_primary(inherited)?;
    let report = view.live(name).filter(|_| view.wanted.contains(name));
    let report =
        report.ok_or(format!("{name} was primary, and the spec has too few replicas to include it"))?;
    Ok(MemberId { name: name.clone(), incarnation: report.incarnation.clone() })
}

/// Whether a member would refuse this bootstrap, because a record that has since been lost gave it a later one.
pub fn is_outranked(assignment: &Assignment, view: &View) -> bool {
    let mut held = view.reports.values().filter_map(|last| last.report.assignment.as_ref());
    !assignment.is_bootstrapped()
        && held.any(|held| held.lineage != assignment.lineage && held.version >= assignment.version)
}

pub fn advance(mut record: Record<Bootstrap>, view: &View) -> Record {
    let assignment = &mut record.assignment;
    assignment.members.retain(|name, _| view.wanted.contains(name));
    let is_member = assignment.is_member(&assignment.state.first_member);
    let is_lost = view.live(&assignment.state.first_member.name).is_none()
        && view.listening_for > FIRST_MEMBER_PATIENCE;
    let report = view.current(&assignment.state.first_member, assignment);

    if let Some(epoch) = report.filter(|_| is_member).and_then(|report| first_epoch(report, assignment)) {
        assignment.set_epoch(epoch);
        assignment.import = assignment.origin.import().map(|_| ImportStage::Following);
        if let Some(state) = first_state(assignment, view) {
            return begin(record.with_state(state), view);
        }
    } else if assignment.origin == Origin::Inherited {
        // No other volume can stand in for the one that was primary.
    } else if assignment.origin != view.origin && report.is_none_or(|it| !it.state.holds_data()) {
        assignment.origin = view.origin.clone();
    } else if let Some(first_member) =
        first_member(view, |it| assignment.is_member(it)).filter(|_| is_lost || !is_member)
    {
        assignment.state.first_member = first_member;
    }
    record.map_state(GroupState::Bootstrapping)
}

/// A forced promotion that is there already came with the manifest, so its epoch ends before anyone is served.
fn begin(mut record: Record, view: &View) -> Record {
    match record.assignment.state.clone() {
        GroupState::Appointed(state) if view.requests.forced_in(record.assignment.epoch()).is_some() => {
            appointed::planner::skip_epoch(record.with_state(state), Cause::NeedlessForce, view)
        }
        _ => {
            force::spend(&mut record.assignment, view);
            record
        }
    }
}

/// The epoch that the group begins in, once the first member has its data.
fn first_epoch(first_member: &Report, assignment: &Assignment<Bootstrap>) -> Option<Epoch> {
    first_member
        .assignment
        .as_ref()
        .filter(|held| held.version == assignment.version && first_member.state.holds_data())?;
    match first_member.state {
        MemberState::Fenced(end) => Some(end.epoch),
        _ => (!assignment.origin.continues_a_log()).then_some(assignment.epoch()),
    }
}

/// Nothing, while an ensemble has too few members to begin.
fn first_state(assignment: &Assignment<Bootstrap>, view: &View) -> Option<GroupState> {
    let first_member = assignment.state.first_member.clone();
    Some(match (assignment.state.decider, &view.kind) {
        (Decider::Ballast, _) if matches!(assignment.origin, Origin::Standby(_)) => {
            GroupState::Standby(StandbyState { leader: first_member, phase: StandbyPhase::Following })
        }
        (Decider::Ballast, _) => GroupState::Appointed(appointed::planner::first_state(first_member, view)),
        (Decider::Engine, GroupKind::Ensemble(rules)) => {
            GroupState::Ensemble(ensemble::planner::first_state(assignment, *rules, view)?)
        }
        (Decider::Engine, kind) => {
            kind::of_kind(Leadership::Elected(ElectedState::serving(first_member)), Box::default(), kind)
        }
    })
}

fn first_member(view: &View, is_eligible: impl Fn(&MemberId) -> bool) -> Option<MemberId> {
    let live = view.wanted.iter().filter_map(|name| {
        Some(MemberId { name: name.clone(), incarnation: view.live(name)?.incarnation.clone() })
    });
    live.filter(is_eligible).min_by_key(|member| view.departure(&member.name).is_some())
}
