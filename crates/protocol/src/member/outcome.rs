//! How steps change what the member knows.

use std::time::Duration;

use ballast_model::Progress;

use crate::{
    Failure, Trouble,
    appointed::{AppointedStep, UpgradeStep},
    elected::SelfElectingStep,
    member::{
        Data, Member, Outcome, Shutdown, Step,
        server::Server,
        state::{Retry, Running},
    },
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The action of the failure that a probe of a hung server ends in.
pub const GET_ANSWER: &str = "get an answer from the server";

impl Member {
    /// Records what may be true from the moment that `step` begins.
    pub(crate) fn anticipate(&mut self, step: &Step, now: Duration) {
        let may_start_server = matches!(
            step,
            Step::Appointed(AppointedStep::Start(_) | AppointedStep::Follow(_))
                | Step::FollowSource(_)
                | Step::SelfElecting(SelfElectingStep::Launch)
        );
        if may_start_server && self.server.is_stopped() {
            self.before_starting();
        }
        if step.replaces_log() {
            self.appointed.forget_log();
            self.findings.progress = Progress::default();
        }
        match step {
            // This is set now, so that passwords that change while the step runs are applied again.
            Step::ApplyAccounts => (self.accounts.are_applied, self.accounts.have_drifted) = (true, false),
            Step::Appointed(step) => self.anticipate_appointed(step, now),
            Step::FollowSource(source) => self.anticipate_following(source, now),
            Step::SelfElecting(step) => self.anticipate_self_electing(*step, now),
            // If it is cut short, the server has to be opened again all the same.
            Step::Upgrade(UpgradeStep::Close(_)) => {
                if let Server::Primary(primary) = &mut self.server {
                    primary.open = false;
                }
            }
            Step::Initialize | Step::Restore(..) | Step::Stop(_) | Step::Configure(_) | Step::Upgrade(_) => {}
        }
    }

    /// Gives up the running step. `data` is what the volume holds now.
    pub fn abandon(&mut self, data: Data) {
        self.data = data;
        match self.running.take().map(|running| running.step) {
            Some(Step::ApplyAccounts) => self.accounts.are_applied = false,
            Some(Step::Configure(_)) => self.tuning.reconsider(),
            Some(Step::Appointed(AppointedStep::Retain(_))) => self.appointed.retained = None,
            Some(
                Step::Appointed(
                    AppointedStep::Follow(_)
                    | AppointedStep::Rewind(_)
                    | AppointedStep::Detach
                    | AppointedStep::Open,
                )
                | Step::SelfElecting(SelfElectingStep::Launch),
            ) => self.server = Server::Uncertain,
            _ => {}
        }
    }

    pub fn finish(&mut self, outcome: Outcome, data: Data, now: Duration) {
        let Some(Running { step, record_epoch, .. }) = self.running.clone() else { return };
        if let Outcome::Failed(evidence) | Outcome::OutOfMemory(evidence) = &outcome {
            self.abandon(data);
            let trouble =
                if matches!(outcome, Outcome::OutOfMemory(_)) { Trouble::Memory } else { trouble_of(&step) };
            return self.step_failed(&step, evidence.clone(), trouble, now);
        }
        (self.running, self.data) = (None, data);
        if let (Step::Configure(configuration), Outcome::Configured(status)) = (&step, &outcome)
            && let Some(evidence) = self.configured(configuration.clone(), status.clone())
        {
            return self.fail(step.describe(), evidence, Trouble::Engine, now);
        }
        self.recovered_from(step.describe());
        match (step, outcome) {
            (Step::Stop(_), _) => self.stopped(),
            (Step::Restore(backup, _), _) => self.restored = Some(*backup),
            (Step::Appointed(step), outcome) => self.finish_appointed(step, outcome, record_epoch, now),
            (Step::Upgrade(step), _) => self.finish_upgrade_step(&step),
            (_, Outcome::Launched(launch)) => self.launched(launch, now),
            _ => {}
        }
    }

    fn step_failed(&mut self, step: &Step, evidence: String, trouble: Trouble, now: Duration) {
        match step {
            Step::Stop(Shutdown::Clean) => self.server = Server::Uncertain,
            Step::Appointed(AppointedStep::Promote(_)) if self.blames_trial(&evidence) => return,
            _ => {}
        }
        self.fail(step.describe(), evidence, trouble, now);
        if let Some(retry) = &mut self.retry {
            retry.is_upkeep = matches!(step, Step::ApplyAccounts | Step::Configure(_));
        }
    }

    pub(crate) fn stopped(&mut self) {
        (self.server, self.appointed.retained) = (Server::Stopped, None);
        self.tuning.server_stopped();
    }

    pub(crate) fn fail(&mut self, action: &str, evidence: String, trouble: Trouble, now: Duration) {
        let doublings = self.retry.as_ref().map_or(0, |retry| retry.doublings.saturating_add(1));
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_RETRY);
        let earlier = self.retry.as_ref().map(|it| &it.failure).filter(|it| it.trouble == trouble);
        // A server that hangs fails every probe, and none of those is an attempt to start it.
        let attempts = match action {
            GET_ANSWER => 0,
            _ => (earlier.map_or(0, |it| it.attempts) + 1).min(Failure::MOST_ATTEMPTS),
        };
        let failure = Failure { action: action.to_owned(), evidence, trouble, attempts };
        self.retry =
            Some(Retry { failure, doublings, not_before: now + delay, probed: false, is_upkeep: false });
    }

    /// A failure stands until the same action succeeds, so that the other steps of a retry do not hide it.
    pub(crate) fn recovered_from(&mut self, action: &str) {
        self.retry.take_if(|retry| retry.failure.action == action);
    }
}

fn trouble_of(step: &Step) -> Trouble {
    let involves_others = matches!(
        step,
        Step::Appointed(AppointedStep::Compare(..))
            | Step::FollowSource(_)
            | Step::SelfElecting(SelfElectingStep::Reconcile)
    );
    if involves_others || step.replaces_log() { Trouble::Replication } else { Trouble::Engine }
}
