//! `--wait`: a line on standard error for each change of progress or blocker.

use ballast_api::dataprotection::{Backup, BackupPhase, VerificationPhase};
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ballast_api::{
    AnyCluster, Component, Phase, Summary,
    operations::{OpsPhase, OpsRequest},
};
use ballast_model::{Blocker, Code, Progress, Severity};
use jiff::SignedDuration;

use tokio::time::{Instant, sleep};

use crate::session::{Session, call};

const EVERY: Duration = Duration::from_millis(500);
/// With no news for this long, the operator itself is looked at.
const QUIET: Duration = Duration::from_secs(10);

const BAR: &str = "       {wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}";

enum Observation {
    Underway(String),
    /// With bytes to count.
    Moving(String, Progress),
    Done,
    Failed(String),
}

pub async fn for_request(session: &Session, name: &str, limit: Option<SignedDuration>) -> Result<()> {
    follow(session, limit, async || {
        let Some(request) = call(session.api::<OpsRequest>().get_opt(name)).await? else {
            return Ok(Observation::Failed(format!("{name} was deleted")));
        };
        let status = request.status.unwrap_or_default();
        Ok(match status.phase {
            OpsPhase::Succeed => Observation::Done,
            phase if phase.is_final() => Observation::Failed(format!(
                "{name} ended as {phase:?}: {}",
                status.message.unwrap_or_default()
            )),
            phase => Observation::Underway(line(
                &format!("{phase:?} {}", status.progress),
                status.reason,
                &status.blockers,
            )),
        })
    })
    .await
}

/// Until it runs, or is stopped, as its current spec says.
pub async fn for_cluster(session: &Session, name: &str, limit: Option<SignedDuration>) -> Result<()> {
    for_cluster_and(session, name, limit, |_| true).await
}

pub async fn for_cluster_and(
    session: &Session,
    name: &str,
    limit: Option<SignedDuration>,
    holds: impl Fn(&[Component]) -> bool,
) -> Result<()> {
    follow(session, limit, async || {
        let Some(cluster) = session.find_cluster(name).await? else {
            return Ok(Observation::Failed(format!("{name} was deleted")));
        };
        let summary = cluster.summary().unwrap_or_default();
        let is_settled = matches!(summary.phase, Phase::Running | Phase::Stopped)
            && summary.observed_generation == cluster.meta().generation;
        let components = session.components(&cluster).await?;
        Ok(match components.iter().find_map(|it| refusal(it, cluster.meta().generation)) {
            _ if !holds(&components) => underway(summary),
            Some(why) => Observation::Failed(format!(
                "the manifest is changed, but the engine refused its parameters: {why}"
            )),
            None if is_settled => Observation::Done,
            None => underway(summary),
        })
    })
    .await
}

/// The engine's words, if they are about the parameters of this generation of the cluster.
fn refusal(component: &Component, generation: Option<i64>) -> Option<&str> {
    let refusal = component.record()?.refusal.as_ref()?;
    let blockers = &component.current_summary()?.blockers;
    let is_current = component.cluster_generation() == generation
        && !component.spec.stopped
        && blockers.iter().any(|it| it.code == Code::ParametersRefused);
    is_current.then_some(&refusal.evidence)
}

pub async fn for_backup(session: &Session, name: &str, limit: Option<SignedDuration>) -> Result<()> {
    follow(session, limit, async || {
        let Some(backup) = call(session.api::<Backup>().get_opt(name)).await? else {
            return Ok(Observation::Failed(format!("{name} was deleted")));
        };
        let (is_unfinished, status) = (backup.is_unfinished(), backup.status.unwrap_or_default());
        let text =
            line(&format!("{:?}", status.outline.phase), status.outline.reason, &status.outline.blockers);
        Ok(match (status.failure_reason, status.progress) {
            (Some(why), _) => Observation::Failed(format!("{name} failed: {why}")),
            _ if status.outline.phase == BackupPhase::Deleting => {
                Observation::Failed(format!("{name} was deleted"))
            }
            _ if !is_unfinished => Observation::Done,
            (_, Some(progress)) => Observation::Moving(text, progress),
            (_, None) => Observation::Underway(text),
        })
    })
    .await
}

