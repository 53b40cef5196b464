//! Repositories, and how long backups stay in them.

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::{Backup, RepoPhase, VerificationPhase};
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use super::{archiving, begin_restore, filled, is_restored};
use crate::harness::{Kept, Manifest, Site, eventually};

const PASSPHRASE: &str = "--from-literal=words=a 'long' phrase é";

pub async fn the_bucket_and_the_passphrase_are_enough(site: Site) -> Result<()> {
    let store = site.store().await?;
    site.kubectl(&["create", "secret", "generic", "phrase", PASSPHRASE]).await?;
    let db = filled(&site, 1, json!({})).await?;
    let encryption = json!({"passPhraseSecretKeyRef": {"name": "phrase", "key": "words"}});
    site.patch("bp", "pg-postgresql-backup-policy", &json!({"spec": {"encryptionConfig": encryption}}))
        .await?;
    db.edit_spec("backup/pitrEnabled", true).await?;
    let archive = site.archive_of("pg").await?;
    db.seed().await?;
    archive.reaches(jiff::Timestamp::now()).await?;
    ensure!(store.keys().await?.iter().all(|it| !it.ends_with(".zst")), "something is not encrypted");

    // Nothing that Kubernetes knew of it is left.
    site.kubectl(&["delete", "namespace", &site.namespace]).await?;
    site.kubectl(&["delete", "backuprepo", &site.namespace]).await?;
    Site::named(&site.namespace).await?.add_repo(&store).await?;
    site.grant_backups().await?;
    site.archive_of("pg").await?;
    site.ballast(&format!("cluster restore copy --backup={}", archive.name)).await?;
    let copy = site.database("copy");
    copy.blocked(Code::RestoreFailed, "of the Secret phrase").await?;
    site.kubectl(&["create", "secret", "generic", "phrase", "--from-literal=words=wrong"]).await?;
    copy.blocked(Code::RestoreFailed, "the passphrase opens no key").await?;
    site.kubectl(&["delete", "secret", "phrase"]).await?;
    site.kubectl(&["create", "secret", "generic", "phrase", PASSPHRASE]).await?;
    is_restored(&copy).await?;
    copy.check_seed().await
}

pub async fn a_claim_serves_as_a_repository(site: Site) -> Result<()> {
    site.apply_repo(
        json!({"storageProviderRef": "pvc", "volumeCapacity": "1Gi", "pvReclaimPolicy": "Delete"}),
    )
    .await?;
    let db = filled(&site, 1, archiving()).await?;
    let archive = site.archive_of("pg").await?;
    // One that is still in use comes back.
    site.kubectl(&["delete", "backup", &archive.name]).await?;
    archive.reaches(jiff::Timestamp::now()).await?;
    let listing = site.ballast("cluster list-backups pg").await?;
    ensure!(listing.contains("Completed") && listing.contains("Z to 20"), "{listing}");
    let description = site.ballast(&format!("cluster describe-backup {}", archive.name)).await?;
    ensure!(description.contains("Restorable:"), "{description}");
    is_restored(&begin_restore(&site, &archive.name).await?).await?;
    db.set_policy("WipeOut").await?;
    db.delete().await?;
    eventually("its backups to go", async || {
        ensure!(site.list::<Backup>("").await?.is_empty(), "some are left");
        Ok(())
    })
    .await
}

pub async fn a_repository_says_what_is_wrong_with_it(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db = site.create(&Manifest::postgresql(1).backed_up(&site, json!({}))).await?;
    site.patch("secret", "store", &json!({"stringData": {"secretAccessKey": "not the key"}})).await?;
    site.repo_is(RepoPhase::Failed, "SignatureDoesNotMatch").await?;
    db.running().await?;
    let backup = db.begin_backup("patient").await?;
    backup
        .until("the reason", |it| {
            it.outline.message.as_ref().is_some_and(|it| it.contains("SignatureDoesNotMatch"))
        })
        .await?;
    site.add_repo(&store).await?;
    backup.completes().await?;
    site.kubectl(&["delete", "backuprepo", &site.namespace, "--wait=false"]).await?;
    site.repo_is(RepoPhase::Deleting, "such as").await?;
    site.patch("backup", "patient", &json!({"spec": {"deletionPolicy": "Retain"}})).await?;
    site.kubectl(&["delete", "backup", "patient"]).await?;
    site.kubectl(&["delete", "backuprepo", &site.namespace, "--ignore-not-found"]).await?;
    ensure!(!store.keys_with("manifest.json").await?.is_empty(), "files that were to be retained are gone");
    Ok(())
}

pub async fn only_the_last_good_backup_outlives_its_time(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db = filled(&site, 1, json!({"verifyCronExpression": "* * * * *"})).await?;
    site.ballast("cluster backup pg --name=old --retention-period=1m --wait").await?;
    let old = Kept { site: site.clone(), name: "old".into() };
    let is_overdue = |expiration| jiff::Timestamp::now().duration_since(expiration).as_secs() > 5;
    old.until("the expiry", |it| it.expiration.is_some_and(is_overdue)).await?;
    let status = old
        .until("the verification", |it| {
            it.verification.as_ref().is_some_and(|it| it.result == VerificationPhase::Passed)
        })
        .await?;
    db.back_up("new").await?;
    eventually("the old one to go", async || {
        let names: Vec<String> = site.list::<Backup>("").await?.iter().map(ResourceExt::name_any).collect();
        ensure!(names == ["new"], "{names:?}");
        Ok(())
    })
    .await?;
    ensure!(store.keys_with(&status.path.context("no path")?).await?.is_empty(), "its files are left");
    is_restored(&begin_restore(&site, "new").await?).await
}
