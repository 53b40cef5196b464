//! Which settings the server should have, and what became of those that it was given to try.

use ballast_model::{Fullness, Parameters, Sizes, TlsDigests};

use super::step::CERTIFICATES;
use crate::{
    Assignment, ConfigStatus,
    appointed::AppointedStep,
    member::{
        Configuration, Member, Step,
        tuning::{Doubt, TrialStarts, Tuning},
    },
};

/// A file system keeps some of its volume for itself. Sizes are rounded up to this, so that settings do not show that.
const VOLUME_GRAIN: u64 = 256 << 20;

impl Member {
    pub fn resized(&mut self, sizes: Sizes) {
        self.tuning.sizes = Some(sizes);
    }

    /// The server's certificate files have been written.
    pub fn certified(&mut self, digests: TlsDigests) {
        self.tuning.tls = Some(digests);
    }

    pub fn measured_volume(&mut self, free_bytes: u64, total_bytes: u64) {
        self.tuning.total_bytes = Some(total_bytes);
        self.findings.used_bytes =
            Some(ballast_model::about_used(total_bytes.saturating_sub(free_bytes), self.findings.used_bytes));
        self.tuning.disk = Fullness::of(free_bytes, total_bytes, self.tuning.disk);
    }

    /// What a server that starts now is to have.
    pub fn configuration(&self) -> Configuration {
        let Tuning { sizes, total_bytes, disk, doubt, tls, .. } = &self.tuning;
        let sizes = sizes.unwrap_or_default();
        // A rewind that fails costs a fresh copy, so no parameters are tried in one.
        let is_rewinding = matches!(self.running_step(), Some(Step::Appointed(AppointedStep::Rewind(_))));
        let trial = self.trial().filter(|_| !is_rewinding && !doubt.as_ref().is_some_and(Doubt::is_strong));
        let accepted = self.assignment.as_ref().map(|assignment| &assignment.settings.accepted);
        // Some volumes have not grown to their claim yet, and some share a whole disk.
        let volume_bytes = total_bytes
            .map_or(u64::MAX, |total| total.next_multiple_of(VOLUME_GRAIN))
            .min(sizes.volume_bytes);
        Configuration {
            parameters: trial.or(accepted).cloned().unwrap_or_default(),
            sizes: Sizes { volume_bytes, ..sizes },
            refuses_writes: disk.is_some_and(|disk| disk.is_full),
            tls: tls.clone(),
        }
    }

    /// This must be on the volume before a step is carried out.
    pub fn trial_starts(&self) -> Option<TrialStarts> {
        let (parameters, Tuning { doubt, unproven, .. }) = (self.trial()?, &self.tuning);
        // If the container ends without the parameters too, they are no longer suspected.
        if unproven.as_ref().is_some_and(|it| it != parameters) {
            return None;
        }
        let count = doubt.as_ref().map_or(0, |it| it.failed_starts) + u32::from(unproven.is_some());
        (count > 0).then(|| TrialStarts { parameters: parameters.clone(), count })
    }

    /// Takes on what the last agent left on the volume.
    pub fn resume_trial(&mut self, starts: Option<&TrialStarts>) {
        self.tuning.doubt = starts.filter(|it| self.trial() == Some(&it.parameters)).map(|it| Doubt {
            evidence: "the server did not start: its container ended, as when it runs out of memory".into(),
            failed_starts: it.count,
            is_proven: false,
        });
    }

    pub(crate) fn trial(&self) -> Option<&Parameters> {
        self.assignment.as_ref()?.settings.trial_on(&self.id.name)
    }

    pub(crate) fn before_starting(&mut self) {
        self.tuning.unproven = Some(self.configuration().parameters);
        self.tuning.tls_in_force = self.tuning.tls.clone();
    }

    /// Whether a server that never answered may have failed because of the parameters on trial. If it fails without
    /// them too, they are no longer suspected.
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

    pub(crate) fn configure(&self) -> Option<Step> {
        let wanted = self.configuration();
        self.tuning
            .status
            .as_ref()
            .is_none_or(|(judged, _)| *judged != wanted)
            .then_some(Step::Configure(wanted))
    }

    /// Returns the engine's words if it refuses what was accepted before.
    pub(crate) fn configured(
        &mut self,
        configuration: Configuration,
        status: ConfigStatus,
    ) -> Option<String> {
        match status {
            ConfigStatus::Refused(evidence) if self.trial() == Some(&configuration.parameters) => {
                self.tuning.doubt = Some(Doubt { evidence, failed_starts: 0, is_proven: true });
            }
            ConfigStatus::Refused(evidence) => {
                return Some(evidence).filter(|_| configuration == self.configuration());
            }
            status => {
                let is_unloaded = matches!(&status, ConfigStatus::NeedsRestart(it) if it.names.iter().any(|name| name == CERTIFICATES));
                if !is_unloaded && status != ConfigStatus::Pending {
                    self.tuning.tls_in_force = configuration.tls.clone();
                }
                self.tuning.status = Some((configuration, status))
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

    pub(crate) fn config_status(&self) -> ConfigStatus {
        match (&self.tuning.doubt, &self.tuning.status) {
            (Some(doubt), _) if doubt.is_proven => ConfigStatus::Refused(doubt.evidence.clone()),
            (None, Some((judged, status))) if *judged == self.configuration() => status.clone(),
            _ => ConfigStatus::Pending,
        }
    }
}
