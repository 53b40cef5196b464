//! Taking over the volumes of real Patroni, and giving them back.

use anyhow::{Context, Result, ensure};

use ballast_lab::image::patroni;
use ballast_model::Code;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tokio_postgres::Config;

use crate::harness::{Acid, Site, Sql, Writer, eventually};

/// What a Spilo cluster has, and the upstream image cannot provide.
const SPILO: [&str; 4] = [
    "ALTER SYSTEM SET shared_preload_libraries = 'bg_mon'",
    "INSERT INTO pg_extension VALUES (90001, 'set_user', 10, 2200, false, '1'), (90002, 'postgis', 10, 2200, false, '3')",
    "VACUUM FULL pg_extension",
    "UPDATE pg_database SET datcollversion = '2.35' WHERE datname = 'postgres'",
];

fn login(site: &Site) -> Config {
    Config::new().host(site.host("acid")).user("postgres").password("of-postgres").clone()
}

async fn patroni_runs(site: &Site) -> Result<Sql> {
    eventually("Patroni's replica to stream", async || {
        let session = Sql::connect(&login(site)).await?;
        session
            .expect("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'", "1")
            .await
            .map(|()| session)
    })
    .await
}

async fn patroni_leader(site: &Site) -> Result<String> {
    Ok(site.list::<Pod>("role=primary").await?.first().context("no leader")?.name_any())
}

/// Every file's name, owner, mode, size and time.
async fn listing(site: &Site) -> Result<String> {
    let script = "find /home/postgres/pgdata -printf '%p %u:%g %m %s %T@\\n' | sort | md5sum";
    site.kubectl(&["exec", "acid-1", "--", "sh", "-c", script]).await
}

pub async fn patronis_volumes_move_in_and_out(site: Site) -> Result<()> {
    let manifest =
        include_str!("../../../manifests/patroni-as-spilo.yaml").replace("__IMAGE__", &patroni::name());
    site.apply(include_str!("../../../manifests/patroni-access.yaml")).await?;
    site.apply(&manifest).await?;
    // The second member leads, on a later timeline than the first.
    eventually("acid-1 to lead after a failover", async || {
        let (session, leader) = (patroni_runs(&site).await?, patroni_leader(&site).await?);
        if leader != "acid-1"
            || session.value("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)").await? == "00000001"
        {
            site.kubectl(&["delete", "pod", &leader]).await?;
            anyhow::bail!("{leader} led");
        }
        Ok(())
    })
    .await?;
    let writer = Writer::start_at::<Sql>(login(&site)).await?;
    writer.more(50).await?;
    let (old, session) = (writer.stop().await?, patroni_runs(&site).await?);
    for statement in SPILO {
        session.run(statement).await?;
    }
    // The replica goes first, or Patroni may promote it while the leader shuts down.
    site.kubectl(&["delete", "statefulset", "acid", "--cascade=orphan"]).await?;
    for pod in ["acid-0", "acid-1"] {
        site.kubectl(&["delete", "pod", pod]).await?;
    }

    let owner = site.kubectl(&["get", "configmap", "passwd", "-o", "jsonpath={.metadata.uid}"]).await?;
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "passwd", "uid": owner}]);
    site.patch("pvc", "pgdata-acid-0", &json!({"metadata": {"ownerReferences": owners}})).await?;

    let fields = json!({"metadata": {"annotations": {"ballast.dev/move-in": "true"}}, "spec": {"spiloRunAsUser": 999}});
    let db = Acid::create(&site, "acid", fields).await?;
    db.lists(Code::SecretMissing, "to move in").await?;
    for user in ["standby", "postgres"] {
        let (name, password) = (db.secret_name(user), format!("--from-literal=password=of-{user}"));

        site.kubectl(&["create", "secret", "generic", &name, &password]).await?;
    }
    db.lists(Code::MoveInRefused, "belong to user 101").await?;
    db.edit(json!({"spiloRunAsUser": null})).await?;
    db.lists(Code::MoveInRefused, "along with ConfigMap/passwd").await?;
    site.patch("pvc", "pgdata-acid-0", &json!({"metadata": {"ownerReferences": null}})).await?;
    let refusal = db.lists(Code::MoveInRefused, "postgres has postgis").await?;
    ensure!(
        refusal.evidence.contains("its own was 2.35") && !refusal.evidence.contains("set_user"),
        "{refusal}"
    );
    let before = listing(&site).await?;
    db.annotate(
        json!({"ballast.dev/move-in": "check", "ballast.dev/move-in-despite": "extensions, collation"}),
    )
    .await?;
    db.lists(Code::MoveInChecked, "acid-1 would be primary").await?;
    site.kubectl(&["delete", "pod", "acid-1"]).await?;
    eventually("a second look", async || listing(&site).await).await?;
    db.lists(Code::MoveInChecked, "This image lacks set_user").await?;
    ensure!(listing(&site).await? == before, "the dry run changed the volume");

    site.kubectl(&["label", "service", "acid", "ballast.dev/owner=released"]).await?;
    db.annotate(json!({"ballast.dev/move-in": "true"})).await?;
    db.running().await?;
    db.holds(&old).await?;
    db.connect()
        .await?
        .expect("SELECT count(*) FROM pg_replication_slots WHERE slot_name LIKE 'acid%'", "0")
        .await?;
    let writer = db.writer().await?;
    db.operate("promote", &[]).await?;
    let new = db.verify(writer).await?;

    db.annotate(json!({"acid.zalan.do/controller": "zalando"})).await?;
    db.lists(Code::HandoverRefused, "goes on running it").await?;
    db.holds(&new).await?;
    db.edit(json!({"numberOfInstances": 0})).await?;
    eventually("Ballast to let go", async || {
        let held = site
            .kubectl(&["get", "cmp,pvc,secrets,services", "-l", "ballast.dev/owner", "-o", "name"])
            .await?;
        ensure!(held.is_empty(), "{held}");
        Ok(())
    })
    .await?;
    site.kubectl(&["delete", "configmap", "-l", "cluster-name=acid"]).await?;
    site.apply(&manifest).await?;
    let session = patroni_runs(&site).await?;
    old.is_in(&session).await.and(new.is_in(&session).await)
}
