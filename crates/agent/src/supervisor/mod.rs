//! Joins the state machine to a driver, the volume and the network.

mod outputs;
mod steps;
pub mod wiring;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_drivers::{Context, Declared, Server};
use ballast_model::{MemberName, Parameters, Privilege, Progress, Tls, addon::AddOnInputs};
use ballast_protocol::{
    AddressBook, Assignment, Failure, GroupPhase, MemberState,
    elected::{Launch, SelfElectingStep},
    member::{Data, Health, Member, Outcome, Reception, Shutdown, Step},
    messages::{Backend, Credentials, Orders, ToAgent},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Interval, sleep},
};

use self::outputs::Outputs;
use crate::{backups::Backups, clock, input::Input, memory, options::Options, volume::Volume};

/// Probes come quickly after a change, when another is likely, and slow down at rest.
const QUICKEST_PROBE: Duration = Duration::from_millis(3);
const SLOWEST_PROBE: Duration = Duration::from_millis(500);

struct Supervisor {
    options: Arc<Options>,
    member: Member,
    backups: Backups,
    volume: Volume,
    credentials: Option<Credentials>,
    progress_sender: watch::Sender<Progress>,
    progress: watch::Receiver<Progress>,
    inputs: mpsc::Receiver<Input>,
    outputs: Outputs,
    ticks: Interval,
    addresses: BTreeMap<MemberName, IpAddr>,
    next_version: Option<ballast_model::Version>,
    address_book: Option<AddressBook>,
    backend: Option<Backend>,
    addon_inputs: Option<Arc<AddOnInputs>>,
    declared: Option<Arc<Declared>>,
    persisted: Option<Parameters>,
    /// What the files hold, in a pod that has them.
    tls: Option<Tls>,
    /// Orders that wait for the driver to discard its data.
    deferred: Option<Box<Orders>>,
    volume_failure: Option<Failure>,
    memory_kills: u64,

    changed_at: Instant,
    /// Something has come that a look under way does not know of, and that cannot wait for its end.
    is_probe_outdated: bool,
}

impl Supervisor {
    async fn supervise(&mut self, driver: &mut dyn Server) -> anyhow::Result<()> {
        while !self.member.may_exit(clock::now()) {
            if let Some(orders) = self.deferred.take() {
                driver.discard()?;
                self.member.data_discarded();
                self.persist(*orders).await;
            }
            self.member.set_volume_facts(driver.volume_facts());
            let backup_source = driver.as_restorable().and_then(|it| it.backup_source(&self.context()));
            self.outputs.backup_source.send_replace(backup_source.clone());
            self.backups.converge(backup_source, &self.member.report(clock::now()), &self.addresses);
            let step = self.member.begin(clock::now());
            self.keep_trial_starts().await;
            match step {
                Some(step) => self.perform(&step, driver).await?,
                None => self.watch_over(driver).await?,
            }
        }
        Ok(())
    }

    /// A full volume must not keep a server from starting, so a failure is only logged.
    async fn keep_trial_starts(&mut self) {
        let trial_starts = self.member.trial_starts();
        if trial_starts == self.volume.stored.trial_starts {
            return;
        }
        let mut stored = self.volume.stored.clone();
        stored.trial_starts = trial_starts;
        if let Err(error) = self.volume.store(stored).await {
            tracing::warn!(%error, "could not count a start with the parameters on trial");
        }
    }

    fn context(&self) -> Context {
        Context {
            assignment: self.member.assignment().cloned(),
            address_book: self.address_book.clone(),
            password_overlap: self.credentials.as_ref().map(|it| it.overlap).unwrap_or_default(),
            replication_password: self.volume.stored.replication_password.clone(),
            accounts: self
                .credentials
                .iter()
                .flat_map(|it| &it.accounts)
                .filter(|it| it.privilege != Privilege::Declared)
                .cloned()
                .collect(),
            declared: self.declared.clone(),
            source_password: self.credentials.as_ref().and_then(|it| it.source_password.clone()),
            primary_has_tls: self.member.primary_has_tls(),
            backend: self.backend.clone(),
            addon_inputs: self.addon_inputs.clone(),
            disabled_accounts: self.credentials.iter().flat_map(|it| it.disabled.clone()).collect(),
            configuration: self.member.configuration(),
            progress: self.progress_sender.clone(),
            persisted: self.persisted.clone(),
            unstored: self.backups.unstored(),
            next_version: self.next_version.clone(),
        }
    }

