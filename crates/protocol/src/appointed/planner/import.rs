//! When an [import](crate::appointed::ImportStage) cuts over, and when it is over.

use ballast_model::{Blocker, Code, Origin};

use crate::{
    Assignment, Decision, Record, View,
    appointed::{AppointedState, CutOver, ImportStage, ImportStatus},
};

/// The primary's status, if that answers exactly this assignment. An earlier cut-over may have had the same request.
fn status<'a>(assignment: &Assignment<AppointedState>, view: &'a View) -> Option<&'a ImportStatus> {
    let report = view.current(&assignment.state.primary, assignment)?;
    report
        .import
        .as_ref()
        .filter(|_| report.assignment.as_ref().is_some_and(|it| it.version == assignment.version))
}

fn request(record: &Record<AppointedState>, view: &View) -> Option<CutOver> {
    let is_due = |it: &CutOver| {
        let is_for_this_record = record.assignment.record_epoch().created <= it.at.as_second();
        record.assignment.is_importing_for_upgrade() || (is_for_this_record && it.at <= view.now)
    };
    view.requests.cut_over.filter(is_due)
}

pub fn advance(record: &mut Record<AppointedState>, view: &View, decision: &mut Decision) {
    let Some(stage) = record.assignment.import else { return };
    let (status, request) = (status(&record.assignment, view), request(record, view));
    record.cut_over_failure.take_if(|it| Some(it.request) != request);
    let request = request.filter(|_| record.cut_over_failure.is_none());
    let is_still_named = view.origin.import().is_some();

    record.assignment.import = match (stage, status) {
        (ImportStage::Following, _) => {
            let has_caught_up = status == Some(&ImportStatus::Following { lag_seconds: 0 });
            Some(request.filter(|it| has_caught_up || it.is_forced).map_or(stage, ImportStage::CuttingOver))
        }
        (ImportStage::CuttingOver(begun), _) if Some(begun) != request => Some(ImportStage::Following),
        (ImportStage::CuttingOver(begun), Some(ImportStatus::Drained(done))) if *done == begun => {
            Some(ImportStage::Complete)
        }
        (ImportStage::CuttingOver(begun), Some(ImportStatus::CutOverFailed(failure)))
            if failure.request == begun =>
        {
            record.cut_over_failure = Some(failure.clone());
            Some(ImportStage::Following)
        }
        (ImportStage::Complete, Some(ImportStatus::Released)) => None,
        (ImportStage::Complete, Some(ImportStatus::Obstructed(_))) if !is_still_named => None,
        // Its claims were kept, and a new cluster has them.
        (ImportStage::Cancelled, _) if is_still_named => Some(ImportStage::Following),
        _ => Some(stage),
    };
    match record.assignment.import {
        None => record.assignment.origin = Origin::Empty,
        Some(_) if is_still_named => record.assignment.origin = view.origin.clone(),
        Some(_) => {}
    }
    decision.blockers.extend(blocker(record, status, request, view));
}

fn blocker(
    record: &Record<AppointedState>,
    status: Option<&ImportStatus>,
    request: Option<CutOver>,
    view: &View,
) -> Option<Blocker> {
    let host = &record.assignment.origin.import()?.source.host;
    let of = |code, evidence: &str| Blocker::new(code, &view.group, format!("from {host}: {evidence}"));
    Some(match (record.assignment.import?, status) {
        (ImportStage::Complete, Some(ImportStatus::Obstructed(why))) => {
            of(Code::ImportRefused, &format!("it has cut over, and cannot clean up the source: {why}"))
                .with_remedy("Mend what it names. If the source is gone, take import out of the manifest.")
        }
        (ImportStage::Complete, _) => of(Code::Importing, "it has cut over, and cleans up the source"),
        (ImportStage::Cancelled, _) => {
            of(Code::ImportRefused, "the import was cancelled, and the manifest must name it again")
        }
        (ImportStage::CuttingOver(_), _) => of(Code::Importing, "it is cutting over"),
        _ if let Some(failure) = &record.cut_over_failure => {
            of(Code::CutOverFailed, &failure.evidence).with_command(view.commands.operate("cut-over", ""))
        }
        (_, Some(ImportStatus::Following { lag_seconds })) if request.is_none() => {
            of(Code::AwaitingCutOver, &format!("it is {lag_seconds} s behind, and admits no clients"))
                .with_command(view.commands.operate("cut-over", ""))
        }
        (_, Some(ImportStatus::Obstructed(why))) => of(Code::ImportRefused, why),
        (_, status) => of(Code::Importing, &progress(status)),
    })
}

/// How far a primary is that has not caught up.
pub fn progress(status: Option<&ImportStatus>) -> String {
    match status {
        Some(ImportStatus::Copying(progress)) => format!("about {progress} copied"),
        Some(ImportStatus::Comparing) => "the copy is being compared with its source".into(),
        Some(ImportStatus::Following { lag_seconds }) => format!("the copy is {lag_seconds} s behind"),
        _ => "the source is being checked".into(),
    }
}
