//! Major upgrades of PostgreSQL by logical replication.

use anyhow::{Context, Result, ensure};
use ballast_model::Code;
use ballast_protocol::{Record, appointed::ImportStage};
use kube::ResourceExt;
use serde_json::json;

use super::{AMCHECK, Fault, completed, reaches, runs};
use crate::{
    harness::{Acid, Database, Engine, Manifest, Profile, Site, Sql, Writer, eventually},
    tests::{suite::started, variety},
};

fn manifest(replicas: u32, major: &str) -> Manifest {
    Manifest::postgresql(replicas).component("serviceVersion", major).component("upgradeStrategy", "Online")
}

/// It has its usual pods and claims, and no others.
async fn has_only_usual_members(db: &Database, count: u32) -> Result<()> {
    eventually("the new members to go", async || {
        let claims = Vec::from_iter(db.claims().await?.iter().map(ResourceExt::name_any));
        ensure!(
            claims == Vec::from_iter((0..count).map(|it| format!("data-{}", db.member(it)))),
            "{claims:?}"
        );
        Ok(())
    })
    .await?;
    db.running().await?;
    variety::is_clean(&db.connect().await?).await
}

pub async fn online_from_13_to_18_with_everything_on(site: Site) -> Result<()> {
    let db = site
        .create_with_everything::<Sql>(&Profile {
            schedule: "0 0 1 1 *",
            members: 2,
            ..Profile::of_three("13")
        })
        .await?;
    let login = db.application().await?;
    variety::create(&login).await?;
    db.connect().await?.persist().await?;
    let pooled = Writer::patient::<Sql>(db.pooled().await?.context("no pooler")?).await?;
    let direct = Writer::start(&db).await?;
    direct.more(20).await?;

    // The cut-over waits meanwhile, so that the test can change the data while it is followed.
    db.edit("instanceUpdateStrategy", json!({"rollingUpdate": {"replicas": 0}})).await?;
    db.edit("upgradeStrategy", "Online").await?;
    site.ballast("cluster upgrade db --service-version=18 --dry-run").await?;
    db.edit("serviceVersion", "18").await?;
    db.lists(Code::RolloutHeld, "to 18").await?;
    let digest = variety::change(&login).await?;
    db.edit("instanceUpdateStrategy", json!({})).await?;
    runs(&db, "18").await?;
    has_only_usual_members(&db, 2).await?;

    ensure!(pooled.failures() == 0, "{} transactions failed in the pooler", pooled.failures());
    println!("    the longest pause in writes was {:.2?}", pooled.so_far().longest_gap());
    pooled.verify(&db).await?;
    direct.verify(&db).await?;
    variety::verify(&login, &digest).await?;
    db.has_its_features().await?;
    db.on_every_member(async |it| it.has_persisted().await.and(it.expect(AMCHECK, "t").await)).await?;
    completed(&site, "before-upgrade").await?;
    let archived = db.archived().await?;
    db.delete().await?;
    runs(&archived.restore::<Sql>("new").await?, "18").await
}

