//! What is particular to ZooKeeper.

mod logins;
mod long_records;

use anyhow::{Result, ensure};
use ballast_api::operations::OpsPhase;
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::{Value, json};
use zookeeper_client::EnsembleUpdate;

use super::{
    ensemble::{self, is_replaced, voters},
    suite::started,
};
use crate::harness::{Engine, Fixed, Manifest, Process, Request, Setting, Site, Test, ZooKeeper, eventually};

const REPORTED: &str = include_str!("../../../manifests/zookeeper.yaml");
const TRANSACTIONS: &str = "/bitnami/zookeeper/log";

pub fn all() -> Vec<Test> {
    tests_of!("zookeeper");
    let particular = vec![
        test!(a_lone_3_4_stops_and_starts).in_namespace("default"),
        test!(a_fixed_list_is_not_resized).extra(),
        test!(a_fourth_member_syncs_and_then_votes).extra(),
        test!(a_list_changed_by_hand_is_put_right).extra(),
        test!(a_setting_that_is_read_at_start_is_rolled_out).extra(),
        test!(its_three_volumes_live_and_go_together).extra(),
        test!(kept_data_is_not_opened_without_its_second_volume).extra(),
        test!(a_small_volume_is_purged_and_warns_before_it_fills).extra(),
        test!(logins::a_required_login_keeps_others_out_and_stops_no_operation).extra(),
        test!(long_records::a_session_with_many_ephemeral_nodes_ends).extra(),
        test!(long_records::a_multi_outgrows_its_request_in_3_4).extra(),
    ];
    let suites = [ensemble::of::<ZooKeeper>(true), ensemble::of::<Fixed>(false)];
    suites.into_iter().flatten().chain(particular).collect()
}

fn claims(sizes: &[(&str, &str)]) -> Value {
    sizes
        .iter()
        .map(|(name, size)| json!({"name": name, "spec": {"resources": {"requests": {"storage": size}}}}))
        .collect()
}

async fn a_lone_3_4_stops_and_starts(site: Site) -> Result<()> {
    let db = ensemble::stops_and_starts::<Fixed>(&site, REPORTED).await?;
    let log = db.exec(&db.member(0), &["cat", "/var/log/zookeeper/zookeeper.log"]).await?;
    ensure!(log.contains("zookeeper.version=3.4"), "{log}");
    db.delete_whatever_the_policy().await?;
    db.nothing_is_left().await
}

async fn a_fixed_list_is_not_resized(site: Site) -> Result<()> {
    const REFUSAL: &str = "zookeeper 3.4.14 cannot change its members";
    let (db, writer) = started::<Fixed>(&site, Manifest::of::<Fixed>(3)).await?;
    db.submit(Request::scale_out(2)).await?.ends(OpsPhase::Failed, REFUSAL).await?;
    db.edit("replicas", 1).await?;
    db.blocked(Code::InvalidSpec, REFUSAL).await?;
    db.edit("replicas", 3).await?;
    db.operate(Request::restart()).await?;
    writer.verify(&db).await
}

async fn a_fourth_member_syncs_and_then_votes(site: Site) -> Result<()> {
    let (db, writer) = started::<ZooKeeper>(&site, Manifest::of::<ZooKeeper>(3)).await?;
    let (before, pods) = (voters(&db).await?, db.pod_uids().await?);
    db.operate(Request::scale_out(1)).await?;
    let list = String::from_utf8(db.connect().await?.client.get_config().await?.0)?;
    ensure!(list.matches(":participant").count() == 4 && list.contains(&db.member(3)), "{list}");
    let now = voters(&db).await?;
    ensure!(
        before.iter().all(|(name, id)| now[name] == *id) && pods.is_subset(&db.pod_uids().await?),
        "{now:?}"
    );
    writer.verify(&db).await
}

async fn a_list_changed_by_hand_is_put_right(site: Site) -> Result<()> {
    let (db, writer) = started::<ZooKeeper>(&site, Manifest::of::<ZooKeeper>(3)).await?;
    let (before, leader) = (voters(&db).await?, db.primary().await?);
    let (removed, id) = before.iter().find(|(name, _)| name.as_str() != leader).expect("a follower");
    let (stranger, id) = ("server.200=127.0.0.1:1:2:observer;127.0.0.1:3", id.as_ref().map(|it| it.as_str()));
    let update =
        EnsembleUpdate::Incremental { joinings: Some(stranger).into_iter(), leavings: id.into_iter() };
    db.connect().await?.client.update_ensemble(update, None).await?;
    is_replaced(&db, removed.as_str(), &before).await?;
    writer.verify(&db).await?;
    let list = String::from_utf8(db.connect().await?.client.get_config().await?.0)?;
    ensure!(list.matches("server.").count() == 3, "{list}");
    Ok(())
}

