//! What every engine with a member list must pass.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ballast_model::{Code, EngineId, MemberName};
use kube::ResourceExt;
use serde_json::json;

use super::suite::started;
use crate::harness::{Database, Engine, Filling, Manifest, Request, Site, Test, eventually};

pub fn of<E: Engine>(can_resize: bool) -> Vec<Test> {
    macro_rules! test {
        ($function:ident) => {
            Test::new(format!("{}::{}", E::TITLE, stringify!($function)), |site| {
                Box::pin($function::<E>(site))
            })
            .extra()
        };
    }
    let mut tests = vec![
        test!(a_restart_changes_no_member),
        test!(a_lost_volume_is_replaced),
        test!(a_lost_quorum_is_recovered_on_request),
    ];
    if can_resize {
        tests.extend([
            test!(a_removal_that_would_cost_the_quorum_waits),
            test!(grows_and_shrinks_while_operators_die).alone(),
        ]);
    }
    tests
}

/// By request, and then by the command line.
pub async fn stops_and_starts<E: Engine>(site: &Site, manifest: &str) -> Result<Database<E>> {
    let db = site.database::<E>(&site.apply(manifest).await?);
    db.running().await?;
    let filling = Filling(200).pour_into(&db).await?;
    db.operate(Request::stop()).await?;
    db.operate(Request::start()).await?;
    filling.verify(&db).await?;
    for (verb, pods) in [("stop", 0), ("start", db.pods().await?.len())] {
        site.command("ballast", &["cluster", verb, &db.name, "--wait"], &format!("{}\n", db.name)).await?;
        ensure!(db.pods().await?.len() == pods, "it does not have {pods} pods after {verb}");
    }
    db.running().await?;
    filling.verify(&db).await?;
    eventually("labels that agree with the servers", async || {
        for pod in db.pods().await? {
            let role = if db.connect_member(&pod.name_any()).await?.is_primary().await? {
                "leader"
            } else {
                "follower"
            };
            ensure!(
                pod.labels().get("kubeblocks.io/role").is_some_and(|it| it == role),
                "{} is a {role}",
                pod.name_any()
            );
        }
        Ok(())
    })
    .await?;
    Ok(db)
}

pub async fn voters<E: Engine>(db: &Database<E>) -> Result<BTreeMap<MemberName, Option<EngineId>>> {
    let ensemble = db.assignment().await?.ensemble().cloned().context("no member list")?;
    Ok(ensemble.voters().map(|entry| (entry.name.clone(), entry.id.clone())).collect())
}

/// Waits until `member`, and no other, votes under a new id.
pub async fn is_replaced<E: Engine>(
    db: &Database<E>,
    member: &str,
    before: &BTreeMap<MemberName, Option<EngineId>>,
) -> Result<()> {
    eventually(&format!("a new id for {member}"), async || {
        let now = voters(db).await?;
        let changed: Vec<&str> =
            now.iter().filter(|(name, id)| before.get(name) != Some(id)).map(|it| it.0.as_str()).collect();
        ensure!(
            changed == [member] && now.len() == before.len(),
            "{now:?}: {:?}",
            db.summary().await?.message
        );
        Ok(())
    })
    .await
}

async fn a_restart_changes_no_member<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let before = voters(&db).await?;
    db.crash(&db.primary().await?).await?;
    site.kubectl(&["delete", "pod", &db.member(0), &db.member(1)]).await?;
    writer.verify(&db).await?;
    ensure!(voters(&db).await? == before, "the members were {before:?}, and have changed");
    Ok(())
}

async fn a_lost_volume_is_replaced<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let (before, leader) = (voters(&db).await?, db.primary().await?);
    db.wipe(&db.pod(&leader).await?).await?;
    is_replaced(&db, &leader, &before).await?;
    writer.verify(&db).await
}

async fn a_lost_quorum_is_recovered_on_request<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let (ledger, survivor) = (writer.stop().await?, db.member(2));
    ledger.verify(&db).await?;
    let pods = [db.pod(&db.member(0)).await?, db.pod(&db.member(1)).await?];
    tokio::try_join!(db.wipe(&pods[0]), db.wipe(&pods[1]))?;
    let blocker = db.blocked(Code::QuorumLost, &format!("{survivor} (at ")).await?;
    super::blockers::commands::follow(&blocker, 0).await?;
    db.running().await?;
    ensure!(voters(&db).await?.len() == 3, "not every member votes");
    ledger.verify(&db).await?;
    crate::harness::Writer::start(&db).await?.verify(&db).await
}

async fn a_removal_that_would_cost_the_quorum_waits<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let absent = db.member(1);
    let is_let_in =
        format!("!(object.metadata.name in ['{absent}', 'trial']) || 'late' in object.metadata.labels");
    site.require_of_pods(&[&site.namespace], &is_let_in, "it comes late").await?;
    eventually("the policy to apply", async || site.trial_pod("{.kind}").await.err().context("not yet"))
        .await?;
    site.kubectl(&["delete", "pod", &absent]).await?;
    db.edit("replicas", 2).await?;
    db.lists(Code::QuorumAtRisk, &format!("these do not work: {absent}")).await?;
    writer.more(50).await?;
    db.edit("labels", json!({"late": "true"})).await?;
    writer.verify(&db).await?;
    let pods: Vec<String> = db.pods().await?.iter().map(ResourceExt::name_any).collect();
    ensure!(pods == [db.member(0), absent] && voters(&db).await?.len() == 2, "the pods are {pods:?}");
    Ok(())
}

async fn grows_and_shrinks_while_operators_die<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(1)).await?;
    for (change, size) in [(2i32, 3), (2, 5), (-2, 3), (-2, 1)] {
        let direction = if change > 0 { "scaleOut" } else { "scaleIn" };
        let before = voters(&db).await?.len();
        let request = db.submit(Request::scale(json!({direction: {"replicaChanges": change.abs()}}))).await?;
        eventually("a change to be under way", async || {
            let ensemble = db.assignment().await?.ensemble().cloned().context("no member list")?;
            ensure!(ensemble.change.is_some() || ensemble.voters().count() != before, "none so far");
            Ok(())
        })
        .await?;
        site.kill_operators().await?;
        request.ends(ballast_api::operations::OpsPhase::Succeed, "").await?;
        db.running().await?;
        ensure!(db.pods().await?.len() == size, "it does not have {size} pods");
        writer.so_far().verify(&db).await?;
    }
    writer.verify(&db).await
}
