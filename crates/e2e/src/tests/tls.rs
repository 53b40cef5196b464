//! TLS on every engine, and the renewal of certificates and authorities under a writer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_lab::{NAMESPACE, NodeAction};
use ballast_model::{Code, pod::AGENT};
use ballast_pki::{Authority, Certificate, anchor, bundle, fresh_key};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use mysql_async::{OptsBuilder, SslOpts};
use serde_json::json;

use super::suite::started;
use crate::harness::{
    Database, Engine, Etcd, Manifest, MySql, Request, Site, Sql, Test, Tunnel, Writer, ZooKeeper, eventually,
    redis::{Cluster, Redis, Replicas, Sentinel},
    tls::{presents_certificate, verifying},
};

pub fn all() -> Vec<Test> {
    macro_rules! test {
        ($function:ident $(::<$engine:ty>)? $(, $argument:literal)?) => {
            Test::new(["tls", $(<$engine>::TITLE,)? stringify!($function)].join("::"), |site| Box::pin($function$(::<$engine>)?(site $(, $argument)?))).extra()
        };
    }
    vec![
        test!(outlasts_its_authority::<Etcd>, 2379),
        test!(outlasts_its_authority::<ZooKeeper>, 2181),
        test!(outlasts_its_authority::<Redis<Sentinel>>, 6379),
        test!(shards_move_slots),
        test!(postgresql_replicates_over_it_by_default),
        test!(mysql_replicates_over_it_by_default),
        test!(is_between_members_by_default::<Etcd>, 2380),
        test!(is_between_members_by_default::<ZooKeeper>, 3888),
        test!(is_between_members_by_default::<Redis<Replicas>>, 6380),
        test!(is_between_members_by_default::<Redis<Cluster>>, 16379),
        test!(mysql_follows_a_supplied_authority_to_a_new_key),
        test!(postgresql_takes_it_on_and_starts_after_everything_has_expired),
        test!(an_old_authority_stays_while_a_member_is_down).alone(),
        test!(the_agents_own_authority_is_renewed).alone(),
    ]
}

fn secret_of<E: Engine>(db: &Database<E>) -> String {
    format!("{}-tls-certs", db.component_name())
}

/// Asks for a new authority, and returns the old one once both are published or the old one has gone.
async fn begin_renewal<E: Engine>(db: &Database<E>) -> Result<Certificate> {
    let old = db.site.authorities(&secret_of(db)).await?.remove(0);
    // Due half a minute after it was made. The annotation goes before the next is, so that one lives long.
    db.request("authority-lifetime=1m").await?;
    eventually("a new authority", async || {
        ensure!(db.site.authorities(&secret_of(db)).await? != [old.clone()], "not yet");
        Ok(())
    })
    .await?;
    db.request("authority-lifetime-").await.map(|()| old)
}

async fn has_one_lasting_authority<E: Engine>(db: &Database<E>, old: &Certificate) -> Result<String> {
    eventually("the old authorities to go", async || {
        let (all, summary) = (db.site.authorities(&secret_of(db)).await?, db.summary().await?);
        let lasts = all[0].not_after > Timestamp::now() + SignedDuration::from_hours(1);
        ensure!(
            all.len() == 1 && all[0] != *old && lasts && summary.blockers.is_empty(),
            "{} authorities: {:?}",
            all.len(),
            summary.message
        );
        Ok(bundle(&all))
    })
    .await
}

/// For the engines whose clients begin with the handshake.
async fn outlasts_its_authority<E: Engine>(site: Site, port: u16) -> Result<()> {
    let mut manifest = Manifest::lean::<E>(3).component("tls", true);
    if E::LAYOUT == crate::harness::Layout::Watched {
        manifest = manifest.second_component("tls", true);
    }
    let db = site.create_of::<E>(&manifest).await?;
    db.phase(Phase::Running).await?;
    let host = site.host(&db.write_service());
    let plain = tokio::time::timeout(Duration::from_secs(5), E::open(&db.config_for(&host).await?)).await;
    ensure!(!plain.is_ok_and(|it| it.is_ok()), "it takes plaintext");
    if E::NAME == Etcd::NAME {
        site.command("ballast", &["cluster", "connect", &db.name, "--", "put", "by", "hand"], "").await?;
    }
    let tunnel = Tunnel::open(&site, &secret_of(&db), &host, port).await?;
    let writer =
        Writer::start_within::<E>(db.config_for(&tunnel.host).await?, Duration::from_secs(5)).await?;
    has_one_lasting_authority(&db, &begin_renewal(&db).await?).await?;
    // Its successor has to join those that never restarted.
    site.kubectl(&["delete", "pod", &db.primary().await?]).await?;
    writer.more(20).await?;
    db.phase(Phase::Running).await?;
    let ledger = writer.stop().await?;
    for member in db.pods().await?.iter().map(ResourceExt::name_any) {
        let tunnel =
            Tunnel::open(&site, &secret_of(&db), &format!("{member}.{}", db.headless_host()), port).await?;
        eventually(&member, async || {
            ledger.is_in(&E::open(&db.config_for(&tunnel.host).await?).await?).await
        })
        .await?;
    }
    Ok(())
}

