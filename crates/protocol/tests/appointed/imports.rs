//! When an import cuts over.

use super::*;

const REQUEST: CutOver = CutOver { at: Timestamp::constant(60, 0), is_forced: false };

/// The next record, if `a` reports this status and `REQUEST` is due.
fn next(record: &Record, status: Option<ImportStatus>) -> Record {
    let closed = MemberState::Standby { streaming: true, open: false };
    let primary = if status.is_some() { serving(&["b", "c"], &[]) } else { MemberState::Unresponsive };
    let mut view = view(record, &[("a", primary), ("b", closed.clone()), ("c", closed)]);
    (view.origin, view.now, view.requests.cut_over) =
        (record.assignment.origin.clone(), REQUEST.at, Some(REQUEST));
    last_report(&mut view, "a").report.import = status;
    decide(Some(record), &view).record.unwrap()
}

fn importing(stage: ImportStage) -> Record {
    let source = Source { host: "old".into(), port: 5432, user: "postgres".into(), slot: None };
    let purpose = ImportPurpose::Migration { databases: [].into(), ssl_mode: SslMode::Prefer };
    let mut record = record(AppointedPhase::Serving);
    record.assignment.origin = Origin::Import(Import { source, purpose, options: Parameters::new() }.into());
    record.assignment.import = Some(stage);
    record
}

#[test]
fn it_begins_once_the_copy_has_caught_up_and_ends_only_when_that_very_request_is_drained() {
    let stage = |record: &Record, status| next(record, Some(status)).assignment.import.unwrap();
    let (following, cutting_over) =
        (importing(ImportStage::Following), importing(ImportStage::CuttingOver(REQUEST)));
    assert_eq!(stage(&following, ImportStatus::Following { lag_seconds: 3 }), ImportStage::Following);
    assert_eq!(
        stage(&following, ImportStatus::Following { lag_seconds: 0 }),
        ImportStage::CuttingOver(REQUEST)
    );
    let earlier = CutOver { at: Timestamp::UNIX_EPOCH, ..REQUEST };
    assert_eq!(stage(&cutting_over, ImportStatus::Drained(earlier)), ImportStage::CuttingOver(REQUEST));
    assert_eq!(stage(&cutting_over, ImportStatus::Drained(REQUEST)), ImportStage::Complete);
}

#[test]
fn a_request_gets_one_attempt_whatever_ends_that() {
    let failure = CutOverFailure { request: REQUEST, evidence: "why".into() };
    for status in [Some(ImportStatus::CutOverFailed(failure)), None] {
        let ended = next(&importing(ImportStage::CuttingOver(REQUEST)), status);
        assert_eq!(ended.assignment.import, Some(ImportStage::Following));
        let serving_again =
            Record { cut_over_failure: ended.cut_over_failure, ..importing(ImportStage::Following) };
        let caught_up = next(&serving_again, Some(ImportStatus::Following { lag_seconds: 0 }));
        assert_eq!(caught_up.assignment.import, Some(ImportStage::Following));
    }
}
