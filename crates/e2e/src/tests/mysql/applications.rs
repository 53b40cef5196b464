//! What applications do besides reading and writing rows.

use std::time::Duration;

use anyhow::{Context, Result};
use ballast_model::Code;
use serde_json::json;

use super::{Db, manifest, started};
use crate::harness::{Engine, Manifest, MySql, Request, Site, Writer, eventually};

/// On a busy lab, a replica that has restarted does not catch up with a writer at the usual pace.
const PACE: Duration = Duration::from_millis(250);

fn with_an_owner(replicas: u32) -> Manifest {
    manifest(replicas).component("users", json!({"app": []})).component("databases", json!({"shop": "app"}))
}

async fn as_owner(db: &Db) -> Result<MySql> {
    let login = MySql::as_user(db.application().await?, "app", &db.secret("app", "password").await?, "shop");
    MySql::open(&login.context("no such login")?).await
}

pub async fn enabled_events_run_on_every_primary(site: Site) -> Result<()> {
    let db = site.create_of::<MySql>(&with_an_owner(2)).await?;
    db.has_synchronous_replicas(1).await?;
    db.running().await?;
    let writer = Writer::start_paced::<MySql>(db.application().await?, MySql::DEADLINE, PACE).await?;
    writer.more(20).await?;
    let events = "SET NAMES latin1; CREATE TABLE ticks (id serial, event text, who text); \
        CREATE EVENT tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO ticks VALUES (NULL, 'tick', CURRENT_USER()); \
        CREATE EVENT off ON SCHEDULE EVERY 1 SECOND DISABLE DO INSERT INTO ticks VALUES (NULL, 'off', CURRENT_USER())";
    as_owner(&db).await?.run(events).await?;
    let goes_on = async || {
        db.has_synchronous_replicas(1).await?;
        db.running().await?;
        let session = db.connect().await?;
        let so_far = session.value("SELECT COUNT(*) FROM shop.ticks").await?;
        let more = format!("SELECT COUNT(*) > {so_far} + 1 FROM shop.ticks");
        eventually("the event to run", async || session.expect(&more, "1").await).await?;
        session.expect("SELECT GROUP_CONCAT(DISTINCT event, ' ', who) FROM shop.ticks", "tick app@%").await?;
        let states = "SELECT GROUP_CONCAT(status, ' ', character_set_client ORDER BY event_name) FROM information_schema.events";
        session.expect(states, "DISABLED latin1,ENABLED latin1").await
    };
    db.switch_over_to(&db.replicas().await?[0]).await?;
    goes_on().await?;
    db.crash(&db.primary().await?).await?;
    goes_on().await?;
    db.operate(Request::restart()).await?;
    goes_on().await?;

    // The scheduler writes back the status of an event that came due while it was being altered, so this one is put off first.
    let alter = async |change: &str| {
        db.connect()
            .await?
            .run(&format!("SET NAMES latin1; ALTER DEFINER = app EVENT shop.tick {change}"))
            .await
    };
    alter("ON SCHEDULE EVERY 1 SECOND STARTS NOW() + INTERVAL 1 DAY").await?;
    // This is how an event is left when its primary fails just after altering it.
    alter("DISABLE ON SLAVE").await?;
    db.lists(Code::EventNotRunning, "`shop`.`tick`").await?;
    alter("ON SCHEDULE EVERY 1 SECOND ENABLE").await?;
    goes_on().await?;
    writer.verify(&db).await
}

pub async fn an_owner_can_do_what_schemas_usually_need(site: Site) -> Result<()> {
    site.store().await?;
    let parameters = json!({"lower_case_table_names": "1", "slow_query_log": "ON", "long_query_time": "0.2"});
    let manifest = with_an_owner(2).component("parameters", parameters).backed_up(&site, json!({}));
    let (db, writer) = started(&site, manifest, 1).await?;
    let owner = as_owner(&db).await?;
    for statement in [
        "CREATE TABLE Orders (id int PRIMARY KEY, twice int) ENGINE = MEMORY",
        "CREATE FUNCTION doubled(n int) RETURNS int RETURN 2 * n",
        "CREATE TRIGGER fill BEFORE INSERT ON ORDERS FOR EACH ROW SET NEW.twice = doubled(NEW.id)",
        "CREATE TEMPORARY TABLE staged (id int) ENGINE = MEMORY",
        "INSERT INTO staged VALUES (21); INSERT INTO orders (id) SELECT id FROM staged",
        "SELECT SLEEP(0.3) AS slow_on_purpose",
    ] {
        owner.run(statement).await.context(statement)?;
    }
    db.logs(&db.primary().await?, "slow_on_purpose").await?;
    let has_it = async |it: &MySql| {
        it.expect("SELECT engine FROM information_schema.tables WHERE table_name = 'orders'", "InnoDB")
            .await?;
        it.expect("SELECT twice FROM Shop.ORDERS", "42").await
    };
    db.on_every_member(has_it).await?;
    writer.verify(&db).await?;

    // The backup itself has to say how its names are written, since a manifest may not.
    db.back_up("first").await?;
    db.delete().await?;
    let copy: Db =
        site.create_of(&super::manifest(1).named("copy").restoring::<MySql>("first", None)).await?;
    copy.running().await?;
    copy.on_every_member(has_it).await
}