pub async fn an_online_one_names_obstacles_and_can_be_cancelled(site: Site) -> Result<()> {
    let db = site.create(&manifest(1, "15")).await?;
    db.running().await?;
    let writer = Writer::patient::<Sql>(db.application().await?).await?;
    let run = async |statements| db.connect().await?.run(statements).await;
    run("CREATE TABLE keyless AS SELECT 1 AS id; SELECT lo_create(7)").await?;
    let refusal = site
        .ballast("cluster upgrade pg --service-version=17 --dry-run")
        .await
        .err()
        .context("the dry run passed")?
        .to_string();
    ensure!(
        ["public.keyless has no primary key", "large objects", "Expected pause"]
            .iter()
            .all(|it| refusal.contains(it)),
        "{refusal}"
    );

    db.edit("instanceUpdateStrategy", json!({"rollingUpdate": {"replicas": 0}})).await?;
    db.edit("serviceVersion", "17").await?;
    db.blocked(Code::UpgradeRefused, "public.keyless has no primary key").await?;
    run("UPDATE keyless SET id = 2; ALTER TABLE keyless ADD PRIMARY KEY (id); SELECT lo_unlink(7)").await?;
    db.blocked(Code::RolloutHeld, "to 17").await?;
    ensure!(run("CREATE TABLE more ()").await.is_err(), "the schema can be changed");
    run("SELECT pg_create_logical_replication_slot('late', 'test_decoding')").await?;
    db.lists(Code::UpgradeRefused, "the logical slot late").await?;
    run("SELECT pg_drop_replication_slot('late')").await?;

    db.edit("serviceVersion", "15").await?;
    has_only_usual_members(&db, 1).await?;
    run("CREATE TABLE more ()").await?;
    ensure!(writer.failures() == 0, "{} writes failed", writer.failures());
    runs(&db, "15").await?;
    writer.verify(&db).await
}

pub async fn a_sole_zalando_instance_goes_online_by_request(site: Site) -> Result<()> {
    let spec = json!({"numberOfInstances": 1, "upgradeStrategy": "Online", "postgresql": {"version": "14"}, "preparedDatabases": {"shop": {}}});
    let db = Acid::create(&site, "acid", json!({"spec": spec})).await?;
    db.running().await?;
    let writer = db.writer().await?;
    db.operate("upgrade", &["--service-version=17"]).await?;
    db.verify(writer).await?;
    let pods = Vec::from_iter(db.pods("").await?.iter().map(ResourceExt::name_any));
    ensure!(pods == ["acid-0"], "{pods:?}");
    db.connect().await?.expect("SELECT current_setting('server_version_num')::int / 10000", "17").await
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Following,
    Closed,
    Draining,
    CutOver,
}

impl Stage {
    fn of(record: &Record, major: u32) -> Option<Self> {
        let new = record.online_upgrade.as_ref().and_then(|it| it.record.as_ref());
        match new.and_then(|it| it.assignment.import) {
            _ if record
                .assignment
                .upgrade
                .as_ref()
                .is_some_and(|it| it.to.version.major() == Some(major)) =>
            {
                Some(Self::CutOver)
            }
            Some(ImportStage::CuttingOver(_)) => Some(Self::Draining),
            _ if record.assignment.closed_for().is_some() => Some(Self::Closed),
            stage => stage.map(|_| Self::Following),
        }
    }
}

pub async fn online_ones_outlast_a_fault_at_each_stage(site: Site) -> Result<()> {
    use {Fault::*, Stage::*};
    let (db, writer) = started::<Sql>(&site, manifest(2, "14")).await?;
    for (major, faults) in [
        (
            15,
            vec![
                (Following, NewPrimaryLosesPower),
                (Closed, PrimaryLosesPower),
                (CutOver, OperatorsAreKilled),
            ],
        ),
        (16, vec![(Following, OperatorsAreKilled), (Closed, AllLosePower), (CutOver, PrimaryLosesPower)]),
        (17, vec![(Following, PrimaryLosesPower), (Closed, OperatorsAreKilled), (CutOver, AllLosePower)]),
        (18, vec![(Draining, NewPrimaryLosesPower)]),
    ] {
        db.edit("serviceVersion", major.to_string()).await?;
        for (stage, fault) in faults {
            fault.strike(&db, &reaches(&db, |it| Stage::of(it, major) >= Some(stage)).await?).await?;
        }
        runs(&db, &major.to_string()).await?;
        has_only_usual_members(&db, 2).await?;
        writer.more(20).await?;
        writer.so_far().verify(&db).await?;
    }
    db.connect().await?.run("CREATE EXTENSION amcheck").await?;
    db.on_every_member(async |it| it.expect(AMCHECK, "t").await).await?;
    writer.verify(&db).await
}
