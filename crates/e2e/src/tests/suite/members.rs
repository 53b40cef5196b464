//! Changing who the members are, and who leads them.

use anyhow::{Context, Result, ensure};
use ballast_api::operations::OpsPhase;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde_json::json;

use super::{Lifecycle, Way, change::Change};
use crate::harness::{Database, Dialect, Engine, Layout, Request};

/// In each shard, if it has shards.
async fn has_members<E: Engine>(db: &Database<E>, ordinals: impl Iterator<Item = u32> + Clone) -> Result<()> {
    for group in db.groups().await? {
        let found: Vec<String> = group.pods().await?.iter().map(ResourceExt::name_any).collect();
        ensure!(
            found.iter().cloned().eq(ordinals.clone().map(|it| group.member(it))),
            "the pods are {found:?}"
        );
    }
    db.running().await
}

pub async fn switchover<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let group = db.first_group().await?;
    let (from, to) = (&group.primary().await?, &group.replicas().await?.pop().context("no replica")?);
    let change = Change::SwitchOver { from, to };
    if E::HANDS_OVER {
        change.make(db, Way::Request).await?;
        ensure!(db.connect_member(to).await?.outlook().await?.is_primary, "{to} does not lead");
    }
    let refusal = if E::HANDS_OVER { "gives up its role" } else { "cannot be told whom to elect" };
    change.is_refused(db, refusal).await?;
    life.verify(writers).await
}

pub async fn ordinary_use<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let writers = life.writers().await?;
    E::ORDINARY_USE.context("the engine has no such step")?(&life.db).await?;
    life.verify(writers).await
}

pub async fn restart<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let (group, password) =
        (db.first_group().await?, async || db.secret(E::ADMINISTRATOR, "password").await.ok());
    let (before, primary, chosen) = (db.pod_uids().await?, group.primary().await?, password().await);
    Change::Restart.make(db, Way::Request).await?;
    ensure!(db.pod_uids().await?.is_disjoint(&before), "a pod was not replaced");
    let newest = group.pods().await?.iter().filter_map(ResourceExt::creation_timestamp).max();
    ensure!(db.pod(&primary).await?.creation_timestamp() == newest, "the primary did not go last");
    ensure!(password().await == chosen, "the Secret was overwritten");
    life.verify(writers).await
}

/// It leaves two members where two are enough, which makes the later steps shorter.
pub async fn scaling<E: Engine>(life: &mut Lifecycle<E>, way: Way) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let scale = async |to: u32| {
        let from = db.first_group().await?.pods().await?.len();
        Change::Scale { from, to: to as usize }.make(db, way).await?;
        has_members(db, 0..to).await
    };
    // So that one of the members that go is a primary.
    if E::HANDS_OVER {
        let first = db.first_group().await?;
        first.switch_over_to(&first.member(1)).await?;
    }
    scale(1).await?;
    if E::LAYOUT == Layout::Sharded || E::DIALECT == Dialect::Zalando {
        scale(2).await?;
    } else {
        scale(3).await?;
        take_the_primary_offline_and_back(db, way).await?;
        if !E::ANY_MEMBER_WRITES {
            scale(2).await?;
        }
    }
    life.verify(writers).await
}

/// Of a group that has just grown from one member to three.
async fn take_the_primary_offline_and_back<E: Engine>(db: &Database<E>, way: Way) -> Result<()> {
    let named = json!([db.member(0)]);
    let change = async |request, edits: [(&str, serde_json::Value); 2]| {
        if way == Way::Request {
            return db.operate(Request::scale(request)).await;
        }
        for (field, value) in edits {
            db.edit(field, value).await?;
        }
        db.at_rest().await
    };
    let offline = json!({"scaleIn": {"onlineInstancesToOffline": named}});
    change(offline, [("replicas", json!(2)), ("offlineInstances", named.clone())]).await?;
    has_members(db, 1..3).await?;
    let online = json!({"scaleOut": {"offlineInstancesToOnline": named}});
    change(online, [("offlineInstances", json!([])), ("replicas", json!(3))]).await?;
    has_members(db, 0..3).await
}

async fn claim_of<E: Engine>(db: &Database<E>, member: &str) -> Result<PersistentVolumeClaim> {
    let own = db.claims().await?.into_iter().find(|it| it.name_any().ends_with(&format!("data-{member}")));
    own.with_context(|| format!("{member} has no claim"))
}

pub async fn rebuild<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let group = db.first_group().await?;
    let member = group.primary().await?;
    let old = claim_of(db, &member).await?;
    db.submit(Request::rebuild(&member, true)).await?.ends(OpsPhase::Failed, "is healthy").await?;
    db.operate(Request::rebuild(&member, true).with("force", true)).await?;
    ensure!(claim_of(db, &member).await?.uid() != old.uid(), "it kept its volume");
    life.verify(writers).await
}

pub async fn rebuild_under_new_name<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let members = u32::try_from(db.pods().await?.len())?;
    db.operate(Request::rebuild(&db.member(1), false).with("force", true)).await?;
    has_members(db, (0..=members).filter(|it| *it != 1)).await?;
    life.verify(writers).await
}
