//! Every fault has an end-to-end test that causes it, does what its remedy says, and sees the recovery.

#![cfg(test)]

use std::{fs, path::Path};

use ballast_model::{Code, Code::*, Severity};

/// With the name of the test's function.
const TESTS: &[(Code, &str)] = &[
    (InvalidSpec, "nothing_too_large_stops_a_failover"),
    (TooLarge, "nothing_too_large_stops_a_failover"),
    (DeletionProtected, "commands_mend_what_people_did"),
    (Paused, "commands_mend_what_people_did"),
    (ForeignObject, "somebody_elses_claim"),
    (QuotaExceeded, "exhausted_quota"),
    (RequestRefused, "refused_by_admission"),
    (SecretMissing, "missing_secrets"),
    (CertificateInvalid, "mysql_follows_a_supplied_authority_to_a_new_key"),
    (HandoverRefused, "patronis_volumes_move_in_and_out"),
    (MoveInRefused, "patronis_volumes_move_in_and_out"),
    (MoveInChecked, "patronis_volumes_move_in_and_out"),
    (RestoreFailed, "a_damaged_backup_opens_nothing"),
    (RestoreWaiting, "a_restore_waits_for_its_repository"),
    (RepositoryFailed, "a_restore_waits_for_its_repository"),
    (BackupWaiting, "a_restore_waits_for_its_repository"),
    (NodeUnreachable, "a_node_is_lost_for_good"),
    (VolumeUnreachable, "a_node_is_lost_for_good"),
    (StorageClassMissing, "missing_class"),
    (ClaimUnbound, "unbound_claim"),
    (ClaimDeleted, "commands_replace_volumes"),
    (ClaimNotGrowing, "the_kubelet_and_the_storage_driver_refuse"),
    (PodFailed, "the_kubelet_and_the_storage_driver_refuse"),
    (Unschedulable, "unschedulable"),
    (ImagePullFailed, "unpullable_image"),
    (MountFailed, "failed_mount"),
    (PodNetworkDown, "pod_network_down"),
    (PodSetupFailed, "the_kubelet_and_the_storage_driver_refuse"),
    (DiskFull, "a_filling_disk_warns_and_then_refuses_writes"),
    (QuotaAlarm, "the_quota_alarm_is_a_blocker_that_clears"),
    (OutOfMemory, "server_out_of_memory"),
    (ContainerCrashed, "crashing_container"),
    (ForeignData, "commands_replace_volumes"),
    (ParametersRefused, "a_bad_one_does_not_keep_a_new_cluster_from_starting"),
    (UpgradeRefused, "a_refused_or_failed_one_leaves_the_old_version_serving"),
    (UpgradeFailed, "a_refused_or_failed_one_leaves_the_old_version_serving"),
    (UpgradeUnfinished, "a_refused_or_failed_one_leaves_the_old_version_serving"),
    (ImportRefused, "a_deleted_one_leaves_its_source_as_it_was"),
    (CutOverFailed, "postgresql_follows_until_its_cut_over"),
    (ActionFailed, "each_broken_action_is_named_and_recovers"),
    (PasswordNotSet, "a_password_that_nothing_sets_is_named_and_stops_nothing"),
    (EngineError, "engine_error"),
    (ExtensionMissing, "what_the_image_lacks_is_named"),
    (CollationChanged, "what_the_image_lacks_is_named"),
    (ProvisioningFailed, "an_error_is_a_blocker"),
    (DnsFailure, "dns_failure"),
    (AgentUnreachable, "unreachable_agent"),
    (DataLost, "a_node_is_lost_for_good"),
    (QuorumLost, "a_lost_quorum_is_recovered_on_request"),
    (QuorumAtRisk, "a_removal_that_would_cost_the_quorum_waits"),
    (PrimaryBehind, "a_primary_put_back_in_time_erases_nobody"),
    (WitnessMissing, "a_lone_primary_is_replaced_only_by_force"),
    (FailoverDamped, "primaries_that_keep_crashing"),
    (ReplicationBroken, "broken_replication"),
    (SwitchoverWaiting, "commands_mend_what_people_did"),
    (PreconditionUnmet, "wait_in_turn_and_say_why"),
    (ElectionStalled, "voters_that_cannot_reach_each_other"),
];

fn sources(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![fs::read_to_string(path).unwrap()] })
        .collect()
}

/// The compiler refuses a function that no list of tests has, so one that exists is run.
fn body<'a>(sources: &'a [String], function: &str) -> Option<&'a str> {
    let starts = [format!("fn {function}("), format!("fn {function}<")];
    let (_, rest) = sources.iter().find_map(|text| starts.iter().find_map(|start| text.split_once(start)))?;
    Some(rest.split_once("\n}\n")?.0)
}

#[test]
fn every_fault_has_a_test_of_its_remedy() {
    let faults = Code::ALL.iter().filter(|code| code.severity() == Severity::Fault);
    let untested: Vec<_> = faults.filter(|code| TESTS.iter().all(|(tested, _)| tested != *code)).collect();
    assert!(untested.is_empty(), "write a test that follows the remedy of {untested:?}, and list it here");
}

#[test]
fn every_listed_test_exists_and_meets_its_fault() {
    let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../e2e/src/tests"));
    let meets =
        |code: &Code, function| body(&sources, function).is_some_and(|it| it.contains(&code.to_string()));
    let stale: Vec<_> = TESTS.iter().filter(|(code, function)| !meets(code, function)).collect();
    assert!(stale.is_empty(), "{stale:?}");
}
