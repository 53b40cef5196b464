//! What is particular to etcd.

use anyhow::{Result, ensure};
use ballast_model::Code;

use serde_json::json;

use super::{
    ensemble::{self, is_replaced, voters},
    suite::started,
};
use crate::harness::{Database, Engine, Etcd, Manifest, Site, Test, Writer, eventually};

const REPORTED: &str = include_str!("../../manifests/etcd.yaml");

pub fn all() -> Vec<Test> {
    tests_of!("etcd");
    let particular = vec![
        test!(stops_and_starts_with_no_shell).in_namespace("default").extra(),
        test!(a_lost_data_folder_is_replaced).extra(),
        test!(a_list_changed_by_hand_is_put_right).extra(),
        test!(the_quota_alarm_is_a_blocker_that_clears).extra(),
        test!(members_change_with_authentication_on).extra(),
        test!(root_follows_its_secret_unless_it_was_made_by_hand).extra(),
        test!(with_tls_it_demands_certificates_unless_it_is_told_not_to).extra(),
    ];
    [ensemble::of::<Etcd>(true), particular].into_iter().flatten().collect()
}

async fn stops_and_starts_with_no_shell(site: Site) -> Result<()> {
    let db = ensemble::stops_and_starts::<Etcd>(&site, REPORTED).await?;
    ensure!(db.exec(&db.member(0), &["sh", "-c", "true"]).await.is_err(), "the image has a shell");
    db.delete().await?;
    db.nothing_is_left().await
}

async fn a_lost_data_folder_is_replaced(site: Site) -> Result<()> {
    let (db, writer) = started::<Etcd>(&site, Manifest::of::<Etcd>(3)).await?;
    let (before, member) = (voters(&db).await?, db.member(0));
    db.wipe_folder(&db.pod(&member).await?, &format!("{}/default.etcd", Etcd::DATA_PATH)).await?;
    is_replaced(&db, &member, &before).await?;
    writer.verify(&db).await
}

async fn a_list_changed_by_hand_is_put_right(site: Site) -> Result<()> {
    let (db, writer) = started::<Etcd>(&site, Manifest::of::<Etcd>(3)).await?;
    let (before, leader) = (voters(&db).await?, db.primary().await?);
    let session = db.connect_member(&leader).await?;
    let removed =
        session.members().await?.into_iter().filter(|it| it.name != leader).take(1).collect::<Vec<_>>();
    let stranger = json!({"peerURLs": ["http://127.0.0.1:1"], "isLearner": true});
    eventually("a stranger", async || session.tell("cluster/member/add", stranger.clone()).await).await?;
    eventually("a removal", async || {
        session.tell("cluster/member/remove", json!({"ID": removed[0].id})).await
    })
    .await?;
    is_replaced(&db, &removed[0].name, &before).await?;
    writer.verify(&db).await?;
    let members = db.connect().await?.members().await?;
    ensure!(members.len() == 3, "{members:?}");
    Ok(())
}

async fn with_tls_it_demands_certificates_unless_it_is_told_not_to(site: Site) -> Result<()> {
    let db = site.create_of::<Etcd>(&Manifest::of::<Etcd>(1).component("tls", true)).await?.demanding_tls();
    db.running().await?;
    let writer = Writer::start(&db).await?;
    let login = Etcd::over_tls(Etcd::login(&db.service_address(&db.write_service()).await?, ""));
    writer.more(5).await?;
    ensure!(Etcd::open(&login).await.is_err(), "it lets in a client that has no certificate");

    db.edit("parameters", json!({"client-cert-auth": false})).await?;
    eventually("a client without a certificate", async || Etcd::open(&login).await).await?;
    db.edit("parameters", json!({})).await?;
    db.lists(Code::Unprotected, "clients need no certificate").await?;
    writer.verify(&db).await?;
    Etcd::open(&login).await.map(drop)
}

async fn authenticated(db: &Database<Etcd>) -> Result<Etcd> {
    let session = db.connect().await?;
    eventually("authentication", async || session.enable_authentication().await).await.map(|()| session)
}

async fn members_change_with_authentication_on(site: Site) -> Result<()> {
    let (db, writer) = started::<Etcd>(&site, Manifest::of::<Etcd>(3)).await?;
    authenticated(&db).await?;
    let (before, leader) = (voters(&db).await?, db.primary().await?);
    db.switch_over_to(&db.replicas().await?[0]).await?;
    db.wipe(&db.pod(&leader).await?).await?;
    is_replaced(&db, &leader, &before).await?;
    writer.verify(&db).await
}

async fn root_follows_its_secret_unless_it_was_made_by_hand(site: Site) -> Result<()> {
    let db = site.create_of::<Etcd>(&Manifest::of::<Etcd>(1)).await?;
    db.running().await?;
    let session = authenticated(&db).await?;
    let has =
        async |password: &str| eventually("the password", async || session.log_in(password).await).await;
    let store = async |password: &str| {
        site.patch("secret", &db.secret_name("root"), &json!({"stringData": {"password": password}})).await
    };
    let set = async |password: &str| {
        session.tell("auth/user/changepw", json!({"name": "root", "password": password})).await
    };
    store("stored").await?;
    has("stored").await?;
    set("stray").await?;
    has("stored").await?;

    // This leaves what an earlier release has where somebody made root.
    db.request("paused=true").await?;
    db.lists(Code::Paused, "").await?;
    eventually("a root made by hand", async || {
        ensure!(db.assignment().await?.paused, "it is not paused");
        session.tell("auth/role/delete", json!({"role": "ballast-keeps-root"})).await
    })
    .await?;
    set("by hand").await?;
    db.request("paused-").await?;
    db.lists(Code::ForeignAccount, "made by hand").await?;
    session.log_in("by hand").await?;
    session.tell("auth/role/add", json!({"name": "ballast-keeps-root"})).await?;
    has("stored").await?;
    eventually("the notice to go", async || {
        let blockers = db.summary().await?.blockers;
        ensure!(blockers.is_empty(), "{blockers:?}");
        Ok(())
    })
    .await
}

async fn the_quota_alarm_is_a_blocker_that_clears(site: Site) -> Result<()> {
    const QUOTA: u64 = 16 << 20;
    let manifest =
        Manifest::of::<Etcd>(3).component("parameters", json!({"quota-backend-bytes": QUOTA.to_string()}));
    let (db, writer) = started::<Etcd>(&site, manifest).await?;
    db.has_setting("quota-backend-bytes", &QUOTA.to_string()).await?;
    // Compacting, defragmenting and clearing the alarm then need root.
    let session = authenticated(&db).await?;
    eventually("the quota to be reached", async || {
        loop {
            if let Err(error) = session.put(&format!("bulk/{}", rand::random::<u32>()), &[7; 1 << 18]).await {
                return if error.to_string().contains("space exceeded") { Ok(()) } else { Err(error) };
            }
        }
    })
    .await?;
    db.blocked(Code::QuotaAlarm, "of a quota of 16").await?;
    eventually("a delete", async || session.delete_under("bulk/").await).await?;
    writer.more(20).await?;
    writer.verify(&db).await?;
    db.on_every_member(async |session| {
        ensure!(session.database_bytes().await? < QUOTA / 10 * 9, "it was not defragmented");
        Ok(())
    })
    .await
}
