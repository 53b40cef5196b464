//! `cargo xtask bench upgrade`: the pause in writes of each strategy, beside its reference.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ballast_api::Component;
use ballast_lab::{
    image::two_majors::{self, MAJORS},
    shell::progress,
};
use serde_json::json;

use super::{
    backup::{fill, has_rows, machine_at_rest},
    report::{self, Spread},
};
use crate::harness::{Database, Engine, Manifest, Outside, Request, Site, Sql, Writer, eventually};

const SWITCHOVERS: usize = 3;
const VOLUME: &str = "12Gi";

const LONGEST_UPGRADE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    runs: usize,
    #[arg(long)]
    build: String,
    megabytes: Vec<u64>,
}

/// In seconds.
#[derive(Default)]
struct Pauses {
    bare: Vec<f64>,
    in_place: Vec<f64>,
    switchover: Vec<f64>,
    online: Vec<f64>,
    /// Transactions through the pooler.
    failed: usize,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut table = "| Pause in writes | Ballast | Reference | Ratio | Target | Result | Failed transactions |\n|---|---|---|---|---|---|---|\n".to_owned();
    for megabytes in &options.megabytes {
        let mut pauses = Pauses::default();
        for _ in 0..options.runs {
            progress(format_args!("{megabytes} MB"));
            let site = Site::fresh().await?;
            let outcome = async {
                bare(&site, *megabytes, &mut pauses).await?;
                ballast(&site, *megabytes, &mut pauses).await
            }
            .await;
            if outcome.is_err() {
                println!(
                    "Objects, events and logs are in {}",
                    site.save_evidence("bench::upgrade").await?.display()
                );
            }
            site.clear().await?;
            outcome?;
        }
        let Pauses { bare, in_place, switchover, online, failed } = pauses;
        for (name, both, most) in [
            ("`InPlace`, against a bare `pg_upgrade`", [in_place, bare], 2.0f64),
            ("`Online`, against a switchover", [online, switchover], 3.0),
        ] {
            let row = report::comparison(
                &format!("{megabytes} MB, {name}"),
                "s",
                both.map(Spread::of),
                Some(most.recip()),
                &failed.to_string(),
            );
            table += &(row.unwrap_or_default() + "\n");
        }
    }
    println!(
        "\n{table}\n{}",
        report::setting("from 16 to 17 in place and from 17 to 18 online", &options.build)?
    );
    Ok(())
}

/// Begins on an idle machine, and returns the longest gap between acknowledgements and how many writes failed.
async fn pause_of(
    what: &str,
    login: &<Sql as Engine>::Login,
    work: impl Future<Output = Result<()>>,
) -> Result<(f64, usize)> {
    rustix::fs::sync();
    machine_at_rest().await?;
    let (writer, started) = (Writer::patient::<Sql>(login.clone()).await?, Instant::now());
    writer.more(20).await?;
    work.await?;
    writer.more(20).await?;
    let (failures, ledger) = (writer.failures(), writer.stop().await?);
    ledger.is_in(&Sql::open(login).await?).await?;
    println!(
        "  {what}: writes paused for {:.2?}, {failures} failed, and it took {:.0?}",
        ledger.longest_gap(),
        started.elapsed()
    );
    Ok((ledger.longest_gap().as_secs_f64(), failures))
}

async fn bare(site: &Site, megabytes: u64, pauses: &mut Pauses) -> Result<()> {
    let [old, new] = MAJORS.map(|it| format!("/usr/lib/postgresql/{it}/bin"));
    let start = |programs: &str, data: &str| {
        format!(
            "{programs}/pg_ctl -D /data/{data} -l /data/{data}.log -o '-k /tmp -c shared_buffers=512MB -c max_wal_size=1536MB' start"
        )
    };
    let create = |programs: &str, data: &str| {
        format!(
            "{programs}/initdb -D /data/{data} --auth=trust --data-checksums; echo 'host all all all trust' >>/data/{data}/pg_hba.conf"
        )
    };
    let script =
        format!("{}; {}; {}; sleep infinity", create(&old, "old"), create(&new, "new"), start(&old, "old"));
    let server = Outside::<Sql>::start(site, &two_majors::name(), VOLUME, &script).await?;
    let rows = fill(&server.connect().await?, megabytes).await?;
    let upgrade = format!(
        "cd /data; {old}/pg_ctl -D old stop; {new}/pg_upgrade --link -b {old} -B {new} -d old -D new; {}",
        start(&new, "new")
    );
    pauses
        .bare
        .push(pause_of("bare", &server.login, async { server.shell(&upgrade).await.map(drop) }).await?.0);
    has_rows(&server.connect().await?, rows).await?;
    server.delete().await
}

async fn ballast(site: &Site, megabytes: u64, pauses: &mut Pauses) -> Result<()> {
    let manifest = Manifest::postgresql(2)
        .component("serviceVersion", MAJORS[0])
        .component("tls", false)
        .component("pooler", json!({}))
        .component("resources", json!({"limits": {"memory": "2Gi"}}))
        .claim("resources", json!({"requests": {"storage": VOLUME}}));
    let db = site.create(&manifest).await?;
    db.running().await?;
    let rows = fill(&db.connect().await?, megabytes).await?;
    db.connect().await?.run("ALTER TABLE orders REPLICA IDENTITY FULL").await?;
    let login = db.pooled().await?.context("no pooler")?;
    for _ in 0..SWITCHOVERS {
        let from = db.primary().await?;
        let to = [0, 1].map(|it| db.member(it)).into_iter().find(|it| *it != from).context("no replica")?;
        pauses
            .switchover
            .push(pause_of("switchover", &login, db.operate(Request::switch_over(&from, &to))).await?.0);
        db.running().await?;
    }
    for (strategy, major, samples) in
        [("InPlace", MAJORS[1], &mut pauses.in_place), ("Online", "18", &mut pauses.online)]
    {
        db.edit("upgradeStrategy", strategy).await?;
        let (pause, failures) = pause_of(strategy, &login, upgrade(&db, major)).await?;
        samples.push(pause);
        pauses.failed += failures;
        has_rows(&db.connect().await?, rows).await?;
    }
    Ok(())
}

/// Until the cluster is at rest again, so the switchovers that follow an upgrade count too.
async fn upgrade(db: &Database, major: &str) -> Result<()> {
    db.edit("serviceVersion", major).await?;
    let is_over = async || {
        let component = db.site.api::<Component>().get(&db.component_name()).await?;
        ensure!(component.spec.version.to_string().starts_with(major), "{:?}", db.summary().await?.message);
        Ok(())
    };
    let started = Instant::now();
    while let Err(error) = async {
        eventually("the upgrade", is_over).await?;
        db.running().await
    }
    .await
    {
        ensure!(started.elapsed() < LONGEST_UPGRADE, error);
    }
    Ok(())
}
