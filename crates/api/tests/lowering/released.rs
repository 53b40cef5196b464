//! What the first release stored in Kubernetes and in a catalogue.

use std::fs;

use ballast_api::{
    Component,
    dataprotection::{Backup, BackupPolicy, BackupRepo, BackupSchedule, Entry},
    kubeblocks::Cluster,
    operations::OpsRequest,
    zalando::Postgresql,
};
use ballast_model::addon::Seed;
use ballast_released::{opens_whole, path};

#[test]
fn every_object_opens_whole() {
    opens_whole::<Cluster>("kubernetes/clusters.jsonl");
    opens_whole::<Postgresql>("kubernetes/postgresqls.jsonl");
    assert!(opens_whole::<Component>("kubernetes/components.jsonl").iter().any(|it| it.record().is_some()));
    assert!(opens_whole::<OpsRequest>("kubernetes/opsrequests.jsonl").iter().any(|it| it.script().is_some()));
    assert!(opens_whole::<Backup>("kubernetes/backups.jsonl").iter().any(Backup::is_whole));
    opens_whole::<BackupPolicy>("kubernetes/backuppolicies.jsonl");
    opens_whole::<BackupSchedule>("kubernetes/backupschedules.jsonl");
    opens_whole::<BackupRepo>("kubernetes/backuprepos.jsonl");
    opens_whole::<Seed>("kubernetes/addon-secret.jsonl");
}

#[test]
fn every_entry_of_the_catalogue_opens_whole() {
    let entries = fs::read_dir(path("repository/_catalogue/released")).unwrap();
    let opened = entries.flat_map(|it| opens_whole::<Entry>(it.unwrap().path().to_str().unwrap()));
    assert_eq!(opened.count(), 8);
}
