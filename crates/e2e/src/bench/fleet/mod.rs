//! `cargo xtask bench fleet`: the real API server and operator, with stand-ins for pods and databases.

mod agents;
mod clusters;
mod database;
mod meter;
mod nodes;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use ballast_lab::{NAMESPACE, shell::progress};
use ballast_model::pod;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, PostParams};
use serde_json::json;
use tokio::{net::lookup_host, sync::watch, time::sleep};

use self::nodes::{Nodes, STAND_IN};
use super::{
    ballast::Ballast,
    faults::{self, Fault, Pause},
    report::{self, Spread, mebibytes},
    stand::Stand,
};
use crate::harness::{Site, eventually};

pub use self::nodes::LABEL;

const FAULTS: [(&str, Fault); 2] =
    [("server crash", Fault::Crash), ("power cut", Fault::PowerCut { with_operator: false })];
/// As many as a cluster takes before it damps its failovers.
const RUNS: usize = 3;
/// Of each kind, and of 200 kB each.
const STRANGERS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// The fleet has a tenth of this at first.
    #[arg(long)]
    clusters: usize,
    #[arg(long)]
    rest_for: u64,
    /// Leave out the real clusters.
    #[arg(long)]
    stand_ins_only: bool,
    #[arg(long)]
    build: String,
}

pub async fn run(options: &Options) -> Result<()> {
    let site = Site::fresh().await?;
    meter::install(&site).await?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": STAND_IN},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    });
    site.apply(&class.to_string()).await?;
    let (addresses, operators) = watch::channel(Vec::new());
    let nodes = Nodes { client: site.client.clone(), operators, groups: Default::default() };
    let table = tokio::select! {
        table = measure(&site, &nodes, options) => table?,
        ended = nodes.run() => return ended,
        never = find_operators(addresses) => never,
    };
    println!("\n{table}\n{}", report::setting("stand-ins for the fleet's pods", &options.build)?);
    Ok(())
}

async fn find_operators(known: watch::Sender<Vec<SocketAddr>>) -> ! {
    loop {
        if let Ok(found) = lookup_host((format!("ballast-operator.{NAMESPACE}.svc"), pod::AGENT_PORT)).await {
            let mut found = Vec::from_iter(found);
            found.sort();
            known.send_if_modified(|known| std::mem::replace(known, found) != *known);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

#[derive(Default)]
struct Table(String);

impl Table {
    fn add(&mut self, what: &str, figure: String) {
        println!("  {what}: {figure}");
        self.0 += &format!("| {what} | {figure} |\n");
    }

    fn add_pauses(&mut self, what: &str, pauses: &[Pause]) {
        let lost: usize = pauses.iter().map(|it| it.lost).sum();
        self.add(what, format!("{}; {lost} rows lost", seconds(pauses.iter().map(|it| it.gap))));
    }
}

fn seconds(samples: impl IntoIterator<Item = Duration>) -> String {
    Spread::of(samples.into_iter().map(|it| it.as_secs_f64())).map(|it| it.with_unit("s")).unwrap_or_default()
}

async fn measure(site: &Site, nodes: &Nodes, options: &Options) -> Result<String> {
    let (mut table, all, tenth) = (Table::default(), options.clusters, options.clusters / 10);
    let mut stands = Vec::new();
    for (name, fault) in FAULTS.into_iter().filter(|_| !options.stand_ins_only) {
        progress(format_args!("A real cluster alone: {name}"));
        let (mut stand, mut pauses) = (Stand::<Ballast>::new().await?, Vec::new());
        faults::repeat(&mut stand, fault, RUNS, &mut pauses).await?;
        table.add_pauses(&format!("A real {name}, alone"), &pauses);
        stand.empty().await?;
        stands.push((name, fault, stand));
    }

    progress(format_args!("{tenth} clusters"));
    table.add(
        &format!("The first {tenth} are Running after"),
        format!("{:.0?}", clusters::create(nodes, 0..tenth).await?),
    );
    rest(site, tenth, options, &mut table).await?;
    table.add(
        "Memory that 80 MB of others' Secrets and pods add",
        format!("{:.1} MiB", cost_of_strangers(site).await?),
    );

    for (_, _, stand) in &mut stands {
        stand.cluster().await?;
    }
    progress(format_args!("{all} clusters"));
    let (ended, has_ended) = watch::channel(false);
    let creation =
        async { clusters::create(nodes, tenth..all).await.inspect(|_| _ = ended.send_replace(true)) };
    let suffering = async {
        for (name, fault, stand) in &mut stands {
            let (mut pauses, mut counted) = (Vec::new(), 0);
            for run in 1..=RUNS {
                faults::repeat(stand, *fault, 1, &mut pauses).await?;
                counted = if *has_ended.borrow() { counted } else { run };
            }
            table.add_pauses(&format!("A real {name}, while the others are created"), &pauses[..counted]);
            stand.empty().await?;
        }
        Ok(())
    };
    let (took, ()) = tokio::try_join!(creation, suffering)?;
    table.add(&format!("The other {} are Running after", all - tenth), format!("{took:.0?}"));
    rest(site, all, options, &mut table).await?;

    let mut next = 0;
    for count in [1, tenth] {
        let mut samples = Vec::new();
        for _ in 0..RUNS {
            samples.push(clusters::lose_primaries(nodes, next..next + count).await?);
            next += count;
            settle(site).await?;
        }
        table.add(&format!("Primaries lost at once: {count}. The last is replaced after"), seconds(samples));
    }
    Ok(format!("| Figure | Value |\n|---|---|\n{}", table.0))
}

/// Waits until the operator has written nothing for a while.
async fn settle(site: &Site) -> Result<()> {
    eventually("the operator to stop writing", async || {
        let writes = meter::at_rest(site, Duration::from_secs(3)).await?.writes;
        (writes == 0).then_some(()).with_context(|| format!("{writes} writes"))
    })
    .await
}

async fn rest(site: &Site, size: usize, options: &Options, table: &mut Table) -> Result<()> {
    settle(site).await?;
    let cost = meter::at_rest(site, Duration::from_secs(options.rest_for)).await?;
    table.add(
        &format!("{size}: resident memory"),
        format!("{:.0} MiB (peak {:.0})", mebibytes(cost.resident), mebibytes(cost.peak)),
    );
    table.add(&format!("{size}: of a core, at rest"), format!("{:.1}%", cost.cores * 100.0));
    table.add(
        &format!("{size}: writes in {} s at rest", options.rest_for),
        format!("{}, and {} of the lease", cost.writes, cost.lease_writes),
    );
    Ok(())
}

/// In MiB.
async fn cost_of_strangers(site: &Site) -> Result<f64> {
    let operator = meter::leader(site).await?;
    let (before, bulk) = (operator.memory()?.resident, "x".repeat(200_000));
    let others = kube::Api::<Pod>::namespaced(site.client.clone(), "default");
    let metadata = json!({"generateName": "stranger-", "annotations": {"bulk": bulk}});
    let spec = json!({"schedulerName": "nobody", "containers": [{"name": "main", "image": "none"}]});
    let secret: Secret = serde_json::from_value(json!({"metadata": metadata}))?;
    let pod = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
    for _ in 0..STRANGERS {
        site.api().create(&PostParams::default(), &secret).await?;
        others.create(&PostParams::default(), &pod).await?;
    }
    settle(site).await?;
    let after = operator.memory()?.resident;
    site.api::<Secret>().delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
    others
        .delete_collection(
            &DeleteParams::default(),
            &ListParams::default().fields("spec.schedulerName=nobody"),
        )
        .await?;
    Ok(mebibytes(after) - mebibytes(before))
}
