//! Which settings the server should have, and what became of those that it was given to try.

use ballast_model::{Assignment, Fullness, Parameters, Run, Sizes, TlsStamp, Uptake};

use crate::{CERTIFICATES, Configuration, Member, Step};

/// A server can be killed while it starts, so one failure proves nothing.
const FAILED_STARTS: u32 = 2;
/// A file system keeps some of its volume for itself, which should not show in the settings.
const GRAIN: u64 = 256 << 20;

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    pub sizes: Option<Sizes>,
    total_bytes: Option<u64>,
    pub disk: Option<Fullness>,
    pub run: Run,
    /// Of the files that are there, and of those that the running server has loaded.
    pub tls: Option<TlsStamp>,
    pub tls_in_force: Option<TlsStamp>,
    /// What the driver last said of the running server.
    verdict: Option<(Configuration, Uptake)>,
    /// What the server was started with, until it answers.
    unproven: Option<Parameters>,
    doubt: Option<Doubt>,
}

/// Held against the parameters on trial.
#[derive(Clone, Debug)]
struct Doubt {
    evidence: String,
    failed_starts: u32,
    /// The engine rejected them, or runs well without them.
    is_proven: bool,
}

impl Tuning {
    pub fn new(run: Run) -> Self {
        Self { run, ..Self::default() }
    }

    pub fn server_stopped(&mut self) {
        (self.run, self.verdict, self.tls_in_force) = (Run(self.run.0.wrapping_add(1)), None, None);
    }

    pub fn reconsider(&mut self) {
        self.verdict = None;
    }

    pub fn server_answered(&mut self) {
        if self.unproven.take().is_some() {
            self.doubt = self.doubt.take().filter(|it| it.is_proven || it.failed_starts >= FAILED_STARTS);
            self.doubt.iter_mut().for_each(|doubt| doubt.is_proven = true);
        }
    }
}

impl Member {
    pub fn resized(&mut self, sizes: Sizes) {
        self.tuning.sizes = Some(sizes);
    }

    /// The server's certificate files have been written.
    pub fn certified(&mut self, stamp: TlsStamp) {
        self.tuning.tls = Some(stamp);
    }

    pub fn measured_volume(&mut self, free_bytes: u64, total_bytes: u64) {
        self.tuning.total_bytes = Some(total_bytes);
        self.tuning.disk = Fullness::of(free_bytes, total_bytes, self.tuning.disk);
    }

    /// What a server that starts now is to have.
    pub fn configuration(&self) -> Configuration {
        let Tuning { sizes, total_bytes, disk, doubt, .. } = &self.tuning;
        let sizes = sizes.unwrap_or_default();
        let is_doubted = doubt.as_ref().is_some_and(|it| it.is_proven || it.failed_starts >= FAILED_STARTS);
        // A rewind that fails costs a fresh copy, so nothing is tried out in one.
        let is_rewinding = matches!(self.running, Some((Step::Rewind(_), ..)));
        let accepted = self.assignment.as_ref().map(|assignment| &assignment.settings.accepted);
        // Some volumes have not grown to their claim yet, and some share a whole disk.
        let volume_bytes =
            total_bytes.map_or(u64::MAX, |total| total.next_multiple_of(GRAIN)).min(sizes.volume_bytes);
        Configuration {
            parameters: self
                .trial()
                .filter(|_| !is_doubted && !is_rewinding)
                .or(accepted)
                .cloned()
                .unwrap_or_default(),
            sizes: Sizes { volume_bytes, ..sizes },
            refuses_writes: disk.is_some_and(|disk| disk.is_full),
            tls: self.tuning.tls.clone(),
        }
    }

    fn trial(&self) -> Option<&Parameters> {
        self.assignment.as_ref()?.settings.trial_on(&self.id.name)
    }

    pub(crate) fn before_assigning(&mut self, assignment: &Assignment) {
        if self.trial() != assignment.settings.trial_on(&self.id.name) {
            self.tuning.doubt = None;
        }
    }

    pub(crate) fn before_starting(&mut self) {
        self.tuning.unproven = Some(self.configuration().parameters);
        self.tuning.tls_in_force = self.tuning.tls.clone();
    }

    /// Whether a server that never answered may have failed because of the parameters on trial.
    /// If it fails without them too, they get the benefit of the doubt.
    pub(crate) fn blames_trial(&mut self, evidence: &str) -> bool {
        let Some(started_with) = self.tuning.unproven.take() else { return false };
        let was_on_trial = self.trial() == Some(&started_with);
        let earlier = self.tuning.doubt.take_if(|doubt| !doubt.is_proven);
        if was_on_trial {
            let failed_starts = earlier.map_or(0, |doubt| doubt.failed_starts) + 1;
            self.tuning.doubt = Some(Doubt {
                evidence: format!("the server did not start: {evidence}"),
                failed_starts,
                is_proven: false,
            });
        }
        was_on_trial
    }

    pub(crate) fn tune(&self) -> Option<Step> {
        let wanted = self.configuration();
        self.tuning
            .verdict
            .as_ref()
            .is_none_or(|(judged, _)| *judged != wanted)
            .then_some(Step::Configure(wanted))
    }

    /// Returns the engine's words if it refuses what was accepted before.
    pub(crate) fn tuned(&mut self, configuration: Configuration, uptake: Uptake) -> Option<String> {
        match uptake {
            Uptake::Refused(evidence) if self.trial() == Some(&configuration.parameters) => {
                self.tuning.doubt = Some(Doubt { evidence, failed_starts: 0, is_proven: true });
            }
            Uptake::Refused(evidence) => {
                return Some(evidence).filter(|_| configuration == self.configuration());
            }
            uptake => {
                let is_unloaded = matches!(&uptake, Uptake::NeedsRestart(it) if it.names.iter().any(|name| name == CERTIFICATES));
                if !is_unloaded && uptake != Uptake::Pending {
                    self.tuning.tls_in_force = configuration.tls.clone();
                }
                self.tuning.verdict = Some((configuration, uptake))
            }
        }
        None
    }

    pub(crate) fn is_told_to_restart(&self, assignment: &Assignment) -> bool {
        assignment
            .settings
            .restart
            .as_ref()
            .is_some_and(|it| it.member == self.id.name && it.run == self.tuning.run)
    }

    pub(crate) fn uptake(&self) -> Uptake {
        match (&self.tuning.doubt, &self.tuning.verdict) {
            (Some(doubt), _) if doubt.is_proven => Uptake::Refused(doubt.evidence.clone()),
            (None, Some((judged, uptake))) if *judged == self.configuration() => uptake.clone(),
            _ => Uptake::Pending,
        }
    }
}
