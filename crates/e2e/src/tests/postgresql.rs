//! What applications rely on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_lab::Node;
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use crate::harness::{Database, Manifest, Site, Sql, Writer, eventually};

pub async fn serves_applications(site: Site, major: &str) -> Result<()> {
    let db = site.create(&Manifest::postgresql(3).component("serviceVersion", major)).await?;
    db.running().await?;
    db.seed().await?;
    db.check_seed().await?;

    let sql = db.connect().await?;
    let version = sql.value("SELECT split_part(current_setting('server_version'), ' ', 1)").await?;
    ensure!(version.starts_with(&format!("{major}.")), "it runs {version}");
    ensure!(db.component().await?.running_version == Some(version), "status shows another version");
    sql.expect("SHOW data_checksums", "on").await?;
    sql.expect("SHOW shared_buffers", "128MB").await?;
    sql.expect(
        "SELECT bool_and(rolpassword LIKE 'SCRAM-SHA-256$%') FROM pg_authid WHERE rolpassword IS NOT NULL",
        "t",
    )
    .await?;
    let in_step = "SELECT count(*) FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE sync_state = 'quorum'";
    eventually("two synchronous replicas with slots", async || {
        db.connect().await?.expect(in_step, "2").await
    })
    .await?;

    check_accounts(&db).await?;
    check_routes(&db).await?;
    let nodes: BTreeSet<_> = db.pods().await?.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
    ensure!(nodes.len() == 3, "the members are on {nodes:?}");
    let explained = site.command("ballast", &["explain", &db.name], "").await?;
    ensure!(explained.contains(&format!("Pod/{}: primary", db.primary().await?)), "{explained}");
    Ok(())
}

async fn check_accounts(db: &Database) -> Result<()> {
    for account in ["postgres", "kbadmin", "kbdataprotection", "kbprobe", "kbmonitoring", "kbreplicator"] {
        let key = async |key| db.secret(account, key).await;
        let mut config = tokio_postgres::Config::new();
        config
            .host(key("host").await?)
            .port(key("port").await?.parse()?)
            .user(key("username").await?)
            .dbname("postgres");
        Sql::connect(config.password(key("password").await?))
            .await?
            .expect("SELECT current_user", account)
            .await?;
        ensure!(Sql::connect(config.password("wrong")).await.is_err(), "{account} logs in with any password");
    }
    Ok(())
}

async fn check_routes(db: &Database) -> Result<()> {
    let (component, namespace) = (db.component_name(), &db.site.namespace);
    let read = db.config_for(&format!("{component}-ro.{namespace}.svc")).await?;
    let mut readers = BTreeSet::new();
    eventually("both replicas behind the read Service", async || {
        let sql = Sql::connect(&read).await?;
        readers.insert(sql.value("SELECT pg_is_in_recovery() || ' ' || inet_server_addr()").await?);
        ensure!(readers.len() >= 2, "{readers:?}");
        Ok(())
    })
    .await?;
    ensure!(readers.iter().all(|reader| reader.starts_with("true")), "the read Service led to {readers:?}");
    for pod in db.pods().await? {
        let by_name = db
            .config_for(&format!("{}.{component}-headless.{namespace}.svc.cluster.local", pod.name_any()))
            .await?;
        let role = "SELECT CASE WHEN pg_is_in_recovery() THEN 'secondary' ELSE 'primary' END";
        let label = pod.labels().get("kubeblocks.io/role").context("no role label")?;
        eventually("a pod's own name", async || Sql::connect(&by_name).await?.expect(role, label).await)
            .await?;
    }
    let claims: Vec<String> = db.claims().await?.iter().map(ResourceExt::name_any).collect();
    ensure!(claims == [0, 1, 2].map(|ordinal| format!("data-{}", db.member(ordinal))), "{claims:?}");
    Ok(())
}

pub async fn follows_its_scheduling_policy(site: Site) -> Result<()> {
    let policy = json!({"nodeSelector": {"kubernetes.io/hostname": "node2"}});
    let db = site.create(&Manifest::postgresql(2).spec("schedulingPolicy", policy)).await?;
    db.running().await?;
    for ordinal in [0, 1] {
        ensure!(db.node_of(&db.member(ordinal)).await? == Node::Node2, "a member is elsewhere");
    }
    db.seed().await?;
    db.check_seed().await
}

pub async fn an_edit_rolls_the_pods_and_a_bad_one_halts(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(3)).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    site.create(&Manifest::postgresql(3).component("image", "registry.lab/no-such-image:1")).await?;
    db.blocked(Code::ImagePullFailed, "no-such-image").await?;
    writer.more(20).await?;
    let pods = db.pods().await?;
    let broken = pods
        .iter()
        .flat_map(|pod| &pod.spec)
        .filter(|spec| spec.containers[0].image.as_deref() == Some("registry.lab/no-such-image:1"));
    ensure!(broken.count() == 1, "the rollout did not halt at the first member");

    site.create(&Manifest::postgresql(3).component("resources", json!({"limits": {"memory": "1Gi"}})))
        .await?;
    writer.verify(&db).await?;
    db.on_every_member(async |sql| sql.expect("SHOW shared_buffers", "256MB").await).await
}
