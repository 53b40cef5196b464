//! The role probe and the availability probe, each at its own pace.

use std::time::Duration;

use ballast_model::addon::{Hook, Pace};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    executor::{ActionError, Executor},
    run::Termination,
};
use crate::task::Task;

/// While a member has no role, or is handing over, its definition's pace would only delay the news.
const QUICK: Duration = Duration::from_secs(1);
/// A server that has just begun to listen may not answer yet.
const WARM_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Finding {
    #[default]
    Unknown,
    /// With the role, which may be empty, and then with the probe's own words on that.
    Passes(String, String),
    /// It has not passed yet, and that is not strange so far.
    Early(ActionError),
    Fails(ActionError),
}

/// Keeps a finding until enough answers in a row speak against it.
#[derive(Default)]
struct Tally {
    finding: Finding,
    dissent: u32,
}

impl Tally {
    fn count(&mut self, answer: Result<Finding, ActionError>, pace: Pace, is_early: bool) {
        self.dissent += 1;
        let next = match (&self.finding, answer) {
            (Finding::Fails(_), Ok(_)) if self.dissent < pace.successes => return,
            (_, Ok(passes)) => passes,
            (_, Err(error)) if matches!(error.termination, Termination::Impossible(_)) => {
                Finding::Fails(error)
            }
            (Finding::Passes(..), Err(_)) if self.dissent < pace.failures => return,
            // Its words may have the time in them, and each change would be a write of the status.
            (Finding::Fails(known), Err(error)) if is_alike(known, &error) => self.finding.clone(),
            (Finding::Early(known), Err(error)) if is_early && is_alike(known, &error) => {
                self.finding.clone()
            }
            (Finding::Unknown | Finding::Early(_), Err(error)) if is_early => Finding::Early(error),
            (_, Err(error)) => Finding::Fails(error),
        };
        *self = Self { finding: next, dissent: 0 };
    }
}

pub fn is_alike(a: &ActionError, b: &ActionError) -> bool {
    let letters = |it: &ActionError| it.evidence.replace(|it: char| it.is_ascii_hexdigit(), "");
    a.termination == b.termination && letters(a) == letters(b)
}

pub struct Probe {
    pub finding: watch::Receiver<Finding>,
    _task: Task,
}

impl Probe {
    /// It is quick while `is_urgent` holds.
    pub fn start(hook: Hook, mut executor: Executor, mut is_urgent: watch::Receiver<bool>) -> Self {
        let (sender, finding) = watch::channel(Finding::Unknown);
        let task = Task::spawn(async move {
            let pace = |executor: &Executor| executor.action(hook).map(|it| it.pace);
            sleep(Duration::from_secs(pace(&executor).map_or(0, |it| it.delay_seconds.into()))).await;
            let (mut tally, started) = (Tally::default(), Instant::now());
            loop {
                let answer = ask(hook, &executor).await;
                tally.count(answer, pace(&executor).unwrap_or_default(), started.elapsed() < WARM_UP);
                sender.send_replace(tally.finding.clone());
                let is_settled = matches!(&tally.finding, Finding::Passes(role, _) if hook != Hook::RoleProbe || !role.is_empty());
                let period = match pace(&executor) {
                    None => Duration::MAX,
                    Some(pace) if is_settled && !*is_urgent.borrow_and_update() => {
                        Duration::from_secs(pace.period_seconds.into())
                    }
                    Some(_) => QUICK,
                };
                tokio::select! {
                    () = executor.pause(period) => {}
                    Ok(()) = is_urgent.changed() => {}
                }
            }
        });
        Self { finding, _task: task }
    }
}

async fn ask(hook: Hook, executor: &Executor) -> Result<Finding, ActionError> {
    let inputs = executor.0.borrow().clone();
    let roles = &inputs.addon_inputs.program.roles;
    let named = |output: &str| roles.iter().find(|it| it.eq_ignore_ascii_case(output.trim())).cloned();
    let check = |output: &str| {
        let is_strange = hook == Hook::RoleProbe && !output.trim().is_empty() && named(output).is_none();
        is_strange.then(|| format!("printed none of the roles {}", roles.join(", ")))
    };
    let ending = executor.perform(hook, Vec::new(), check).await?;
    Ok(Finding::Passes(named(&ending.output).unwrap_or_default(), inputs.last_lines(&ending.errors)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: Pace = Pace { delay_seconds: 0, period_seconds: 1, failures: 2, successes: 1 };

    fn failed(evidence: &str) -> ActionError {
        ActionError {
            termination: Termination::Failed("exited with code 1".into()),
            evidence: evidence.into(),
        }
    }

    #[test]
    fn a_role_outlasts_one_failure_and_a_failure_keeps_its_first_words() {
        let (mut tally, primary) = (Tally::default(), Finding::Passes("primary".into(), String::new()));
        tally.count(Err(failed("loading")), PACE, true);
        assert_eq!(tally.finding, Finding::Early(failed("loading")));
        for answer in
            [Ok(primary.clone()), Err(failed("10:01 no")), Ok(primary.clone()), Err(failed("10:03 no"))]
        {
            tally.count(answer, PACE, false);
            assert_eq!(tally.finding, primary);
        }
        for words in ["10:04 no", "10:05 no"] {
            tally.count(Err(failed(words)), PACE, false);
            assert_eq!(tally.finding, Finding::Fails(failed("10:04 no")));
        }
    }
}
