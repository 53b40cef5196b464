//! What is particular to etcd.

use anyhow::{Result, ensure};
use ballast_model::Code;

use serde_json::json;

use super::{
    ensemble::{self, is_replaced, voters},
    suite::started,
};
use crate::harness::{Engine, Etcd, Manifest, Site, Test, eventually};

const REPORTED: &str = include_str!("../../manifests/etcd.yaml");

pub fn all() -> Vec<Test> {
    tests_of!("etcd");
    let particular = vec![
        test!(stops_and_starts_with_no_shell).in_namespace("default").extra(),
        test!(a_lost_data_folder_is_replaced).extra(),
        test!(a_list_changed_by_hand_is_put_right).extra(),
        test!(the_quota_alarm_is_a_blocker_that_clears).extra(),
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

async fn the_quota_alarm_is_a_blocker_that_clears(site: Site) -> Result<()> {
    const QUOTA: u64 = 16 << 20;
    let manifest =
        Manifest::of::<Etcd>(3).component("parameters", json!({"quota-backend-bytes": QUOTA.to_string()}));
    let (db, writer) = started::<Etcd>(&site, manifest).await?;
    db.has_setting("quota-backend-bytes", &QUOTA.to_string()).await?;
    let session = db.connect().await?;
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
