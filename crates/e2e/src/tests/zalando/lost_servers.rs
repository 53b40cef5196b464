//! The poolers' clients, when a server's machine goes silent.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::timeout;

use crate::harness::{Acid, Process, Site, Sql, Writer, eventually};

const CLIENTS: usize = 6;
/// Less than the minute after which PgBouncer gives up a login by itself.
const PATIENCE: Duration = Duration::from_secs(45);

/// To every other pod this is a power cut: not even a reset comes from the member.
struct Silence(Process);

impl Silence {
    const RULES: [&str; 2] = ["INPUT -i eth0 -j DROP", "OUTPUT -o eth0 -j DROP"];

    async fn of(db: &Acid, role: &str) -> Result<Self> {
        let pod = db.pods(&format!("spilo-role={role}")).await?.pop().context("no such member")?;
        let silence = Self(Process::sandbox(&pod).with_context(|| pod.name_any())?);
        silence.change("--append").map(|()| silence)
    }

    fn end(self) -> Result<()> {
        self.change("--delete")
    }

    fn change(&self, verb: &str) -> Result<()> {
        Self::RULES.iter().try_for_each(|rule| self.0.in_its_network(&format!("iptables {verb} {rule}")))
    }
}

/// Each is inside a transaction, and so has a connection to the server of its own.
async fn busy_clients(db: &Acid, pooler: &str) -> Result<Vec<Sql>> {
    try_join_all((0..CLIENTS).map(async |_| {
        let client = db.connect_as(pooler, "app", "shop").await?;
        client.run("BEGIN; SELECT 1").await.map(|()| client)
    }))
    .await
}

async fn all_are_sent_off(clients: &[Sql], statements: &str) -> Result<()> {
    let outcomes = timeout(PATIENCE, join_all(clients.iter().map(|it| it.run(statements)))).await;
    ensure!(outcomes.context("a client still waits")?.iter().all(Result::is_err), "a silent server answered");
    Ok(())
}

pub async fn no_client_of_a_pooler_waits_for_a_lost_server(site: Site) -> Result<()> {
    let spec = json!({
        "enableConnectionPooler": true, "enableReplicaConnectionPooler": true,
        "connectionPooler": {"numberOfInstances": 1},
        "users": {"app": []}, "databases": {"shop": "app"},
    });
    let db = Acid::create(&site, "acid", json!({"spec": spec})).await?;
    db.running().await?;
    let idle = db.connect_as("-pooler", "app", "shop").await?;
    idle.run("CREATE TABLE orders (id int); INSERT INTO orders VALUES (1)").await?;
    let login = db.login("-pooler", "postgres", "postgres").await?;
    let writer = Writer::start_within::<Sql>(login.clone(), Duration::from_secs(1)).await?;
    writer.more(20).await?;
    let so_far = writer.stop().await?;
    let idle_beside_lookups = Sql::connect(&login).await?;

    let writers = busy_clients(&db, "-pooler").await?;
    let silence = Silence::of(&db, "master").await?;
    // Its password is looked up over a connection that the pooler already has.
    let newcomer = async { timeout(PATIENCE, Sql::connect(&login)).await.context("a login still waits") };
    let ((), _either_way) =
        tokio::try_join!(all_are_sent_off(&writers, "INSERT INTO orders VALUES (2); COMMIT"), newcomer)?;
    let writer = Writer::start_within::<Sql>(login, Duration::from_secs(1)).await?;
    writer.more(20).await?;
    idle.expect("SELECT sum(id) FROM orders", "1").await?;
    idle_beside_lookups.run("SELECT 1").await?;
    silence.end()?;
    db.verify(writer).await?;
    db.holds(&so_far).await?;

    let readers = busy_clients(&db, "-pooler-repl").await?;
    let silence = Silence::of(&db, "replica").await?;
    all_are_sent_off(&readers, "SELECT * FROM orders").await?;
    silence.end()?;
    eventually("reads through the pooler", async || {
        let reader = db.connect_as("-pooler-repl", "app", "shop").await?;
        reader.expect("SELECT sum(id) FROM orders WHERE pg_is_in_recovery()", "1").await
    })
    .await
}
