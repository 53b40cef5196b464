//! `cargo xtask bench backup`: Ballast and pgBackRest, with the same data, volumes and store.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ballast_lab::{image::pgbackrest, shell::progress};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio_postgres::Config;

use super::report::{self, Spread, mebibytes};
use crate::harness::{Engine, Manifest, Process, Site, Sql, Store, eventually};

/// Each takes about 1 kB, of which a quarter is hexadecimal noise.
const ROWS_AT_ONCE: u64 = 100_000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    runs: usize,
    #[arg(long)]
    only: Option<String>,
    #[arg(long)]
    build: String,
    megabytes: Vec<u64>,
}

#[derive(Default)]
struct Figures {
    backups: Vec<f64>,
    restores: Vec<f64>,
    /// In KiB, of the agents that backed up and of those that restored.
    peaks: [u64; 2],
}

pub async fn run(options: &Options) -> Result<()> {
    let mut table =
        "| Data | System | Backup | Restore | Agent's peak: backup, restore |\n|---|---|---|---|---|\n"
            .to_owned();
    for megabytes in &options.megabytes {
        for system in ["Ballast", "pgBackRest"] {
            if options.only.as_ref().is_some_and(|only| !only.eq_ignore_ascii_case(system)) {
                continue;
            }
            progress(format_args!("{system}, {megabytes} MB"));
            let site = Site::fresh().await?;
            let store = site.store_with(true).await?;
            let outcome = match system {
                "Ballast" => ballast(&site, *megabytes, options.runs).await,
                _ => pgbackrest(&site, &store, *megabytes, options.runs).await,
            };
            if outcome.is_err() {
                println!(
                    "Objects, events and logs are in {}",
                    site.save_evidence("bench::backup").await?.display()
                );
            }
            site.clear().await?;
            let Figures { backups, restores, peaks } = outcome?;
            let [backup, restore] =
                [backups, restores].map(|it| Spread::of(it).map(|it| it.with_unit("s")).unwrap_or_default());
            let peaks: Vec<_> =
                peaks.iter().filter(|it| **it > 0).map(|it| format!("{:.0} MiB", mebibytes(*it))).collect();
            table +=
                &format!("| {megabytes} MB | {system} | {backup} | {restore} | {} |\n", peaks.join(", "));
        }
    }
    let programs =
        format!("pgBackRest {} (both on PostgreSQL {})", pgbackrest::VERSION, pgbackrest::POSTGRESQL);
    println!("\n{table}\n{}", report::setting(&programs, &options.build)?);
    Ok(())
}

/// Returns the number of rows.
pub(super) async fn fill(session: &Sql, megabytes: u64) -> Result<u64> {
    let noise: Vec<String> = (0..8).map(|salt| format!("md5((id * 8 + {salt})::text)")).collect();
    session.run("CREATE TABLE orders (id bigint, noise text, words text)").await?;
    let mut rows = 0;
    while session.value("SELECT pg_database_size(current_database())").await?.parse::<u64>()?
        < megabytes * 1_000_000
    {
        let (noise, ids) =
            (noise.join(" || "), format!("generate_series({rows}::bigint + 1, {rows} + {ROWS_AT_ONCE}) id"));
        session
            .run(&format!("INSERT INTO orders SELECT id, {noise}, repeat('order line ', 64) FROM {ids}"))
            .await?;
        rows += ROWS_AT_ONCE;
    }
    // So that neither system is measured beside a vacuum.
    session.run("ALTER TABLE orders SET (autovacuum_enabled = off)").await?;
    session.run("CHECKPOINT").await.map(|()| rows)
}

/// In hundredths of a second of one core, since the machine started.
fn idle_time() -> Result<u64> {
    let totals = std::fs::read_to_string("/proc/stat")?;
    Ok(totals.split_whitespace().nth(4).context("/proc/stat has no idle time")?.parse()?)
}

/// The last step's volume may still be being deleted.
pub(super) async fn machine_at_rest() -> Result<()> {
    let cores = std::thread::available_parallelism()?.get() as u64;
    eventually("the machine to be idle", async || {
        let before = idle_time()?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let percent = (idle_time()? - before) / (2 * cores);
        ensure!(percent >= 80, "it is {percent}% idle");
        Ok(())
    })
    .await
}

