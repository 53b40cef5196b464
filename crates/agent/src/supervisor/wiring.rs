//! Opens the volume, picks the driver and starts the tasks.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use ballast_model::{MemberId, Progress, Sizes, pod};
use ballast_protocol::member::{Data, Member};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    time::{MissedTickBehavior, interval},
};

use super::{Supervisor, outputs::Outputs};
use crate::{
    backups::Backups,
    clock, disk, engine, folders, health,
    input::{Input, Space},
    metrics::Gauges,
    moving_in, network,
    operator_link::OperatorLink,
    options::Options,
    peers::Peers,
};

/// The pace of heartbeats, and of noticing that a deadline has passed.
const TICK: Duration = Duration::from_millis(200);
const QUEUED_INPUTS: usize = 256;

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut volume, options) = (moving_in::open(&options)?, Arc::new(options));
    let mut driver = engine::driver(&options, volume.stored.incarnation.clone(), volume.is_foreign).await?;
    let inspection = moving_in::settle(&options, &mut volume, &mut *driver).await?;
    let id =
        MemberId { name: options.member.as_str().into(), incarnation: volume.stored.incarnation.clone() };
    tracing::info!(member = %id.name, incarnation = %id.incarnation, version = env!("CARGO_PKG_VERSION"), "starting");
    let data = if volume.is_foreign { Data::Foreign } else { driver.data() };
    let mut member = Member::new(id, volume.stored.assignment.clone(), data, clock::now());
    member.resume_trial(volume.stored.trial_starts.as_ref());
    inspection.into_iter().for_each(|it| member.inspected(it));
    let tls = options.tls.map(|_| network::server_certificate()).transpose()?;
    if let Some((scope, tls)) = options.tls.zip(tls.as_ref()) {
        ballast_drivers::tls::note_scope(scope)?;
        ballast_drivers::tls::write(tls)?;
        member.certified(tls.digests());
    }
    member.resized(Sizes {
        memory_bytes: options.memory_bytes.filter(|bytes| *bytes > 0),
        volume_bytes: options.volume_bytes,
    });
    let space = Space::of(&options.volume)?;
    member.measured_volume(space.free_bytes, space.total_bytes);
    let outputs = Outputs {
        report: watch::Sender::new(member.report(clock::now())),
        ready: watch::Sender::default(),
        heartbeat: watch::Sender::default(),
        operator_request: watch::Sender::default(),
        watched: watch::Sender::default(),
        diagnostics: watch::Sender::default(),
        backup_source: watch::Sender::default(),
        space: watch::Sender::default(),
        watchdog: None,
    };
    let (sender, inputs) = mpsc::channel(QUEUED_INPUTS);
    if let Some(file) = volume.disk_probe() {
        let others =
            options.extra_volumes.0.iter().filter(|it| it.holds_data).map(|it| it.path.clone().into());
        let folders = folders::Folders::new(options.volume.clone(), sender.clone());
        tokio::spawn(disk::watch(file, others.collect(), sender.clone(), folders));
    }
    let backups = Backups::new(options.clone(), volume.stored.archive.clone());
    start_tasks(&options, &outputs, sender, &backups).await?;
    let (progress_sender, progress) = watch::channel(Progress::default());

    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut supervisor = Supervisor {
        options,
        backups,
        member,
        volume,
        credentials: None,
        progress_sender,
        progress,
        inputs,
        outputs,
        ticks,
        addresses: BTreeMap::new(),
        next_version: None,
        address_book: None,
        backend: None,
        addon_inputs: None,
        declared: None,
        persisted: None,
        tls,
        deferred: None,
        volume_failure: None,
        memory_kills: crate::memory::kills(),

        changed_at: Instant::now(),
        is_probe_outdated: false,
    };
    supervisor.supervise(&mut *driver).await
}

async fn start_tasks(
    options: &Arc<Options>,
    outputs: &Outputs,
    inputs: mpsc::Sender<Input>,
    backups: &Backups,
) -> anyhow::Result<()> {
    let listen = async |port| {
        network::listen(options.pod_ip, port).await.with_context(|| format!("listening on port {port}"))
    };
    let peers = Peers { options: options.clone(), inputs: inputs.clone(), responder: backups.responder() };
    let (report, operator_request) = (outputs.report.subscribe(), outputs.operator_request.subscribe());
    let gauges = Arc::new(Gauges {
        engine: options.engine,
        is_ready: outputs.ready.subscribe(),
        diagnostics: outputs.diagnostics.subscribe(),
        report: report.clone(),
        backup_source: outputs.backup_source.subscribe(),
        space: outputs.space.subscribe(),
        last: Default::default(),
    });
    tokio::spawn(health::serve(listen(pod::HEALTH_PORT).await?, gauges.clone()));
    if let Some(port) = options.exporter_port {
        // An injected exporter may have taken it, which is no reason to keep the database down.
        match listen(port).await {
            Ok(listener) => drop(tokio::spawn(health::serve(listener, gauges))),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    tokio::spawn(peers.clone().serve(listen(pod::AGENT_PORT).await?, outputs.heartbeat.subscribe()));
    tokio::spawn(peers.watch(outputs.watched.subscribe()));
    tokio::spawn(
        OperatorLink {
            options: options.clone(),
            inputs: inputs.clone(),
            report,
            operator_request,
            diagnostics: outputs.diagnostics.clone(),
        }
        .run(),
    );
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        inputs.send(Input::Terminate).await.is_ok()
    });
    Ok(())
}