pub async fn for_verification(
    session: &Session,
    name: &str,
    request: &str,
    limit: Option<SignedDuration>,
) -> Result<()> {
    follow(session, limit, async || {
        let Some(backup) = call(session.api::<Backup>().get_opt(name)).await? else {
            return Ok(Observation::Failed(format!("{name} was deleted")));
        };
        let status = backup.status.unwrap_or_default();
        let found = status.verification.filter(|it| it.request == request).unwrap_or_default();
        Ok(match found.result {
            VerificationPhase::Passed => Observation::Done,
            VerificationPhase::Failed => {
                Observation::Failed(format!("{name} failed its verification: {}", found.message))
            }
            VerificationPhase::Running => {
                let waits = status.outline.blockers.into_iter().filter(|it| it.code == Code::BackupWaiting);
                Observation::Underway(line("Verifying", None, &waits.collect::<Vec<_>>()))
            }
        })
    })
    .await
}

pub async fn for_restore(session: &Session, name: &str, limit: Option<SignedDuration>) -> Result<()> {
    follow(session, limit, async || {
        let Some(cluster) = session.find_cluster(name).await? else {
            return Ok(Observation::Failed(format!("{name} was deleted")));
        };
        let (summary, components) =
            (cluster.summary().unwrap_or_default(), session.components(&cluster).await?);
        let read: Vec<Progress> = components.iter().filter_map(|it| it.status.as_ref()?.restored).collect();
        let first = summary.blockers.first().map(|it| it.code);
        Ok(
            match summary
                .blockers
                .iter()
                .find(|it| matches!(it.code, Code::RestoreFailed | Code::InvalidSpec))
            {
                Some(cause) => Observation::Failed(format!("{cause}\nRemedy: {}", cause.remedy)),
                None if summary.phase == Phase::Running => Observation::Done,
                None if first == Some(Code::Restoring) && !read.is_empty() => {
                    Observation::Moving("Restoring".into(), read.into_iter().sum())
                }
                None => underway(summary),
            },
        )
    })
    .await
}

pub async fn for_deletion(session: &Session, name: &str, deleted: &AnyCluster) -> Result<()> {
    follow(session, None, async || {
        let found = session.find_cluster(name).await?.filter(|it| it.meta().uid == deleted.meta().uid);
        Ok(found.map_or(Observation::Done, |cluster| underway(cluster.summary().unwrap_or_default())))
    })
    .await
}

fn underway(summary: Summary) -> Observation {
    Observation::Underway(line(&format!("{:?}", summary.phase), summary.reason, &summary.blockers))
}

fn line(state: &str, reason: Option<String>, blockers: &[Blocker]) -> String {
    let fault = blockers.first().filter(|it| it.severity() != Severity::Progress);
    // This request may be the very one that would mend the fault.
    let queued = blockers.iter().find(|it| it.code == Code::Queued && fault.is_some());
    let details: String = fault
        .into_iter()
        .chain(queued)
        .map(|it| format!("\n       {it}\n       Remedy: {}", it.remedy))
        .collect();
    format!("{state}  {}{details}", reason.unwrap_or_default())
}

async fn follow(
    session: &Session,
    limit: Option<SignedDuration>,
    look: impl AsyncFn() -> Result<Observation>,
) -> Result<()> {
    let limit = limit.map(Duration::try_from).transpose().context("--timeout is negative")?;
    let (started, mut changed, mut shown) = (Instant::now(), Instant::now(), String::new());
    let mut bar: Option<ProgressBar> = None;
    loop {
        // The work goes on through an outage of the API server, and so does the wait.
        let observation =
            look().await.unwrap_or_else(|error| Observation::Underway(format!("no status: {error:#}")));
        // It is drawn only on a terminal.
        match &observation {
            Observation::Moving(_, progress) if progress.total_bytes > 0 => {
                let style = ProgressStyle::with_template(BAR)?;
                let bar = bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style));
                bar.set_length(progress.total_bytes.max(progress.done_bytes));
                bar.set_position(progress.done_bytes);
            }
            _ => bar.take().iter().for_each(ProgressBar::finish_and_clear),
        }
        let show = |text: &str| {
            let print = || eprintln!("{:>4}s  {}", started.elapsed().as_secs(), text.trim_end());
            bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
        };
        match observation {
            Observation::Done => {
                show("Done");
                return Ok(());
            }
            Observation::Failed(why) => bail!("{why}"),
            Observation::Underway(text) | Observation::Moving(text, _) if text != shown => {
                show(&text);
                (shown, changed) = (text, Instant::now());
            }
            Observation::Underway(_) | Observation::Moving(..) if changed.elapsed() > QUIET => {
                session.operator_trouble().await.inspect(|trouble| show(trouble));
                changed = Instant::now();
            }
            Observation::Underway(_) | Observation::Moving(..) => {}
        }
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            bail!("stopped waiting, though the work goes on: {shown}");
        }
        sleep(EVERY).await;
    }
}
