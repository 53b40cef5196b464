//! The ways in which a Redis loses its data or its primary when nobody looks after it.

use anyhow::{Context, Result, ensure};
use ballast_lab::NodeAction;
use ballast_model::Code;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::{filled, pair};
use crate::harness::{
    Database, Engine, Request, Site, Writer, eventually,
    redis::{Redis, Replicas, Standalone, Topology},
    throughout,
};

async fn labelled_primary<T: Topology>(db: &Database<Redis<T>>) -> Result<Vec<String>> {
    let pods = db.site.list::<Pod>(&format!("{},kubeblocks.io/role=primary", db.members_selector())).await?;
    Ok(pods.iter().map(ResourceExt::name_any).collect())
}

pub async fn a_passing_role_misleads_no_service<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) = filled::<T>(&site, &pair::<T>()).await?;
    let writer = Writer::start(&db).await?;
    let changes = async {
        // What a replica says of itself when it starts without knowing its primary.
        let replica = db.replicas().await?.remove(0);
        db.connect_member(&replica).await?.run(&["REPLICAOF", "NO", "ONE"]).await?;
        eventually("it to follow again", async || {
            ensure!(!db.connect_member(&replica).await?.is_primary().await?, "{replica} still leads");
            Ok(())
        })
        .await?;
        T::is_whole(&db).await?;
        db.operate(Request::restart()).await?;
        T::is_whole(&db).await
    };
    throughout(changes, async || {
        let labelled = labelled_primary(&db).await?;
        ensure!(labelled.len() <= 1, "{labelled:?} are all in the write Service");
        Ok(())
    })
    .await?;
    let labelled = labelled_primary(&db).await?;
    ensure!(labelled == [db.primary().await?], "{labelled:?} has the primary's label");
    filling.verify(&db).await?;
    writer.verify(&db).await
}

pub async fn both_passwords_work_through_restarts<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) =
        filled::<T>(&site, &pair::<T>().annotated("password-overlap-seconds", "3600")).await?;
    // It keeps the old password to the end.
    let writer = Writer::start(&db).await?;
    let old = db.secret("default", "password").await?;
    let both_work = async || {
        db.outlooks().await?;
        for member in db.pods().await?.iter().map(ResourceExt::name_any) {
            let login = Redis::<T>::login(&db.address_of(&member).await?, &old);
            let opened = Redis::<T>::open(&login).await;
            opened.map_err(|error| error.context(format!("the old password on {member}")))?;
        }
        anyhow::Ok(())
    };
    site.patch("secret", &db.secret_name("default"), &json!({"stringData": {"password": "a new one"}}))
        .await?;
    both_work().await?;
    db.operate(Request::restart()).await?;
    T::is_whole(&db).await?;
    both_work().await?;

    let loss = async {
        let lost = db.primary_with_a_node_of_its_own().await?;
        site.lab.node(lost.node, NodeAction::Off).await?;
        lost.group.primary_other_than(&lost.member).await?;
        writer.more(20).await?;
        site.lab.heal().await?;
        T::is_whole(&db).await
    };
    writer.through(&db, loss).await?;
    both_work().await?;
    filling.verify(&db).await?;
    writer.verify(&db).await
}

/// It comes back empty, sooner than anyone notices that it was gone.
pub async fn a_crash_without_aof_empties_no_replica<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) =
        filled::<T>(&site, &pair::<T>().component("parameters", json!({"appendonly": "no"}))).await?;
    db.has_setting("appendonly", "no").await?;
    let group = db.first_group().await?;
    group.crash(&group.primary().await?).await?;
    T::is_whole(&db).await?;
    filling.verify(&db).await?;
    Writer::start(&db).await?.verify(&db).await
}

pub async fn a_primarys_lost_volume_empties_no_replica<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) = filled::<T>(&site, &pair::<T>()).await?;
    let group = db.first_group().await?;
    let (emptied, assignment) = (group.primary().await?, group.assignment().await?);
    group.wipe(&group.pod(&emptied).await?).await?;
    group.has_replaced_primary(&assignment).await?;
    T::is_whole(&db).await?;
    filling.verify(&db).await?;

    let primary = group.primary().await?;
    let claim = format!("data-{primary}");
    let uid = async || anyhow::Ok(site.api::<PersistentVolumeClaim>().get(&claim).await?.uid());
    let before = uid().await?;
    site.kubectl(&["delete", "pvc", &claim, "--wait=false"]).await?;
    site.kubectl(&["delete", "pod", &primary]).await?;
    eventually("a new claim", async || {
        ensure!(uid().await? != before, "the old one is still there");
        Ok(())
    })
    .await?;
    T::is_whole(&db).await?;
    filling.verify(&db).await?;
    Writer::start(&db).await?.verify(&db).await
}

pub async fn a_lone_server_keeps_what_it_synced(site: Site) -> Result<()> {
    let manifest = pair::<Standalone>().component("parameters", json!({"appendfsync": "always"}));
    let (db, filling) = filled::<Standalone>(&site, &manifest).await?;
    db.has_setting("appendfsync", "always").await?;
    let writer = Writer::start(&db).await?;
    writer.more(100).await?;
    let node = db.primary_node().await?;
    site.lab.node(node, NodeAction::Off).await?;
    db.blocked(Code::NodeUnreachable, &node.to_string()).await?;
    site.lab.heal().await?;
    writer.verify(&db).await?;
    filling.verify(&db).await
}

pub async fn a_start_waits_for_the_primary(site: Site) -> Result<()> {
    let (db, _) = filled::<Replicas>(&site, &pair::<Replicas>()).await?;
    let (writer, primary) = (Writer::start(&db).await?, db.primary().await?);
    db.operate(Request::stop()).await?;
    let is_let_in =
        format!("!(object.metadata.name in ['{primary}', 'trial']) || 'late' in object.metadata.labels");
    site.require_of_pods(&[&site.namespace], &is_let_in, "it comes late").await?;
    eventually("the policy to apply", async || site.trial_pod("{.kind}").await.err().context("not yet"))
        .await?;
    db.edit("stop", false).await?;
    db.lists(Code::WitnessMissing, "writes that no replica has").await?;
    db.edit("labels", json!({"late": "true"})).await?;
    writer.verify(&db).await
}
