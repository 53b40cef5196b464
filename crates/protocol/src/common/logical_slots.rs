//! Which members could take over without losing a logical replication slot.

use std::collections::BTreeSet;

use ballast_model::{Blocker, Code, MemberName};

use crate::{Assignment, LogicalSlots, View};

fn of<'a>(member: &MemberName, view: &'a View) -> Option<&'a LogicalSlots> {
    view.live(member)?.logical_slots.as_ref()
}

/// Names the primary's slots that a replica does not hold. A replica whose agent reports no slots is not waited for.
pub fn uncopied(replica: &MemberName, primary: &MemberName, view: &View) -> Option<String> {
    let own = of(replica, view)?;
    let missing = of(primary, view).into_iter().flat_map(|it| it.held.difference(&own.held));
    let describe = |name: &String| match own.copying.get(name) {
        Some(why) => format!("{name} ({why})"),
        None => name.clone(),
    };
    let names: Vec<String> =
        BTreeSet::from_iter(missing.chain(own.copying.keys())).into_iter().map(describe).collect();
    (!names.is_empty()).then(|| format!("has no copy yet of the logical slot {}", names.join(", or of ")))
}

/// Whether a member holds each slot that any of the others does.
pub fn holds_all<'a>(
    member: &MemberName,
    mut others: impl Iterator<Item = &'a MemberName>,
    view: &View,
) -> bool {
    of(member, view)
        .is_none_or(|own| others.all(|it| of(it, view).is_none_or(|it| it.held.is_subset(&own.held))))
}

pub fn lost_slots(assignment: &Assignment, view: &View) -> Option<Blocker> {
    let primary = assignment.primary_name()?;
    let lost = of(primary, view)?.lost.iter();
    let lines: Vec<String> =
        lost.map(|(name, why)| format!("the logical slot {name} is lost: {why}")).collect();
    (!lines.is_empty()).then(|| Blocker::on_pod(Code::SlotLost, primary, lines.join("\n")))
}
