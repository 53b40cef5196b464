//! Joins the state machine to a driver, the volume and the network.

mod outputs;
mod wiring;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_drivers::{Context, Declared, Driver};
use ballast_member::{Data, Health, Member, Outcome, Reception, Shutdown, Step};
use ballast_model::{
    Circle, Failure, MemberName, Office, Parameters, Privilege, Progress, State, Tls,
    addon::Brief,
    protocol::{Backend, Beat, Credentials, Echo, Orders, ToAgent},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Interval, sleep},
};
pub use wiring::run;

use self::outputs::Outputs;
use crate::{backups::Backups, clock, disk::Space, memory, volume::Volume};

/// Probes come quickly after a change, when another is likely, and slow down at rest.
const QUICKEST_PROBE: Duration = Duration::from_millis(3);
const SLOWEST_PROBE: Duration = Duration::from_millis(500);

pub enum Input {
    Operator(ToAgent),
    Echo(Echo),
    Beat { beat: Beat, from: IpAddr, reply: oneshot::Sender<Echo> },
    PrimaryHungUp,
    VolumeStalled(bool),
    Space(Space),
    Terminate,
}

struct Supervisor {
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
    circle: Option<Circle>,
    backend: Option<Backend>,
    brief: Option<Arc<Brief>>,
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
    is_stirred: bool,
}

impl Supervisor {
    async fn supervise(&mut self, driver: &mut impl Driver) -> anyhow::Result<()> {
        while !self.member.may_exit(clock::now()) {
            if let Some(orders) = self.deferred.take() {
                driver.discard()?;
                self.member.data_discarded();
                self.persist(*orders).await;
            }
            self.member.recall(driver.reign());
            self.member.keeps(driver.logical_slots());
            self.member.has_replicated(driver.replicated());
            self.member.is_writing_unlogged(driver.is_writing_unlogged());
            let tap = driver.tap(&self.context());
            self.outputs.tap.send_replace(tap.clone());
            self.backups.converge(tap, &self.member.report(clock::now()), &self.addresses);
            match self.member.begin(clock::now()) {
                Some(step) => self.perform(&step, driver).await?,
                None => self.watch_over(driver).await?,
            }
        }
        Ok(())
    }

    fn context(&self) -> Context {
        Context {
            assignment: self.member.assignment().cloned(),
            circle: self.circle.clone(),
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
            brief: self.brief.clone(),
            disabled_accounts: self.credentials.iter().flat_map(|it| it.disabled.clone()).collect(),
            configuration: self.member.configuration(),
            progress: self.progress_sender.clone(),
            persisted: self.persisted.clone(),
            unstored: self.backups.unstored(),
        }
    }

    async fn perform(&mut self, step: &Step, driver: &mut impl Driver) -> anyhow::Result<()> {
        let (context, started, earlier_kills) = (self.context(), Instant::now(), memory::kills());
        self.backups.step_begins(step);
        let restoration = self.backups.instead_of(step, &context);
        let flush = self.ends_log(step).then(|| self.backups.flush());
        let work = async {
            if let Some(flush) = flush {
                flush.await;
            }
            match restoration {
                Some(restoration) => restoration.run(driver, &context).await,
                None => driver.perform(step, &context).await,
            }
        };
        let outcome = self
            .alongside(work, |it, now| {
                it.member.should_abandon(now) || it.backups.is_withdrawn(it.member.assignment())
            })
            .await?;
        self.backups.step_ended(outcome.as_ref());
        let (what, took) = (step.describe(), started.elapsed());
        match &outcome {
            Some(Outcome::Failed(evidence)) => tracing::warn!(?took, "could not {what}: {evidence}"),
            // The report says so, and the driver logs its own chores.
            Some(Outcome::Waiting(_) | Outcome::Forfeited) => {}
            Some(_) if *step == Step::Attend => {}
            Some(outcome) => tracing::info!(?took, ?outcome, "done: {what}"),
            None => tracing::info!(?took, "overtaken: {what}"),
        }
        let data = if self.volume.is_foreign { Data::Foreign } else { driver.data() };
        match outcome {
            Some(Outcome::Failed(evidence)) if memory::kills() > earlier_kills && self.has_starved() => {
                self.member.finish(Outcome::Starved(evidence), data, clock::now())
            }
            Some(outcome) => self.member.finish(outcome, data, clock::now()),
            None => self.member.abandon(data),
        }
        self.changed_at = Instant::now();
        Ok(())
    }