async fn postgresql_replicates_over_it_by_default(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, Manifest::postgresql(2)).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.verify(&db).await?;
    let plain =
        Sql::connect(db.application().await?.ssl_mode(tokio_postgres::config::SslMode::Disable)).await?;
    plain.expect("SELECT bool_and(ssl) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)", "t").await
}

async fn mysql_replicates_over_it_by_default(site: Site) -> Result<()> {
    let (db, writer) = started::<MySql>(&site, Manifest::of::<MySql>(2)).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.verify(&db).await?;
    let senders = "SELECT DISTINCT connection_type FROM performance_schema.threads WHERE processlist_command LIKE 'Binlog Dump%'";
    db.connect().await?.expect(senders, "SSL/TLS").await
}

/// `port` is one that only members use. The clients here speak plaintext.
async fn is_between_members_by_default<E: Engine>(site: Site, port: u16) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3)).await?;
    let group = db.first_group().await?;
    site.kubectl(&["delete", "pod", &group.primary().await?]).await?;
    writer.verify(&db).await?;
    let authority = site.secret(&format!("{}-ballast-authority", db.name), "ca.crt").await?;
    for member in group.pods().await?.iter().map(ResourceExt::name_any) {
        presents_certificate(&format!("{member}.{}", group.headless_host()), port, &authority).await?;
    }
    Ok(())
}

async fn shards_move_slots(site: Site) -> Result<()> {
    let db =
        site.create_of::<Redis<Cluster>>(&Manifest::of::<Redis<Cluster>>(1).component("tls", true)).await?;
    db.phase(Phase::Running).await?;
    let member = db.first_group().await?.member(0);
    let run = async |command: &str| {
        let lines: String =
            (0..50).map(|key| format!("{}\n", command.replace('#', &key.to_string()))).collect();
        site.command("kubectl", &["exec", "-i", &member, "--", AGENT, "redis-cli", "-c"], &lines).await
    };
    run("SET key# value#").await?;
    db.reshard(4).await?;
    db.phase(Phase::Running).await?;
    let values = run("GET key#").await?;
    ensure!(values.matches("value").count() == 50 && db.groups().await?.len() == 4, "{values}");
    site.authorities("db-shard-tls").await.map(drop)
}

/// As cert-manager does: all three keys at once, with no trace of the old authority.
async fn supply(site: &Site, names: &[String]) -> Result<Authority> {
    let (now, lifetime) = (Timestamp::now(), SignedDuration::from_hours(24));
    let authority = Authority::create(fresh_key()?, now, lifetime)?;
    // A successor serves as an intermediate.
    let tls = authority.successor(fresh_key()?, now, lifetime)?.issue(names, fresh_key()?, now, lifetime)?;
    let data = json!({"ca.crt": bundle([&authority.certificate]), "tls.crt": tls.certificate, "tls.key": tls.key.expose()});
    site.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "issued"}, "stringData": data})
            .to_string(),
    )
    .await?;
    Ok(authority)
}

