//! Ballast's own accounts and the managed ones come back, whatever users' statements do to them.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::suite::started;
use crate::harness::{
    Database, Engine, Manifest, MySql, Site, Sql, Test, eventually,
    redis::{Redis, Replicas},
};

pub fn all() -> Vec<Test> {
    tests_of!("accounts");
    [test!(come_back_in_postgresql), test!(come_back_in_mysql), test!(come_back_in_redis)]
        .map(Test::extra)
        .into()
}

fn with_a_user<E: Engine>(replicas: u32) -> Manifest {
    Manifest::of::<E>(replicas)
        .component("users", json!({"app": []}))
        .component("databases", json!({"shop": "app"}))
}

/// Loads what `dump` prints in another cluster, whose accounts have the same names and other passwords.
async fn load_another<E: Engine>(
    db: &Database<E>,
    prepare: impl AsyncFn(&E) -> Result<()>,
    dump: &[&str],
    client: &str,
) -> Result<()> {
    let other: Database<E> = db.site.create_of(&with_a_user::<E>(1).named("other")).await?;
    other.running().await?;
    prepare(&other.connect().await?).await?;
    let (dump, primary) = (other.exec(&other.member(0), dump).await?, db.primary().await?);
    db.site.command("kubectl", &["exec", "-i", &primary, "-c", E::CONTAINER, "--", client], &dump).await?;
    other.delete().await
}

async fn as_user<E: Engine>(db: &Database<E>, user: &str, database: &str) -> Result<E> {
    let login = E::as_user(db.application().await?, user, &db.secret(user, "password").await?, database);
    E::open(&login.context("the engine has no such login")?).await
}

/// The replica has to log in again to follow, and each member's agent has to lead in turn.
async fn still_replicates<E: Engine>(db: &Database<E>) -> Result<()> {
    db.running().await?;
    let replica = db.replicas().await?.remove(0);
    db.crash(&replica).await?;
    db.running().await?;
    db.switch_over_to(&replica).await?;
    db.running().await
}

async fn come_back_in_postgresql(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, with_a_user::<Sql>(2)).await?;
    let epoch = db.assignment().await?.epoch();
    let are_back = async || {
        as_user(&db, "app", "shop").await?;
        as_user(&db, "kbprobe", "postgres").await?.run("SELECT pg_ls_waldir()").await?;
        as_user(&db, "kbadmin", "postgres").await?.expect("SHOW is_superuser", "on").await?;
        let own = "SELECT count(*) FROM pg_roles WHERE rolcanlogin AND rolconnlimit < 0 AND (rolname = 'ballast' AND rolsuper \
            OR rolname = 'ballast_replicator' AND rolreplication AND has_database_privilege(oid, 'postgres', 'CONNECT'))";
        db.try_connect().await?.expect(own, "2").await
    };
    let prepare = async |it: &Sql| it.run("CREATE TABLE loaded AS SELECT 7 AS id").await;
    load_another(&db, prepare, &["pg_dumpall"], "psql").await?;
    eventually("the accounts after the dump", are_back).await?;
    for statements in [
        "ALTER ROLE postgres VALID UNTIL '2000-01-01'; ALTER ROLE kbadmin NOSUPERUSER; REVOKE pg_monitor FROM kbprobe",
        "ALTER ROLE app NOLOGIN; ALTER ROLE ballast_replicator NOREPLICATION CONNECTION LIMIT 0",
        "REVOKE CONNECT ON DATABASE postgres FROM PUBLIC, ballast_replicator; GRANT CONNECT ON DATABASE postgres TO kbprobe",
        "ALTER ROLE ballast NOSUPERUSER",
        "DROP ROLE ballast, kbadmin",
    ] {
        db.connect().await?.run(statements).await?;
        eventually(&format!("the accounts after {statements}"), are_back).await?;
    }
    ensure!(db.assignment().await?.epoch() == epoch, "it failed over");
    still_replicates(&db).await?;
    db.on_every_member(async |it| it.expect("SELECT id FROM loaded", "7").await).await?;
    writer.verify(&db).await
}

async fn come_back_in_mysql(site: Site) -> Result<()> {
    let (db, writer) = started::<MySql>(&site, with_a_user::<MySql>(2)).await?;
    let epoch = db.assignment().await?.epoch();
    let own = "SELECT GROUP_CONCAT(user, SHA2(authentication_string, 256) ORDER BY user) FROM mysql.user \
        WHERE user LIKE 'ballast\\_%' AND account_locked = 'N'";
    let before = db.connect().await?.value(own).await?;
    let are_back = async || {
        db.try_connect().await?.expect(own, &before).await?;
        as_user(&db, "app", "shop").await?;
        as_user(&db, "kbprobe", "performance_schema").await?.run("SHOW ENGINE INNODB STATUS").await?;
        as_user(&db, "kbadmin", "mysql").await?.run("SET GLOBAL max_connect_errors = DEFAULT").await
    };
    let prepare = async |it: &MySql| {
        it.run("CREATE TABLE shop.loaded (id int PRIMARY KEY); INSERT INTO shop.loaded VALUES (7)").await
    };
    load_another(
        &db,
        prepare,
        &["mysqldump", "--all-databases", "--hex-blob", "--set-gtid-purged=OFF"],
        "mysql",
    )
    .await?;
    eventually("the accounts after the dump", are_back).await?;
    // The dump replaces the tables that a replica keeps its place in, so that is cloned afresh.
    db.on_every_member(async |it| it.expect("SELECT id FROM shop.loaded", "7").await).await?;
    db.has_synchronous_replicas(1).await?;
    for statements in [
        "ALTER USER app ACCOUNT LOCK; REVOKE ALL, GRANT OPTION FROM kbadmin; DROP USER kbprobe; ALTER USER root PASSWORD EXPIRE",
        "DROP USER ballast_agent, ballast_peer",
    ] {
        db.connect().await?.run(statements).await?;
        eventually(&format!("the accounts after {statements}"), are_back).await?;
    }
    ensure!(db.assignment().await?.epoch() == epoch, "it failed over");
    still_replicates(&db).await?;
    writer.verify(&db).await
}

async fn come_back_in_redis(site: Site) -> Result<()> {
    let (db, writer) = started::<Redis<Replicas>>(&site, Manifest::of::<Redis<Replicas>>(2)).await?;
    let (epoch, list) = (db.assignment().await?.epoch(), ["ACL", "LIST"]);
    let before: Vec<String> = db.connect().await?.ask(&list).await?;
    for command in [
        "CONFIG SET requirepass other",
        "ACL SETUSER ballast off",
        "ACL DELUSER ballast-agent",
        "ACL SETUSER ballast-agent -@all",
    ] {
        db.connect().await?.run(&Vec::from_iter(command.split(' '))).await?;
        eventually(&format!("the accounts after {command}"), async || {
            let now: Vec<String> = db.try_connect().await?.ask(&list).await?;
            ensure!(now == before, "{now:?}");
            Ok(())
        })
        .await?;
    }
    ensure!(db.assignment().await?.epoch() == epoch, "it failed over");
    still_replicates(&db).await?;
    writer.verify(&db).await
}
