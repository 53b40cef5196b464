//! Which volumes are members, and how their data compares.

use ballast_model::MemberId;

use crate::{Assignment, View, common::view::belongs};

/// Adds each wanted name whose agent answers. A new volume under a member's name replaces the old one.
pub fn admit<S>(assignment: &mut Assignment<S>, view: &View) {
    for name in view.reports.keys() {
        let has_place = view.wanted.contains(name) || assignment.members.contains_key(name);
        if let Some(report) = view.live(name).filter(|report| has_place && belongs(report, assignment)) {
            assignment.members.insert(name.clone(), report.incarnation.clone());
        }
    }
}

/// How many members are known to hold something that this one lacks.
pub fn count_ahead<S>(member: &MemberId, assignment: &Assignment<S>, view: &View) -> usize {
    let Some(report) = view.live_member(member, assignment) else { return 0 };
    let Some(own) = &report.replicated else { return 0 };
    // A former primary's replicas got everything from it, however much later they noted their offsets.
    let was_primary = report.last_primacy.is_some();
    let all = assignment.member_ids().filter_map(|it| view.live_member(&it, assignment)?.replicated.as_ref());
    all.filter(|other| own.is_behind(other) && !(was_primary && own.id == other.id)).count()
}
