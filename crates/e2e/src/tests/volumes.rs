//! Volumes that grow by themselves, and data that moves to other volumes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_api::Quantity;
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use super::{blockers::storage::create_class, suite::started};
use crate::harness::{Database, Engine, Etcd, Filling, Manifest, MySql, Site, Sql, Test, Writer, eventually};

const SIZE: &str = "volumeClaimTemplates/0/spec/resources/requests/storage";

pub fn all() -> Vec<Test> {
    tests_of!("volumes");
    let moves = |name: &str| format!("volumes::{name}_moves_to_another_class");
    vec![
        test!(a_claim_grows_before_it_fills_and_says_why).extra(),
        test!(a_smaller_size_waits_until_the_data_fits).extra(),
        Test::new(moves("a_sole_postgresql"), |site| Box::pin(moves_to_another_class::<Sql>(site, 1)))
            .extra(),
        Test::new(moves("mysql"), |site| Box::pin(moves_to_another_class::<MySql>(site, 2))).extra(),
        Test::new(moves("etcd"), |site| Box::pin(moves_to_another_class::<Etcd>(site, 3))).extra(),
    ]
}

/// Each claim's class and size.
async fn claims<E: Engine>(db: &Database<E>) -> Result<Vec<(String, String)>> {
    let described = |claim: k8s_openapi::api::core::v1::PersistentVolumeClaim| {
        Some((
            claim.spec?.storage_class_name?,
            Quantity::from(claim.status?.capacity?.get("storage")?).to_string(),
        ))
    };
    db.claims().await?.into_iter().map(|it| described(it).context("a claim is not bound")).collect()
}

async fn comes_to<E: Engine>(db: &Database<E>, count: usize, class: &str, size: &str) -> Result<()> {
    eventually("the new claims", async || {
        let found = claims(db).await?;
        ensure!(found == vec![(class.to_owned(), size.to_owned()); count], "{found:?}");
        Ok(())
    })
    .await?;
    db.running().await
}

async fn moves_to_another_class<E: Engine>(site: Site, replicas: u32) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(replicas)).await?;
    let rows = Filling(300).pour_into(&db).await?;
    let names = async || anyhow::Ok(BTreeSet::from_iter(db.pods().await?.iter().map(ResourceExt::name_any)));
    let before = names().await?;
    // A class that does not exist yet must cost no write.
    db.edit("volumeClaimTemplates/0/spec/storageClassName", json!(site.namespace)).await?;
    db.lists(Code::StorageClassMissing, &site.namespace).await?;
    writer.more(20).await?;
    create_class(&site, "lab.ballast/xfs").await?;
    comes_to(&db, replicas as usize, &site.namespace, "2Gi").await?;
    ensure!(names().await? == before, "the members have other names");
    rows.verify(&db).await?;
    writer.verify(&db).await
}

async fn pour(db: &Database, megabytes: u32) -> Result<()> {
    let session = db.connect().await?;
    session
        .run("CREATE TABLE IF NOT EXISTS bulk (filler text); ALTER TABLE bulk ALTER filler SET STORAGE PLAIN")
        .await?;
    for _ in 0..megabytes / 4 {
        session.run("INSERT INTO bulk SELECT repeat('x', 8000) FROM generate_series(1, 500)").await?;
    }
    Ok(())
}

async fn a_claim_grows_before_it_fills_and_says_why(site: Site) -> Result<()> {
    let sizes = json!({"requests": {"storage": "512Mi"}, "limits": {"storage": "768Mi"}});
    let db = site.create(&Manifest::postgresql(1).claim("resources", sizes)).await?;
    db.running().await?;
    let writer = Writer::patient::<Sql>(db.application().await?).await?;
    let notice = eventually("the growth", async || {
        pour(&db, 8).await?;
        db.summary().await?.blockers.into_iter().find(|it| it.code == Code::VolumeGrown).context("not yet")
    })
    .await?;
    ensure!(notice.evidence.contains("% in ./pgroot/data/base"), "{notice}");
    comes_to(&db, 1, "lab", "768Mi").await?;
    ensure!(writer.failures() == 0, "{} writes failed", writer.failures());
    db.edit("replicas", 2).await?;
    comes_to(&db, 2, "lab", "768Mi").await?;
    writer.verify(&db).await
}

async fn a_smaller_size_waits_until_the_data_fits(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, Manifest::postgresql(1)).await?;
    pour(&db, 300).await?;
    let before = db.objects().await?;
    db.edit(SIZE, "512Mi").await?;
    db.lists(Code::MigrationRefused, "over 75% of 512Mi").await?;
    ensure!(db.objects().await? == before, "it has begun to move");
    db.edit(SIZE, "1500Mi").await?;
    comes_to(&db, 1, "lab", "1500Mi").await?;
    db.connect().await?.expect("SELECT count(*) FROM bulk", "37500").await?;
    writer.verify(&db).await
}