async fn a_setting_that_is_read_at_start_is_rolled_out(site: Site) -> Result<()> {
    let (db, writer) = started::<ZooKeeper>(&site, Manifest::of::<ZooKeeper>(3)).await?;
    let request = db.submit(Request::configure(&Setting { name: "commitLogCount", value: "1234" })).await?;
    db.lists(Code::Reconfiguring, "it has to restart for commitLogCount").await?;
    request.ends(OpsPhase::Succeed, "").await?;
    for pod in db.pods().await? {
        let log = site.kubectl(&["logs", &pod.name_any()]).await?;
        let used = log.lines().rfind(|line| line.contains("zookeeper.commitLogCount"));
        ensure!(used.is_some_and(|it| it.ends_with("1234")), "{} says {used:?}", pod.name_any());
    }
    writer.verify(&db).await
}

async fn its_three_volumes_live_and_go_together(site: Site) -> Result<()> {
    let three = claims(&[("log", "512Mi"), ("data", "1Gi"), ("snapshot-log", "1Gi")]);
    let manifest = Manifest::of::<ZooKeeper>(3).component("volumeClaimTemplates", three.clone());
    let (db, writer) = started::<ZooKeeper>(&site, manifest).await?;
    let (before, member) = (voters(&db).await?, db.member(1));
    let log = db.exec(&member, &["cat", "/var/log/zookeeper/zookeeper.log"]).await?;
    ensure!(log.contains("zookeeper.version=3.9"), "{log}");

    db.wipe_folder(&db.pod(&member).await?, TRANSACTIONS).await?;
    is_replaced(&db, &member, &before).await?;
    db.edit("volumeClaimTemplates", claims(&[("data", "1Gi")])).await?;
    db.blocked(Code::InvalidSpec, "put it back").await?;
    db.edit("volumeClaimTemplates", three).await?;
    db.running().await?;

    db.operate(Request::expand_volume("snapshot-log", "2Gi")).await?;
    let bytes = Process::watchdog(&db.pod(&member).await?)?.volume_bytes(TRANSACTIONS)?;
    ensure!(bytes.div_ceil(1 << 30) == 2, "the volume has {bytes} bytes");
    let objects = db.objects().await?;
    db.operate(Request::rebuild(&member, true).with("force", true)).await?;
    let replaced = objects.difference(&db.objects().await?).filter(|it| it.starts_with("Persistent")).count();
    ensure!(replaced == 3, "a rebuild replaced {replaced} claims");
    db.operate(Request::scale(json!({"scaleIn": {"replicaChanges": 1}}))).await?;
    eventually("six claims", async || {
        ensure!(db.claims().await?.len() == 6, "not yet");
        Ok(())
    })
    .await?;
    writer.verify(&db).await?;
    db.delete().await?;
    db.nothing_is_left().await
}

async fn kept_data_is_not_opened_without_its_second_volume(site: Site) -> Result<()> {
    let with = |volumes| {
        Manifest::of::<ZooKeeper>(1)
            .component("persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Retain"}))
            .component("volumeClaimTemplates", volumes)
    };
    let both = claims(&[("data", "1Gi"), ("snapshot-log", "1Gi")]);
    let (db, writer) = started::<ZooKeeper>(&site, with(both.clone())).await?;
    let ledger = writer.stop().await?;
    db.delete().await?;
    let db = site.create_of::<ZooKeeper>(&with(claims(&[("data", "1Gi")]))).await?;
    db.blocked(Code::InvalidSpec, "put it back").await?;
    db.edit("volumeClaimTemplates", both).await?;
    db.running().await?;
    ledger.verify(&db).await
}

async fn a_small_volume_is_purged_and_warns_before_it_fills(site: Site) -> Result<()> {
    let manifest =
        Manifest::of::<ZooKeeper>(1).component("volumeClaimTemplates", claims(&[("data", "512Mi")]));
    let (db, writer) = started::<ZooKeeper>(&site, manifest).await?;
    let (session, value) = (db.connect().await?, vec![7; 512 << 10]);
    session.ensure("/bulk").await?;
    // Three times the volume.
    for _ in 0..3072 {
        session.client.set_data("/bulk", &value, None).await?;
    }
    writer.so_far().verify(&db).await?;

    let (member, path) = (db.member(0), ZooKeeper::<false>::DATA_PATH);
    eventually("a warning", async || {
        let blockers = db.summary().await?.blockers;
        if blockers.iter().all(|it| it.code != Code::DiskFilling) {
            let filler = format!("{path}/.filler-{}", rand::random::<u32>());
            let used = db.exec(&member, &["df", "--output=pcent", path]).await?;
            if used.trim_matches(|it: char| !it.is_ascii_digit()).parse::<u32>()? < 83 {
                db.exec(&member, &["fallocate", "--length=16M", &filler]).await?;
            }
            anyhow::bail!("{blockers:?}");
        }
        Ok(())
    })
    .await?;
    writer.verify(&db).await
}
