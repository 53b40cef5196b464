//! What is particular to the two add-ons, and how built-in engines stand beside them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ballast_api::Phase;
use ballast_model::Code;
use bson::doc;
use serde_json::json;

use crate::{
    harness::{Engine, Manifest, MongoDb, Request, Site, Sql, eventually, redis::Valkey},
    tests::{blockers::commands::follow, suite::started},
};

pub async fn built_in_engines_are_listed_and_keep_their_names(site: Site) -> Result<()> {
    let mut metadata = site.cluster_wide();
    metadata["name"] = "postgresql-16-1.0.2".into();
    let spec = json!({"runtime": {"containers": [{"name": "postgresql", "image": "registry.lab/no-such-image:1"}]}, "policyRules": [{"verbs": ["get"]}]});
    site.apply(&json!({"apiVersion": "apps.kubeblocks.io/v1", "kind": "ComponentDefinition", "metadata": metadata, "spec": spec}).to_string()).await?;
    eventually("the lists", async || {
        let table = site.kubectl(&["get", "cmpd,cmpv,cd"]).await?;
        let has = |name: &str, words: &str| {
            table.lines().any(|it| {
                it.contains(&format!("/{name} ")) && it.contains(words) && it.contains(" Available")
            })
        };
        let rows = [
            ("postgresql-16", "16.4.0"),
            ("etcd", "3.5.15"),
            ("redis", "cluster"),
            ("postgresql-16-1.0.2", "BuiltInUsed"),
        ];
        ensure!(rows.iter().all(|(name, words)| has(name, words)), "{table}");
        Ok(())
    })
    .await?;
    let (db, writer) =
        started::<Sql>(&site, Manifest::postgresql(1).component("componentDef", "postgresql-16-1.0.2"))
            .await?;
    writer.verify(&db).await
}

pub async fn mongodb_follows_its_accounts(site: Site) -> Result<()> {
    const NEW: &str = "it's \"new\" \\ $1 @/:";
    let (db, writer) = started::<MongoDb>(&site, Manifest::of::<MongoDb>(1)).await?;
    let (host, old) = (db.secret("monitor", "host").await?, db.secret("monitor", "password").await?);
    let monitor = MongoDb::sign_in(&host, "monitor", &old).await?;
    monitor.run("admin", doc! {"serverStatus": 1}).await?;
    ensure!(monitor.run("shop", doc! {"find": "ledger"}).await.is_err(), "it may read the data");
    site.patch("secret", &db.secret_name("monitor"), &json!({"stringData": {"password": NEW}})).await?;
    eventually("the new password", async || MongoDb::sign_in(&host, "monitor", NEW).await).await?;
    ensure!(MongoDb::sign_in(&host, "monitor", &old).await.is_err(), "the old one still works");
    writer.verify(&db).await
}

pub async fn a_password_that_nothing_sets_is_named_and_stops_nothing(site: Site) -> Result<()> {
    const NEW: &str = "another key";
    let (db, writer) = started::<MongoDb>(&site, Manifest::of::<MongoDb>(3)).await?;
    let key_of = async |member: &str| db.exec(member, &["cat", "/tmp/keyfile"]).await;
    let (secret, old) = (db.secret_name("keyfile"), key_of(&db.member(0)).await?);
    site.patch("secret", &secret, &json!({"stringData": {"password": NEW}})).await?;
    let blocker = db.blocked(Code::PasswordNotSet, &secret).await?;
    ensure!(db.summary().await?.phase != Phase::Running, "it is Running with a password that is not set");

    // With the new key, the others would shut it out.
    let replica = db.member(u32::from(db.primary().await? == db.member(0)));
    site.kubectl(&["delete", "pod", &replica]).await?;
    let ledger = writer.stop().await?;
    eventually("the new pod to replicate", async || {
        let (own, primarys) = (db.connect_member(&replica).await?, db.connect().await?);
        ensure!(own.outlook().await?.followers == 2, "it does not hear the others");
        ensure!(own.ledger().await? == primarys.ledger().await?, "it lacks rows");
        Ok(())
    })
    .await?;
    ensure!(key_of(&replica).await? == old, "it has taken the new key");

    follow(&blocker, 0).await?;
    db.running().await?;
    db.operate(Request::stop()).await?;
    db.operate(Request::start()).await?;
    ensure!(key_of(&replica).await? != old, "it has kept the old key");
    ledger.verify(&db).await
}

pub async fn valkey_shards_come_and_go_with_their_keys(site: Site) -> Result<()> {
    let (db, writer) = started::<Valkey>(&site, Manifest::of::<Valkey>(1)).await?;
    writer.more(500).await?;
    for shards in [4, 3] {
        db.operate(Request::scale(json!({"shards": shards}))).await?;
        let owned: Vec<usize> = db
            .connect()
            .await?
            .0
            .nodes()
            .await?
            .iter()
            .map(|it| it.slots.len())
            .filter(|it| *it > 0)
            .collect();
        ensure!(
            owned.len() == shards && owned.iter().all(|it| it.abs_diff(16384 / shards) < shards),
            "the shards own {owned:?}"
        );
        ensure!(db.groups().await?.len() == shards, "a shard is left over");
    }
    writer.verify(&db).await?;
    db.delete().await?;
    db.nothing_is_left().await
}

/// As a power cut may leave it.
pub async fn valkey_nodes_keep_their_ids_when_nodes_conf_is_emptied(site: Site) -> Result<()> {
    const FILE: &str = "/data/valkey/nodes.conf";
    let (db, writer) = started::<Valkey>(&site, Manifest::of::<Valkey>(2)).await?;
    let shard = db.first_group().await?;
    let ids = async |member: &str| -> Result<BTreeSet<String>> {
        Ok(shard.connect_member(member).await?.0.nodes().await?.into_iter().map(|it| it.id).collect())
    };
    let before = eventually("gossip to bring all six nodes", async || {
        let known = ids(&shard.member(0)).await?;
        ensure!(known.len() == 6, "it knows {known:?}");
        Ok(known)
    })
    .await?;
    let crashes = async {
        for member in [shard.member(0), shard.member(1)] {
            shard.exec(&member, &["truncate", "--no-create", "--size=0", FILE]).await?;
            shard.crash(&member).await?;
            eventually("the nodes that it knew", async || {
                let after = ids(&member).await?;
                ensure!(after == before, "{member} knew {before:?}, and knows {after:?}");
                Ok(())
            })
            .await?;
            writer.more(100).await?;
        }
        Ok(())
    };
    writer.through(&db, crashes).await?;
    writer.verify(&db).await
}

pub async fn a_second_valkey_primary_is_named_with_a_remedy_that_works(site: Site) -> Result<()> {
    let (db, writer) = started::<Valkey>(&site, Manifest::of::<Valkey>(2)).await?;
    let shard = db.first_group().await?;
    let rival = shard.member(u32::from(shard.primary().await? == shard.member(0)));
    let estrangement = async {
        let server = shard.connect_member(&rival).await?.0;
        server.run(&["CLUSTER", "RESET", "HARD"]).await?;
        server.run(&["CLUSTER", "ADDSLOTS", "0"]).await?;
        let blocker = db.lists(Code::Electing, "it says that it is primary").await?;
        ensure!(blocker.object.ends_with(&rival) && blocker.remedy.contains("RebuildInstance"), "{blocker}");
        db.operate(Request::rebuild(&rival, true).with("force", true)).await
    };
    writer.through(&db, estrangement).await?;
    writer.verify(&db).await
}
