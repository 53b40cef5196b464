//! Ending an import, and waiting for that.

use anyhow::{Context, Result, bail, ensure};
use ballast_api::{AnyCluster, Component, kubeblocks::Cluster, labels, zalando::Postgresql};
use ballast_model::Code;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};

use crate::{
    output,
    overview::Overview,
    session::{Session, call},
};

#[derive(clap::Args)]
pub struct Options {
    cluster: String,
    /// Do not ask the source, which may be gone. Whatever it has not sent is lost
    #[arg(long)]
    force: bool,
    /// Ask for no confirmation
    #[arg(long)]
    auto_approve: bool,
}

fn is_importing(component: &Component) -> bool {
    component.record().is_some_and(|it| it.assignment.is_importing())
}

pub async fn run(session: &Session, options: &Options) -> Result<()> {
    let cluster = session.cluster(&options.cluster).await?;
    let components = session.components(&cluster).await?;
    let importing = components
        .iter()
        .find(|it| is_importing(it))
        .with_context(|| format!("{} is not importing", cluster.title()))?;
    ensure!(!importing.spec.stopped, "{} is stopped; start it first", cluster.title());
    let (annotation, consequence) = match options.force {
        true => (
            labels::FORCE_CUT_OVER,
            "This opens the cluster without the source's last writes, and does not stop the source.",
        ),
        false => (labels::CUT_OVER, "This ends the source's writes for good, and opens the cluster."),
    };
    output::confirm(consequence, &cluster.name(), options.auto_approve)?;
    let at = Timestamp::now();
    let patch = Patch::Merge(
        serde_json::json!({"metadata": {"uid": cluster.meta().uid, "annotations": {annotation: at}}}),
    );
    match &cluster {
        AnyCluster::Zalando(_) => drop(
            call(session.api::<Postgresql>().patch(&cluster.name(), &PatchParams::default(), &patch)).await?,
        ),
        _ => drop(
            call(session.api::<Cluster>().patch(&cluster.name(), &PatchParams::default(), &patch)).await?,
        ),
    }
    eprintln!(
        "The request stands even if you stop waiting. To withdraw it, remove the annotation {annotation}."
    );
    await_end(session, &importing.name_any(), at).await?;
    output::print(format_args!("{} has cut over\n", cluster.title()))
}

async fn await_end(session: &Session, name: &str, at: Timestamp) -> Result<()> {
    let mut shown = String::new();
    loop {
        let component = call(session.api::<Component>().get(name)).await?;
        let failure =
            component.record().and_then(|it| it.cut_over_failure.as_ref()).filter(|it| it.request.at == at);
        let blockers = component.status.iter().flat_map(|it| &it.summary.blockers);
        match (
            failure,
            blockers.into_iter().find(|it| matches!(it.code, Code::Importing | Code::ImportRefused)),
        ) {
            (Some(failure), _) => {
                bail!("the cut-over was called off, and the source takes writes again: {}", failure.evidence)
            }
            _ if !is_importing(&component) => return Ok(()),
            (_, Some(blocker)) if blocker.evidence != shown => {
                shown = blocker.evidence.to_string();
                eprintln!("waiting: {shown}");
            }
            _ => {}
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}
