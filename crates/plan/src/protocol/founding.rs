//! Creating a group's first data, once.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{
    Assignment, Blocker, Code, Decider, Epoch, Format, Heritage, MemberId, MemberName, Office, Origin,
    Quorum, Record, Settings, Stamp, State, Term, true_primary,
};

use super::{Decision, View, list, members};
use crate::{appointed, elected};

/// How long a new operator gives a founder to connect before it picks another.
const FOUNDER_PATIENCE: Duration = Duration::from_secs(10);

/// Founds the group only when every volume has shown itself to be empty.
pub fn attempt(view: &View, decision: &mut Decision) -> Result<Record, Blocker> {
    let expected = view.wanted.union(&view.with_volumes);
    let unknown: Vec<_> = expected
        .filter(|name| !view.is_vouched(name) || view.live(name).is_some_and(|it| it.state == State::Foreign))
        .collect();
    if !unknown.is_empty() {
        decision.ask_to_vouch(view);
        let evidence =
            format!("nothing is created until the volumes of {} are known to be empty", list(unknown));
        return Err(Blocker::new(Code::AwaitingMembers, &view.group, evidence));
    }
    let inherited: BTreeMap<_, _> = view
        .heard
        .iter()
        .filter_map(|(name, it)| Some((name, it.report.inspection.as_ref()?.data.as_ref()?)))
        .collect();
    let (founder, origin) = match inherited.is_empty() {
        true => {
            let nobody =
                || Blocker::new(Code::AwaitingMembers, &view.group, "it has no member to be founded on");
            (founder(view, None).ok_or_else(nobody)?, view.family.origin.clone())
        }
        false => {
            let refusal = |evidence| Blocker::new(Code::MoveInRefused, &view.group, evidence);
            (heir(&inherited, view).map_err(refusal)?, Origin::Inherited)
        }
    };
    let earlier =
        view.heard.values().filter_map(|heard| Some(heard.report.assignment.as_ref()?.term().made + 1));
    let made = earlier.fold(view.now.as_second(), i64::max);
    let mut assignment = Assignment {
        lineage: view.fresh_lineage.clone(),
        stamp: Stamp { term: Term { made, epoch: Epoch(1) }, revision: 1 },
        witnesses: Quorum::alone(&founder),
        primary: founder,
        office: Office::Founding,
        outgoing: Vec::new(),
        members: BTreeMap::new(),
        leaseholders: Default::default(),
        suspect_after_ms: view.suspect_after_ms,
        paused: view.requests.paused,
        settings: Settings { accepted: view.family.first_parameters.clone(), ..Settings::default() },
        origin,
        decider: view.family.decider,
        heir: None,
        ensemble: None,
        agenda: None,
    };
    members::admit(&mut assignment, view);
    Ok(Record {
        format: Format,
        assignment,
        election: None,
        successions: Vec::new(),
        refusal: None,
        engine_term: None,
        hush: None,
        damaged: Default::default(),
        deposed: Default::default(),
    })
}

/// The volume that a group of inherited ones is founded on.
pub fn heir(inherited: &BTreeMap<&MemberName, &Heritage>, view: &View) -> Result<MemberId, String> {
    let name = true_primary(inherited)?;
    let report = view.live(name).filter(|_| view.wanted.contains(name));
    let report =
        report.ok_or(format!("{name} was primary, and the spec has too few replicas to include it"))?;
    Ok(MemberId { name: name.clone(), incarnation: report.incarnation.clone() })
}

/// A member refuses a founding that is no later than one it was told of by a record since lost.
pub fn is_outranked(assignment: &Assignment, view: &View) -> bool {
    let mut held = view.heard.values().filter_map(|heard| heard.report.assignment.as_ref());
    !assignment.is_bootstrapped()
        && held.any(|held| held.lineage != assignment.lineage && held.stamp >= assignment.stamp)
}

pub fn advance(assignment: &mut Assignment, view: &View) {
    assignment.members.retain(|name, _| view.wanted.contains(name));
    let is_inherited = assignment.origin == Origin::Inherited;
    let report = view.current(&assignment.primary, assignment);
    let first_epoch = match report.map(|report| &report.state) {
        Some(State::Fenced(end)) => Some(end.epoch),
        _ => (!assignment.origin.continues_a_log()).then_some(assignment.epoch()),
    };
    let is_done = report.is_some_and(|report| {
        report.state.holds_data()
            && report.assignment.as_ref().is_some_and(|held| held.stamp == assignment.stamp)
    });
    let is_member = assignment.is_member(&assignment.primary);
    let is_lost = view.live(&assignment.primary.name).is_none() && view.listening_for > FOUNDER_PATIENCE;
    if let Some(epoch) = first_epoch.filter(|_| is_done && is_member) {
        assignment.stamp.term.epoch = epoch;
        match assignment.decider {
            Decider::Ballast if matches!(assignment.origin, Origin::Standby(_)) => {
                appointed::mirror::take_office(assignment)
            }
            Decider::Ballast => {
                assignment.office = Office::Held;
                appointed::take_office(assignment, view)
            }
            Decider::Engine => elected::take_office(assignment, view),
        }
    } else if is_inherited {
        // No other volume can stand in for the one that was primary.
    } else if assignment.origin != view.family.origin && report.is_none_or(|it| !it.state.holds_data()) {
        assignment.origin = view.family.origin.clone();
    } else if let Some(founder) = founder(view, Some(assignment)).filter(|_| is_lost || !is_member) {
        assignment.witnesses = Quorum::alone(&founder);
        assignment.primary = founder;
    }
}

fn founder(view: &View, assignment: Option<&Assignment>) -> Option<MemberId> {
    let live = view.wanted.iter().filter_map(|name| {
        Some(MemberId { name: name.clone(), incarnation: view.live(name)?.incarnation.clone() })
    });
    live.filter(|member| assignment.is_none_or(|assignment| assignment.is_member(member)))
        .min_by_key(|member| view.departure(&member.name).is_some())
}