    async fn perform(&mut self, step: &Step, driver: &mut dyn Server) -> anyhow::Result<()> {
        let (context, started, earlier_kills) = (self.context(), Instant::now(), memory::kills());
        let restorer = self.backups.step_begins(step);
        let flush = self.ends_log(step).then(|| self.backups.flush());
        let primary = self.member.assignment().and_then(|it| self.addresses.get(it.primary_name()?).copied());
        let options = self.options.clone();
        let work = async {
            if let Some(flush) = flush {
                flush.await;
            }
            steps::perform(step, driver, (&restorer, &options, primary), &context)
                .await
                .unwrap_or_else(|error| Outcome::Failed(error.to_string()))
        };
        let outcome = self.alongside(work, |it, now| it.member.should_abandon(now)).await?;
        self.backups.step_ended();
        let (what, took) = (step.describe(), started.elapsed());
        match &outcome {
            Some(Outcome::Failed(evidence)) => tracing::warn!(?took, "could not {what}: {evidence}"),
            // The report says so, and the driver logs its own remediations.
            Some(Outcome::Launched(Launch::Waiting(_) | Launch::DataLost)) => {}
            Some(_) if *step == SelfElectingStep::Reconcile.into() => {}
            Some(outcome) => tracing::info!(?took, ?outcome, "done: {what}"),
            None => tracing::info!(?took, "overtaken: {what}"),
        }
        let data = if self.volume.is_foreign { Data::Foreign } else { driver.data() };
        match outcome {
            Some(Outcome::Failed(evidence))
                if memory::kills() > earlier_kills && self.was_out_of_memory() =>
            {
                self.member.finish(Outcome::OutOfMemory(evidence), data, clock::now())
            }
            Some(outcome) => self.member.finish(outcome, data, clock::now()),
            None => self.member.abandon(data),
        }
        self.changed_at = Instant::now();
        Ok(())
    }

    /// Whether the step stops a primary whose log nobody continues: it leaves with no successor, or for another major.
    fn ends_log(&self, step: &Step) -> bool {
        let report = self.member.report(clock::now());
        let is_last =
            |it: Assignment| it.is_upgrading() || (report.terminating && it.phase() == GroupPhase::Serving);
        *step == Step::Stop(Shutdown::Clean)
            && matches!(report.state, MemberState::Primary(_))
            && report.assignment.is_some_and(is_last)
    }

    async fn watch_over(&mut self, driver: &mut dyn Server) -> anyhow::Result<()> {
        let pause = (self.changed_at.elapsed() / 10).clamp(QUICKEST_PROBE, SLOWEST_PROBE);
        let (wants_probes, context) = (self.member.wants_probes(), self.context());
        self.is_probe_outdated = false;
        let look = async {
            tokio::select! {
                () = sleep(pause) => {}
                () = driver.exited(), if wants_probes => {}
            }
            if wants_probes { Some(driver.probe(&context).await) } else { None }
        };
        if let Some(Some(mut probe)) =
            self.alongside(look, |it, now| it.is_probe_outdated || it.member.has_work(now)).await?
        {
            if matches!(probe.health, Health::Exited(_)) {
                probe.out_of_memory = self.was_out_of_memory();
            }
            self.member.probed(probe, clock::now());
        }
        Ok(())
    }

    /// Whether the kernel has killed something for want of memory, since this was last asked.
    fn was_out_of_memory(&mut self) -> bool {
        std::mem::replace(&mut self.memory_kills, memory::kills()) < self.memory_kills
    }

    /// Runs `job` while messages keep flowing. Returns `None` if it is dropped because `overtaken` holds.
    async fn alongside<T>(
        &mut self,
        job: impl Future<Output = T>,
        overtaken: fn(&Self, Duration) -> bool,
    ) -> anyhow::Result<Option<T>> {
        let mut job = pin!(job);
        let mut is_tick = false;
        loop {
            if self.outputs.publish(
                &self.member,
                &self.addresses,
                self.volume_failure.as_ref(),
                self.backups.activity(),
                is_tick,
            )? {
                self.changed_at = Instant::now();
            }
            is_tick = false;
            tokio::select! {
                result = &mut job => return Ok(Some(result)),
                Some(input) = self.inputs.recv() => self.handle(input).await,
                Ok(()) = self.progress.changed() => self.member.copy_progressed(*self.progress.borrow()),
                _ = self.ticks.tick() => is_tick = true,
            }
            if self.deferred.is_some() || overtaken(self, clock::now()) {
                return Ok(None);
            }
        }
    }

