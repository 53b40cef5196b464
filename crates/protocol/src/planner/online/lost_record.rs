//! A record that is lost, or put back in time, while volumes from both sides of an online upgrade are there.

use ballast_model::{Blocker, Code, MemberName};

use crate::{Assignment, Decision, MemberState, Record, View, list, planner::decide};

/// Decides for the members that serve. Also returns the stored record, unless an upgrade has superseded that.
pub fn decide_for_group<'a>(stored: Option<&'a Record>, view: &View) -> (Option<&'a Record>, Decision) {
    let held = || view.reports.values().filter_map(|it| it.report.assignment.as_ref());
    let is_superseded = |old: &Assignment| held().any(|it| it.supersedes(old));
    let has_cut_over =
        |new: &Assignment| held().any(|it| it.lineage == new.lineage && !it.is_importing_for_upgrade());
    let is_of_no_use =
        |it: &Assignment| is_superseded(it) || (it.is_importing_for_upgrade() && !has_cut_over(it));
    // The record may be from a backup of Kubernetes.
    match stored.filter(|it| !is_superseded(&it.assignment)) {
        None if held().any(is_of_no_use) => (None, rebuild_without(is_of_no_use, view)),
        stored => (stored, decide::decide(stored, view)),
    }
}

/// Rebuilds a lost record as if the members that hold such an assignment were empty.
fn rebuild_without(is_of_no_use: impl Fn(&Assignment) -> bool, view: &View) -> Decision {
    let (mut rest, mut left_out) = (view.clone(), Vec::new());
    for (name, last) in &mut rest.reports {
        if last.report.assignment.take_if(|it| is_of_no_use(it)).is_some() {
            last.report.state = MemberState::Empty;
            left_out.push(name.clone());
        }
    }
    if !view
        .with_volumes
        .iter()
        .all(|name| rest.reports.get(name).is_some_and(|it| it.report.assignment.is_none()))
    {
        return decide::decide(None, &rest);
    }
    let evidence = format!(
        "no member has the data; {} have only a copy that an upgrade had not finished",
        list(left_out)
    );
    Decision { blockers: vec![Blocker::new(Code::DataLost, &view.group, evidence)], ..Decision::default() }
}

/// A lost record may have cut over, and the order to open may still be on its way to the new primary.
/// `names` are the new members that have volumes.
pub fn doubt(
    stored: Option<&Record>,
    rebuilt: &Record,
    view: &View,
    names: &[&MemberName],
) -> Option<Blocker> {
    let closed_for = rebuilt.assignment.closed_for()?;

    let is_known = stored.is_some_and(|it| it.assignment.closed_for() == Some(closed_for));
    (!is_known && !names.is_empty()).then(|| {
        let evidence = format!("the record was lost in an upgrade's cut-over, so {} may have later writes", list(names));
        Blocker::new(Code::ForeignData, &view.group, evidence).with_remedy(
            "Bring those members back. If they run and this stays, they have none: delete their claims and pods.",
        )
    })
}