/// Each begins on an idle machine, with nothing waiting to be written to the disk.
async fn timed<T>(what: &str, samples: &mut Vec<f64>, work: impl Future<Output = Result<T>>) -> Result<T> {
    rustix::fs::sync();
    machine_at_rest().await?;
    let started = Instant::now();
    let value = work.await?;
    samples.push(started.elapsed().as_secs_f64());
    println!("  {what}: {:.1?}", started.elapsed());
    Ok(value)
}

pub(super) async fn has_rows(session: &Sql, rows: u64) -> Result<()> {
    session.expect("SELECT sum(id) FROM orders", &(rows * (rows + 1) / 2).to_string()).await
}

async fn ballast(site: &Site, megabytes: u64, runs: usize) -> Result<Figures> {
    let manifest = Manifest::postgresql(1)
        .component("serviceVersion", pgbackrest::POSTGRESQL)
        .component("resources", json!({"limits": {"memory": "2Gi"}}))
        .claim("resources", json!({"requests": {"storage": "12Gi"}}));
    let (db, mut figures) =
        (site.create(&manifest.clone().backed_up(site, json!({}))).await?, Figures::default());
    db.running().await?;
    let rows = fill(&db.connect().await?, megabytes).await?;
    for run in 0..runs {
        let name = format!("run-{run}");
        timed("backup", &mut figures.backups, db.back_up(&name)).await?;
        let restore = async {
            let copy = site.create(&manifest.clone().named("copy").restoring::<Sql>(&name, None)).await?;
            copy.connect().await?.create_ledger().await.map(|()| copy)
        };
        let copy = timed("restore", &mut figures.restores, restore).await?;
        has_rows(&copy.connect().await?, rows).await?;
        for (peak, cluster) in figures.peaks.iter_mut().zip([&db, &copy]) {
            *peak = Process::agent(&cluster.pod(&cluster.member(0)).await?)?.peak_memory()?.max(*peak);
        }
        copy.delete().await?;
        site.kubectl(&["delete", "backup", &name]).await?;
    }
    Ok(figures)
}

async fn pgbackrest(site: &Site, store: &Store, megabytes: u64, runs: usize) -> Result<Figures> {
    const PROGRAM: &str = "/etc/pgbackrest/pgbackrest";
    let start = async |pod: &str| {
        let manifest = include_str!("../../manifests/pgbackrest.yaml")
            .replace("__START__", pod)
            .replace("__IMAGE__", &pgbackrest::name())
            .replace("__BUCKET__", Store::BUCKET)
            .replace("__ADDRESS__", &store.address.to_string());
        site.apply(&manifest).await?;
        eventually("the server", async || {
            let address =
                site.api::<Pod>().get(pod).await?.status.and_then(|it| it.pod_ip).context("no address")?;
            let session = Sql::connect(Config::new().host(address).user("postgres")).await?;
            ensure!(session.is_primary().await?, "it is recovering");
            session.create_ledger().await.map(|()| session)
        })
        .await
    };
    let (session, mut figures) = (start("found").await?, Figures::default());
    let rows = fill(&session, megabytes).await?;
    let command = async |words: &[&str]| {
        site.kubectl(&[&["exec", "found", "--", PROGRAM, "--stanza=db"], words].concat()).await
    };
    command(&["stanza-create"]).await?;
    session
        .run(&format!("ALTER SYSTEM SET archive_command = '{PROGRAM} --stanza=db archive-push %p'"))
        .await?;
    session.run("SELECT pg_reload_conf()").await?;
    command(&["check"]).await?;
    for _ in 0..runs {
        timed("backup", &mut figures.backups, command(&["backup", "--type=full", "--no-expire-auto"]))
            .await?;
        has_rows(&timed("restore", &mut figures.restores, start("restore")).await?, rows).await?;
        site.kubectl(&["delete", "pod", "restore", "--cascade=foreground"]).await?;
    }
    Ok(figures)
}
