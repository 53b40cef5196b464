//! Making a forced promotion count once, and only for the fault that its author saw. Its annotation stays in place, so
//! only the end of its epoch disarms it.

use std::borrow::Cow;

use ballast_model::{Blocker, Code, FORCE_PROMOTION, MemberName};

use crate::{Assignment, Decision, PromotionRequest, Record, Requests, View};

/// The request, if its epoch has not begun. It is mistyped or left over from an earlier cluster, and would give writes up
/// at a fault that nobody has looked at.
pub fn premature<'a>(assignment: &Assignment, view: &'a View) -> Option<&'a PromotionRequest> {
    let request = view.requests.force_promotion.as_ref();
    request.filter(|it| it.epoch > assignment.epoch() || !assignment.is_bootstrapped())
}

/// Returns the view without a request that is [`premature`], or was so. The record notes it until the annotation changes.
pub fn ignore_premature<'a>(record: &mut Record, view: &'a View, decision: &mut Decision) -> Cow<'a, View> {
    let noted =
        record.premature_promotion.take().filter(|it| view.requests.force_promotion.as_ref() == Some(it));
    record.premature_promotion = noted.or_else(|| premature(&record.assignment, view).cloned());
    let Some(request) = &record.premature_promotion else { return Cow::Borrowed(view) };
    let evidence = format!("{request} was asked for before epoch {} had begun", request.epoch);
    let remedy = "Remove the annotation. If another blocker offers the same one, add it again once this notice has gone.";
    decision.blockers.push(Blocker::new(Code::FieldIgnored, FORCE_PROMOTION, evidence).with_remedy(remedy));
    Cow::Owned(View { requests: Requests { force_promotion: None, ..view.requests.clone() }, ..view.clone() })
}

/// Ends the epoch if a promotion is forced in it, and says whether one was. A request that stayed in effect would give
/// writes up at a later fault, unasked.
pub fn spend<S>(assignment: &mut Assignment<S>, view: &View) -> bool {
    let is_forced = view.requests.forced_in(assignment.epoch()).is_some();
    if is_forced {
        assignment.set_epoch(assignment.epoch().next());
    }
    is_forced
}

/// For a group that serves, and cannot end its epoch at once.
pub fn notice<S>(assignment: &Assignment<S>, view: &View) -> Option<Blocker> {
    let member = view.requests.forced_in(assignment.epoch())?;
    let evidence =
        format!("a primary serves, but if it failed in this epoch, {member} would still be forced");
    Some(Blocker::new(Code::FieldIgnored, FORCE_PROMOTION, evidence).with_remedy("Remove the annotation."))
}

/// What a forced promotion means for a record that is being rebuilt from an assignment of its epoch.
pub enum InRebuild<'a> {
    /// This member's volume shows that the request is yet to be carried out, so silent members are given up.
    Pending(&'a MemberName),
    /// The request may have been carried out, and this member may then have gone on alone.
    MayBeSpent(&'a MemberName),
}

pub fn in_rebuild<'a, S>(assignment: &Assignment<S>, view: &'a View) -> Option<InRebuild<'a>> {
    let name = view.requests.forced_in(assignment.epoch())?;
    let held = view.live(name).filter(|_| view.is_fresh(name)).and_then(|it| it.assignment.as_ref());
    Some(match held.is_some_and(|it| it.lineage == assignment.lineage) {
        true => InRebuild::Pending(name),
        false => InRebuild::MayBeSpent(name),
    })
}
