//! The task that carries out a primary's [import](ballast_protocol::appointed::ImportStage), beside its steps.

use std::{collections::BTreeSet, convert::Infallible, fmt::Display, future::pending, time::Duration};

use async_trait::async_trait;
use ballast_model::{Epoch, Import, Lineage, Password};
use ballast_protocol::appointed::{CutOver, CutOverFailure, ImportStage, ImportStatus};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{Context, task::Task};

/// The source's clients are turned away for this long at most.
const LONGEST_CUT_OVER: Duration = Duration::from_secs(10);
const AFTER_AN_OBSTACLE: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(3600);
pub const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

/// What an import works with. The task starts afresh when any of it changes.
#[derive(Clone, PartialEq)]
pub struct Job {
    pub import: Import,
    pub password: Password,
    pub lineage: Lineage,
    pub epoch: Epoch,
    /// Their passwords and rights are Ballast's to keep, and not the source's.
    pub managed: BTreeSet<String>,
}

/// An engine's part. Each future may be dropped at any point.
#[async_trait]
pub trait Importer: Send + 'static {
    type Error: Display + Send;

    /// Lets the source take writes, copies it unless a good copy is there, and keeps up with it.
    async fn follow(&mut self, reporter: &Reporter) -> Result<Infallible, Self::Error>;

    /// Ends the source's writes, and returns once this group's quorum holds them all.
    async fn drain(&mut self) -> Result<(), Self::Error>;

    /// Stops following without asking the source. It fails unless the copy is whole.
    async fn abandon_source(&mut self) -> Result<(), Self::Error>;

    async fn unfence(&mut self) -> Result<(), Self::Error>;

    /// Removes what the import has put on the source, which stays fenced if it is.
    async fn release(&mut self) -> Result<(), Self::Error>;
}

#[derive(Clone, Default)]
pub struct Reporter(watch::Sender<Option<ImportStatus>>);

impl Reporter {
    pub fn report(&self, status: ImportStatus) {
        self.0.send_replace(Some(status));
    }

    /// Reports how long it takes to apply what the source has now.
    pub async fn lag_of<T>(&self, catching_up: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let report = || self.report(ImportStatus::Following { lag_seconds: started.elapsed().as_secs() });
        let mut catching_up = std::pin::pin!(catching_up);
        loop {
            let outcome = timeout(Duration::from_secs(1), &mut catching_up).await;
            report();
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }
}

pub struct ImportTask {
    job: Job,
    stage: watch::Sender<ImportStage>,
    reporter: Reporter,
    _task: Task,
}

impl ImportTask {
    /// On a primary: keeps `task` as the assignment wants it, and returns its status in the assignment's stage.
    pub fn converge<I: Importer>(
        task: &mut Option<Self>,
        context: &Context,
        importer: impl FnOnce(Job) -> I,
    ) -> Option<ImportStatus> {
        let wanted = Job::of(context).filter(|_| !context.is_paused());
        task.take_if(|it| wanted.as_ref().is_none_or(|(job, _)| *job != it.job));
        let (job, stage) = wanted?;
        let task = task.get_or_insert_with(|| {
            let (stage, reporter) = (watch::Sender::new(stage), Reporter::default());
            let task = Task::spawn(run(importer(job.clone()), stage.subscribe(), reporter.clone()));
            Self { job, stage, reporter, _task: task }
        });
        if task.stage.send_if_modified(|held| std::mem::replace(held, stage) != stage) {
            task.reporter.0.send_replace(None);
        }
        task.reporter.0.borrow().clone()
    }
}

impl Job {
    fn of(context: &Context) -> Option<(Self, ImportStage)> {
        let assignment = context.assignment.as_ref()?;
        let (import, stage) = assignment.origin.import().zip(assignment.import)?;
        // Until the agent has heard the operator, it does not know which accounts to spare.
        context.declared.as_ref()?;
        let job = Self {
            import: import.clone(),
            // The source's refusal then says what is missing.
            password: password(import, context).cloned().unwrap_or_else(|| Password::new("")),
            lineage: assignment.lineage.clone(),
            epoch: assignment.epoch(),
            managed: context
                .accounts
                .iter()
                .map(|it| &it.name)
                .chain(&context.disabled_accounts)
                .cloned()
                .collect(),
        };
        Some((job, stage))
    }
}

pub fn password<'a>(import: &Import, context: &'a Context) -> Option<&'a Password> {
    if import.is_for_upgrade() {
        context.replication_password.as_ref()
    } else {
        context.source_password.as_ref()
    }
}

async fn run(mut importer: impl Importer, mut stages: watch::Receiver<ImportStage>, reporter: Reporter) {
    loop {
        let stage = *stages.borrow_and_update();
        tokio::select! {
            // The work of a stage that is over must not report again.
            biased;
            changed = stages.changed() => if changed.is_err() { return },
            never = perform(stage, &mut importer, &reporter) => match never {},
        }
    }
}

async fn perform(stage: ImportStage, importer: &mut impl Importer, reporter: &Reporter) -> Infallible {
    let mut rest = AFTER_AN_OBSTACLE;
    loop {
        let outcome = match stage {
            ImportStage::Following => importer.follow(reporter).await.map(|never| match never {}),
            ImportStage::CuttingOver(request) => Ok(cut_over(request, importer).await),
            ImportStage::Complete => importer.release().await.map(|()| ImportStatus::Released),
            ImportStage::Cancelled => {
                async {
                    importer.unfence().await?;
                    importer.release().await.map(|()| ImportStatus::Released)
                }
                .await
            }
        };
        let error = match outcome {
            Ok(status) => {
                reporter.report(status);
                return pending().await;
            }
            Err(error) => error.to_string(),
        };
        tracing::warn!(error, "the import is obstructed");
        let before = reporter.0.send_replace(Some(ImportStatus::Obstructed(error)));
        // Each copy loads the source.
        let has_read_all = matches!(before, Some(ImportStatus::Copying(_) | ImportStatus::Comparing));
        rest = if has_read_all { (rest * 2).min(LONGEST_REST) } else { AFTER_AN_OBSTACLE };
        sleep(rest).await;
    }
}

async fn cut_over(request: CutOver, importer: &mut impl Importer) -> ImportStatus {
    let work = if request.is_forced { importer.abandon_source() } else { importer.drain() };
    let evidence = match timeout(LONGEST_CUT_OVER, work).await {
        Ok(Ok(())) => return ImportStatus::Drained(request),
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            format!("the source's last changes were not applied and replicated in {LONGEST_CUT_OVER:?}")
        }
    };
    ImportStatus::CutOverFailed(CutOverFailure { request, evidence })
}