    /// Whether the step stops a primary that leaves with nobody to take over.
    fn ends_log(&self, step: &Step) -> bool {
        let report = self.member.report(clock::now());
        *step == Step::Stop(Shutdown::Clean)
            && report.terminating
            && matches!(report.state, State::Primary(_))
            && report.assignment.is_some_and(|it| it.office == Office::Held)
    }

    async fn watch_over(&mut self, driver: &mut impl Driver) -> anyhow::Result<()> {
        let pause = (self.changed_at.elapsed() / 10).clamp(QUICKEST_PROBE, SLOWEST_PROBE);
        let (wants_probes, context) = (self.member.wants_probes(), self.context());
        self.is_stirred = false;
        let look = async {
            tokio::select! {
                () = sleep(pause) => {}
                () = driver.exited(), if wants_probes => {}
            }
            if wants_probes { Some(driver.probe(&context).await) } else { None }
        };
        if let Some(Some(mut probe)) =
            self.alongside(look, |it, now| it.is_stirred || it.member.has_work(now)).await?
        {
            if matches!(probe.health, Health::Exited(_)) {
                probe.starved = self.has_starved();
            }
            self.member.probed(probe, clock::now());
        }
        Ok(())
    }

    /// Whether the kernel has killed something for want of memory, since this was last asked.
    fn has_starved(&mut self) -> bool {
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
                self.member.heard_operator(now);
                match message {
                    ToAgent::Orders(orders) => self.obey(orders).await,
                    ToAgent::Lease(claim) => self.member.heard_lease(&claim),
                    ToAgent::Ping | ToAgent::Pong => {}
                }
            }
            Input::Echo(echo) => self.member.heard_echo(&echo),
            Input::Beat { beat, from, reply } => {
                if let Some(echo) = self.member.heard_beat(&beat, from, now) {
                    let _ = reply.send(echo);
                }
            }
            Input::PrimaryHungUp => self.member.primary_hung_up(),
            Input::VolumeStalled(stalled) => self.member.volume_stalled(stalled),
            Input::Space(space) => {
                self.outputs.space.send_replace(Some(space));
                self.member.measured_volume(space.free_bytes, space.total_bytes)
            }
            Input::Terminate => self.member.terminate(now),
        }
    }

    async fn obey(&mut self, orders: Box<Orders>) {
        let is_current = self.member.assignment() == Some(&orders.assignment);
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
            circle,
            tls,
            backend,
            duties,
            brief,
            persisted,
        } = orders;
        sizes.get(&self.member.id().name).inspect(|sizes| self.member.resized(**sizes));
        let mut stored = self.volume.stored.clone();
        stored.assignment = Some(assignment.clone());
        stored.archive = self.backups.assign(duties);
        stored.replication_password =
            credentials.as_ref().map(|it| it.replication.clone()).or(stored.replication_password);
        if let Err(error) = self.volume.store(stored).await {
            self.volume_failure = Some(Failure {
                action: "store its assignment".into(),
                evidence: error.to_string(),
                trouble: Default::default(),
                attempts: 0,
            });
            return self.member.could_not_persist(&assignment);
        }
        self.volume_failure = None;
        self.addresses = addresses;
        // A member that becomes primary may have yet to take on the last that it was sent.
        if persisted.is_some() && assignment.primary != *self.member.id() {
            self.persisted = persisted;
        }
        self.brief = brief.map(Arc::from);
        if circle.is_some() && circle != self.circle {
            (self.circle, self.changed_at) = (circle, Instant::now());
        }
        if backend.is_some() && backend != self.backend {
            (self.backend, self.changed_at, self.is_stirred) = (backend, Instant::now(), true);
        }
        if let Some(tls) = tls.filter(|new| self.tls.as_ref().is_some_and(|held| held != new)) {
            self.certify(tls);
        }
        if self.member.assignment() != Some(&assignment) {
            let (epoch, revision) = (assignment.epoch().0, assignment.stamp.revision);
            tracing::info!(epoch, revision, office = ?assignment.office, primary = %assignment.primary.name, "assigned");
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
                self.member.certified(tls.stamp());
                self.tls = Some(tls);
            }
            Err(error) => {
                self.volume_failure = Some(Failure {
                    action: "store its certificate".into(),
                    evidence: error.to_string(),
                    trouble: Default::default(),
                    attempts: 0,
                })
            }
        }
    }
}
