//! A group of the members `a`, `b` and `c`.

use std::time::Duration;

use ballast_model::{Durability, Epoch, MemberId};
use ballast_protocol::{
    AssignmentVersion, GroupKind, GroupState, LastReport, MemberState, RecordEpoch,
    member::{Data, Member},
    *,
};
use jiff::Timestamp;

pub fn id(name: &str) -> MemberId {
    MemberId { name: name.into(), incarnation: format!("{name}-1").as_str().into() }
}

pub fn assignment(state: GroupState) -> Assignment {
    Assignment {
        lineage: "lineage".into(),
        version: AssignmentVersion { record_epoch: RecordEpoch { created: 1, epoch: Epoch(3) }, revision: 9 },
        members: ["a", "b", "c"].map(|name| (id(name).name, id(name).incarnation)).into(),
        settings: Settings::default(),
        origin: Default::default(),
        upgrade: None,
        import: None,
        as_source: None,
        paused: false,
        suspect_after_ms: 2000,
        state,
    }
}

/// The members that are listed have the record's assignment and are in that state. The rest are silent.
pub fn view(kind: GroupKind, record: &Record, states: &[(&str, MemberState)]) -> View {
    let reports = states.iter().map(|(name, state)| {
        let plain = Member::new(id(name), Some(record.assignment.clone()), Data::Usable, Duration::ZERO)
            .report(Duration::ZERO);
        let report = Report { state: state.clone(), is_stale: false, ..plain };
        (
            id(name).name,
            LastReport {
                report,
                link: Link::Open(Duration::ZERO),
                probed_for: Duration::ZERO,
                is_fresh: true,
            },
        )
    });
    View {
        durability: if kind.decider().is_ballast() { Durability::Preferred } else { Durability::Async },
        kind,
        group: "group".into(),
        commands: Default::default(),
        now: Timestamp::from_second(100).unwrap(),
        listening_for: Duration::from_secs(100),
        fresh_lineage: "fresh".into(),
        origin: Default::default(),
        first_parameters: Default::default(),
        wanted: record.assignment.members.keys().cloned().collect(),
        with_volumes: record.assignment.members.keys().cloned().collect(),
        departing: Default::default(),
        is_neighbour_switching_over: false,
        giver: Default::default(),
        suspect_after_ms: 2000,
        requests: Requests::default(),
        settings: Default::default(),
        reports: reports.collect(),
    }
}