    async fn handle(&mut self, input: Input) {
        let now = clock::now();
        match input {
            Input::Operator(message) => {
                // An operator pings even while it is cut off from the API server, when another may have elected.
                if !matches!(message, ToAgent::Ping) {
                    self.member.heard_operator(now);
                }
                match message {
                    ToAgent::Orders(orders) => self.obey(orders).await,
                    ToAgent::Lease(lease_request) => self.member.heard_lease(&lease_request),
                    ToAgent::Ping | ToAgent::Pong => {}
                }
            }
            Input::HeartbeatAck(ack) => self.member.heard_ack(&ack),
            Input::Heartbeat { heartbeat, from, reply } => {
                if let Some(ack) = self.member.heard_heartbeat(&heartbeat, from, now) {
                    let _ = reply.send(ack);
                }
            }
            Input::PrimaryHungUp => self.member.primary_hung_up(),
            Input::VolumeStalled(stalled) => self.member.set_volume_stalled(stalled),
            Input::Space(space) => {
                self.outputs.space.send_replace(Some(space));
                self.member.measured_volume(space.free_bytes, space.total_bytes)
            }
            Input::Folders(largest) => self.member.measured_folders(largest),
            Input::Terminate => self.member.terminate(now),
        }
    }

    async fn obey(&mut self, orders: Box<Orders>) {
        let is_current = self.member.assignment().is_some_and(|held| held.is_same_as(&orders.assignment));
        match self.member.consider(&orders.assignment) {
            Reception::Refuse if !is_current => {}
            Reception::Refuse | Reception::Persist => self.persist(*orders).await,
            Reception::DiscardDataAndPersist => self.deferred = Some(orders),
        }
    }

    /// Nothing is acted on before it is on the volume.
    async fn persist(&mut self, orders: Orders) {
        let Orders {
            assignment,
            credentials,
            addresses,
            sizes,
            address_book,
            tls,
            backend,
            backup_tasks,
            addon_inputs,
            persisted,
            next_version,
        } = orders;
        sizes.get(&self.member.id().name).inspect(|sizes| self.member.resized(**sizes));
        let mut stored = self.volume.stored.clone();
        stored.assignment = Some(assignment.clone());
        self.member.set_seed(backup_tasks.seeds.get(&self.member.id().name).cloned());
        stored.archive = self.backups.assign(backup_tasks);
        stored.replication_password =
            credentials.as_ref().map(|it| it.replication.clone()).or(stored.replication_password);
        if let Err(error) = self.volume.store(stored).await {
            self.volume_failure = Some(Failure::new("store its assignment", error));
            return self.member.could_not_persist(&assignment);
        }
        self.volume_failure = None;
        (self.addresses, self.next_version) = (addresses, next_version);
        // A member that becomes primary may have yet to take on the last that it was sent.
        if persisted.is_some() && assignment.primary() != Some(self.member.id()) {
            self.persisted = persisted;
        }
        self.addon_inputs = addon_inputs.map(Arc::from);
        if address_book.is_some() && address_book != self.address_book {
            (self.address_book, self.changed_at) = (address_book, Instant::now());
        }
        if backend.is_some() && backend != self.backend {
            (self.backend, self.changed_at, self.is_probe_outdated) = (backend, Instant::now(), true);
        }
        if let Some(tls) = tls.filter(|new| self.tls.as_ref().is_some_and(|held| held != new)) {
            self.certify(tls);
        }
        if self.member.assignment() != Some(&assignment) {
            let (epoch, revision) = (assignment.epoch().0, assignment.version.revision);
            tracing::info!(epoch, revision, phase = ?assignment.phase(), primary = assignment.primary_name().map(|it| it.as_str()), "assigned");
            self.is_probe_outdated |=
                self.member.assignment().is_some_and(|held| held.import != assignment.import);
            self.member.assign(assignment, clock::now());
        }
        if credentials.is_some() && credentials != self.credentials {
            self.declared = credentials.as_ref().map(|it| Declared::of(it).into());
            self.credentials = credentials;
            self.member.credentials_changed();
        }
    }

    fn certify(&mut self, tls: Tls) {
        match ballast_drivers::tls::write(&tls) {
            Ok(()) => {
                self.member.certified(tls.digests());
                self.tls = Some(tls);
            }
            Err(error) => self.volume_failure = Some(Failure::new("store its certificate", error)),
        }
    }
}
