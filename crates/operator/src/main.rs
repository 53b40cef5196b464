//! Ballast's operator. It watches, asks the planners, and carries out what they say.
//!
//! `watches` fills the `cache`, and asks through `triggers` for a pass over each object that a change `concerns`.
//! `passes` runs them on the replica that holds the `lease`, sharing the API server by `turns`. `cluster`, `group`,
//! `operation` and `backups` each observe one kind, call its planner, and have `act` carry the plan out. `hub` holds
//! the agents' connections, which bring reports and take orders.

mod act;
mod api;
mod authority;
mod backups;
mod cache;
mod cluster;
mod concerns;
mod dialects;
mod events;
mod evidence_request;
mod generator;
mod group;
mod hub;
mod lease;
mod library;
mod listing;
mod metrics;
mod operation;
mod options;
mod passes;
mod recipients;
mod triggers;
mod turns;
mod watches;

use std::{sync::Arc, time::Instant};

use anyhow::Context as _;

use ballast_model::pod::HEALTH_PORT;
use ballast_render::Platform;
use clap::Parser;
use kube::{Client, Config};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    task::spawn_blocking,
};
use tracing_subscriber::EnvFilter;

use crate::{
    authority::Rotator,
    dialects::Dialects,
    events::Events,
    hub::Hub,
    lease::Lease,
    library::AddOnRegistry,
    options::Options,
    triggers::Triggers,
    turns::Turns,
    watches::{Caches, Watches},
};

/// What every pass works with.
struct Operator {
    client: Client,
    addons: AddOnRegistry,
    platform: Platform,
    authority: Rotator,
    dialects: Dialects,
    cluster_domain: String,
    caches: Arc<Caches>,
    triggers: Triggers,
    turns: Arc<Turns>,
    hub: Arc<Hub>,
    lease: Lease,
    events: Events,
    memos: group::Memos,
    namespace: String,
    pull_secrets: Vec<String>,
    repositories: backups::Repositories,
    started: Instant,
    tally: metrics::Tally,
    scopes: Vec<String>,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .json()
        .with_span_list(false)
        .with_env_filter(EnvFilter::new(&options.log))
        .init();
    ballast_link::raise_open_files_limit()?;
    let mut config = Config::infer().await?;
    // A pass that fails is planned afresh, which is better than repeating a stale write.
    config.default_retry = false;
    let client = Client::try_from(config.clone())?;
    let authority = Rotator::load(&client, &options.namespace, options.lifetimes()?).await?;
    let (triggers, pulled) = Triggers::new();
    let caches = Arc::<Caches>::default();
    let lease = Lease::new(&options.namespace, &options.pod_name);
    let operator = Arc::new(Operator {
        addons: AddOnRegistry::new(options.catalogue()?),
        platform: options.platform(),
        authority,
        turns: Arc::default(),
        dialects: options.dialects,
        cluster_domain: options::cluster_domain()?,
        hub: Hub::new(client.clone(), caches.clone(), triggers.clone(), lease.is_reachable.clone()),
        lease,
        events: Events::new(client.clone(), &options.pod_name),
        memos: group::Memos::default(),
        pull_secrets: options.pull_secrets.iter().filter(|it| !it.is_empty()).cloned().collect(),
        repositories: backups::Repositories::default(),
        namespace: options.namespace.clone(),
        started: Instant::now(),
        tally: metrics::Tally::default(),
        scopes: options.scopes(),
        caches,
        triggers,
        client,
    });
    let mut terminate = signal(SignalKind::terminate())?;
    let scrapes = TcpListener::bind((options.pod_ip, HEALTH_PORT)).await.context("listening for scrapes")?;
    // However this function ends, the sender is dropped, and the runtime waits for the lease to be released.
    let (_running, ended) = oneshot::channel::<()>();
    let work = async {
        let mut watches = Watches::start(operator.clone()).synced().await;
        let reading = operator.addons.read(&operator, Default::default()).await;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "listening for agents");
        let contender = operator.clone();
        let lease =
            spawn_blocking(move || contender.lease.hold(config, || contender.triggers.everything(), ended));
        tokio::select! {
            result = operator.hub.serve(options.pod_ip, operator.authority.subscribe()) => result.context("listening for agents"),
            _ = watches.join_next() => anyhow::bail!("a watch ended"),
            never = operator.addons.keep(&operator, reading) => never,
            result = lease => result?.context("contending for the lease"),
        }
    };
    tokio::select! {
        result = work => result?,
        panic = passes::run(operator.clone(), pulled) => return Err(panic.into()),
        never = operator.turns.grant() => never,
        never = operator.lease.beat() => never,
        never = operator.authority.keep(|| operator.triggers.everything()) => never,
        never = metrics::serve(scrapes, operator.clone()) => never,
        _ = terminate.recv() => {}
    }
    Ok(())
}
