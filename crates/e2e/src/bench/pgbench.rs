//! What synchronous commit costs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

use super::{
    ballast::{Ballast, manifest},
    report::Spread,
    stand::Stand,
    system::{System, connect, whole},
};
use crate::harness::{Sql, eventually};

const CLIENTS: [usize; 2] = [1, 8];
const MOST_RUNS: usize = 3;
/// No fewer branches than clients, or they would mostly wait for each other's locks.
const SCALE: &str = "--scale=8";
const LENGTH: &str = "--time=5";

/// Median transactions a second.
pub struct Throughput {
    pub clients: usize,
    pub preferred: f64,
    pub asynchronous: f64,
}

pub async fn compare(stand: &mut Stand<Ballast>, runs: usize) -> Result<Vec<Throughput>> {
    stand.empty().await?;
    let rates = async |durability: &str| {
        let manifest = manifest::<Sql>(&durability.to_lowercase()).component("durability", durability);
        let cluster = Ballast(stand.site.create(&manifest).await?);
        let rates = measure(&cluster, durability, runs.min(MOST_RUNS)).await?;
        cluster.delete().await.map(|()| rates)
    };
    let pairs = rates("Preferred").await?.into_iter().zip(rates("Async").await?);
    let row = |(clients, (preferred, asynchronous))| Throughput { clients, preferred, asynchronous };
    Ok(CLIENTS.into_iter().zip(pairs).map(row).collect())
}

async fn measure(cluster: &Ballast, durability: &str, runs: usize) -> Result<Vec<f64>> {
    whole(cluster).await?;
    let uri = cluster.0.secret("postgres", "uri").await?;
    pgbench(&["--initialize", "--quiet", SCALE, &uri]).await?;
    let sql = connect(cluster).await?;
    sql.run("CHECKPOINT").await?;
    let mut medians = Vec::new();
    for clients in CLIENTS {
        let mut rates = Vec::new();
        for run in 1..=runs {
            let behind =
                "SELECT count(*) FROM pg_stat_replication WHERE replay_lsn < pg_current_wal_flush_lsn()";
            eventually("the replicas to catch up", async || sql.expect(behind, "0").await).await?;
            let output = pgbench(&[&format!("--client={clients}"), LENGTH, &uri]).await?;
            let rate = output.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
            let rate: f64 = rate.with_context(|| format!("no rate in {output}"))?.parse()?;
            println!("  {durability}, {clients} clients, run {run}: {rate:.0} tps");
            rates.push(rate);
        }
        medians.push(Spread::of(rates).context("no runs")?.median);
    }
    Ok(medians)
}

async fn pgbench(arguments: &[&str]) -> Result<String> {
    let running = Command::new("pgbench").args(arguments).kill_on_drop(true).output();
    let output = timeout(Duration::from_secs(300), running).await.context("pgbench did not end")??;
    ensure!(output.status.success(), "pgbench failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
