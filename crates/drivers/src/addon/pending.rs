//! Runs the assignment's pending action, again and again until it succeeds.

use std::{path::PathBuf, time::Duration};

use ballast_model::{Format, addon::Hook};
use ballast_protocol::{AssignmentVersion, addon::PendingAction};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    executor::{ActionError, Executor},
    probes::is_alike,
};
use crate::{files, task::Task};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The last action that succeeded. It is stored on the volume, so that the action does not run again when the operator
/// is slow to hear of it.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    format: Format<1>,
    pub done: AssignmentVersion,
}

pub struct Attempt {
    pub id: AssignmentVersion,
    pub hook: Hook,
    /// Absent until it has first ended.
    pub outcome: watch::Receiver<Option<Result<(), ActionError>>>,
    _task: Task,
}

impl Attempt {
    pub fn start(pending: &PendingAction, mut executor: Executor, receipt: PathBuf) -> Self {
        let (id, hook, (sender, outcome)) = (pending.id, pending.kind.hook(), watch::channel(None));
        let task = Task::spawn(async move {
            let mut pause = FIRST_PAUSE;
            loop {
                let variables = Vec::from_iter(executor.0.borrow().addon_inputs.pending_variables.clone());
                let Err(error) = executor.perform(hook, variables, |_| None).await else { break };
                tracing::warn!(action = hook.name(), "failed: {}", error.evidence);
                if !matches!(&*sender.borrow(), Some(Err(known)) if is_alike(known, &error)) {
                    sender.send_replace(Some(Err(error)));
                }
                executor.pause(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            tracing::info!(action = hook.name(), "done");
            let store =
                move || files::write(&receipt, serde_json::to_vec(&Receipt { format: Format, done: id })?);
            if let Err(error) = crate::blocking(store).await {
                tracing::warn!(%error, "could not note that an action is done");
            }
            sender.send_replace(Some(Ok(())));
        });
        Self { id, hook, outcome, _task: task }
    }
}

#[test]
fn a_receipt_of_the_first_release_opens_whole() {
    assert_ne!(
        ballast_released::opens_whole::<Receipt>("volumes/errand.jsonl")[0].done,
        AssignmentVersion::default()
    );
}
