//! One attempt at a full backup.

use std::{io, sync::Arc, time::Duration};

use ballast_backup::{Keys, Subject, Upload, fresh_run_id};
use ballast_drivers::task::Task;
use ballast_model::backup::{JobReport, JobState, Transfer};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::{destination::Destination, destination::Source};
use crate::{
    exchange::{Answer, Call, Question},
    options::Options,
};

/// For each object. A backup holds the server's log back, and so cannot wait for ever.
const PATIENCE: Duration = Duration::from_secs(120);
/// For a replica to apply what its primary had when the attempt began.
const CATCHING_UP: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub struct Work {
    run_id: String,
    transfer: watch::Sender<Transfer>,
    ending: watch::Sender<Option<JobState>>,
    task: Option<Task>,
}

impl Default for Work {
    fn default() -> Self {
        Self { run_id: fresh_run_id(), transfer: Default::default(), ending: Default::default(), task: None }
    }
}

impl Work {
    pub fn has_begun(&self) -> bool {
        self.task.is_some() || self.ending.borrow().is_some()
    }

    pub fn wait(&self, obstacle: String) {
        self.transfer.send_modify(|it| it.obstacle = Some(obstacle));
    }

    pub fn fail(&self, why: &str) {
        self.ending.send_replace(Some(JobState::Failed(why.into())));
    }

    pub fn begin(
        &mut self,
        options: &Arc<Options>,
        (Destination { location, passphrase }, backup): (Destination, &str),
        (source, subject): (Source, Subject),
        turn: Arc<Mutex<()>>,
    ) {
        self.transfer.send_replace(Transfer::default());
        let gateway = super::destination::gateway(options, &location, PATIENCE, self.transfer.clone());
        let (folder, ending) = (format!("{}/{}", location.full(backup), self.run_id), self.ending.clone());
        let options = options.clone();
        let work = async move {
            let _turn = turn.lock().await;
            let lagging = |_| io::Error::other("it has not caught up with its primary");
            timeout(CATCHING_UP, catch_up(&source, &options)).await.map_err(lagging)??;
            let keys = Keys::for_writing(&gateway, &location, passphrase.as_ref()).await?;
            let mut upload = Upload::new(gateway, keys, folder);
            let extent = source.backup_source.back_up(&mut upload).await?;
            upload.finish(subject, extent).await
        };
        self.task = Some(Task::spawn(async move {
            let state = work.await.map_or_else(
                |error| JobState::Failed(error.to_string()),
                |taken| JobState::Done(taken.into()),
            );
            tracing::info!(?state, "a backup has ended");
            ending.send_replace(Some(state));
        }));
    }

    pub fn report(&self) -> JobReport {
        let state =
            self.ending.borrow().clone().unwrap_or_else(|| JobState::Running(self.transfer.borrow().clone()));
        JobReport { run_id: self.run_id.clone(), state }
    }
}

/// A backup is to have every commit from before it was asked for, whichever member takes it.
async fn catch_up(source: &Source, options: &Options) -> io::Result<()> {
    let Some(primary) = source.primary else { return Ok(()) };
    let Some(mut call) = Call::to(primary, options, Question::Applied).await? else { return Ok(()) };
    if let Answer::Applied(end) = call.answer().await? {
        while source.backup_source.applied().await? < end {
            sleep(BETWEEN_LOOKS).await;
        }
    }
    Ok(())
}