async fn mysql_follows_a_supplied_authority_to_a_new_key(site: Site) -> Result<()> {
    let issuer = json!({"name": "UserProvided", "secretRef": {"name": "issued"}});
    let db = site
        .create_of::<MySql>(&Manifest::of::<MySql>(2).component("tls", true).component("issuer", issuer))
        .await?;
    db.blocked(Code::SecretMissing, "Secret/issued").await?;
    let names = [site.host(&db.write_service())];
    let verified = async |authority: &Authority| {
        let roots =
            SslOpts::default().with_root_certs(vec![bundle([&authority.certificate]).into_bytes().into()]);
        MySql::open(&OptsBuilder::from_opts(db.config_for(&names[0]).await?).ssl_opts(roots).into()).await
    };
    let old = supply(&site, &names).await?;
    db.running().await?;
    let (writer, pods) = (Writer::start(&db).await?, db.pod_uids().await?);
    verified(&old).await?;

    site.patch("secret", "issued", &json!({"stringData": {"tls.key": fresh_key()?.expose()}})).await?;
    db.blocked(Code::CertificateInvalid, "does not go with the certificate").await?;
    verified(&old).await?;
    let new = supply(&site, &names).await?;
    has_one_lasting_authority(&db, &old.certificate).await?;
    ensure!(
        verified(&old).await.is_err() && db.pod_uids().await? == pods,
        "the old certificate is served, or pods were replaced"
    );
    verified(&new).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.verify(&db).await?;
    let replica = db.connect_member(&db.replicas().await?[0]).await?;
    replica.expect("SELECT CONCAT(ssl_allowed, ssl_ca_file) FROM performance_schema.replication_connection_configuration", "YES/etc/pki/tls/ca.pem").await
}

async fn connect_verified(db: &Database, authorities: &str) -> Result<Sql> {
    let mut login = db.config_for(&format!("{}.cluster.local", db.site.host(&db.write_service()))).await?;
    Sql::connect_by(login.ssl_mode(tokio_postgres::config::SslMode::Require), verifying(authorities)?).await
}

async fn postgresql_takes_it_on_and_starts_after_everything_has_expired(site: Site) -> Result<()> {
    let manifest =
        Manifest::postgresql(2).annotated("certificate-lifetime", "1m").annotated("authority-lifetime", "1m");
    let (db, writer) = started::<Sql>(&site, manifest.component("tls", false)).await?;
    db.edit("tls", serde_json::Value::Null).await?;
    db.lists(Code::Unprotected, "does not encrypt").await?;
    db.has_setting("ssl", "off").await?;
    db.edit("tls", true).await?;
    db.running().await?;
    let served = Certificate::parse_all(&site.secret(&secret_of(&db), "cert.pem").await?)?;
    db.operate(Request::stop()).await?;
    eventually("the certificate to expire", async || {
        (!served[0].is_valid_at(Timestamp::now())).then_some(()).context("not yet")
    })
    .await?;
    db.operate(Request::start()).await?;
    let session = eventually("a verified session", async || {
        connect_verified(&db, &site.secret(&secret_of(&db), "ca.pem").await?).await
    })
    .await?;
    session.expect("SELECT bool_and(ssl) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)", "t").await?;
    db.edit("tls", false).await?;
    writer.verify(&db).await?;
    db.has_setting("ssl", "off").await
}

async fn an_old_authority_stays_while_a_member_is_down(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, Manifest::postgresql(3).component("tls", true)).await?;
    let absent = db.replicas().await?.remove(0);
    site.lab.node(db.node_of(&absent).await?, NodeAction::Cut).await?;
    let old = begin_renewal(&db).await?;
    db.lists(Code::CertificateRenewing, &format!("until {absent} are seen serving")).await?;
    let (trusted, served) =
        (site.authorities(&secret_of(&db)).await?, site.secret(&secret_of(&db), "cert.pem").await?);
    ensure!(
        trusted.contains(&old) && anchor(&Certificate::parse_all(&served)?, &trusted) != Some(&old),
        "the steps are out of order"
    );
    // A client that has not heard of the new authority.
    connect_verified(&db, &bundle([&old])).await?;
    writer.more(20).await?;
    site.lab.heal().await?;
    connect_verified(&db, &has_one_lasting_authority(&db, &old).await?).await?;
    writer.verify(&db).await
}

async fn the_agents_own_authority_is_renewed(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, Manifest::postgresql(2)).await?;
    let mounted = async || {
        Ok::<_, anyhow::Error>(Certificate::parse_all(
            &db.exec(&db.member(0), &["cat", "/ballast/tls/tls.crt"]).await?,
        )?)
    };
    let before = mounted().await?;
    site.reinstall(&["certificates.authorityLifetime=8m"]).await?;
    // The kubelet refreshes a pod's files at once when the pod changes.
    eventually("a new certificate in the pod", async || {
        site.kubectl(&[
            "annotate",
            "--overwrite",
            "pod",
            &db.member(0),
            &format!("nudged={}", rand::random::<u32>()),
        ])
        .await?;
        ensure!(mounted().await?[0] != before[0], "not yet");
        Ok(())
    })
    .await?;
    // Every connection is made anew, between ends that may not have changed yet.
    site.kubectl(&["-n", NAMESPACE, "delete", "pods", "--all"]).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.verify(&db).await
}
