//! `ballast cluster delete`.

use anyhow::{Result, bail};
use ballast_api::{Disposal, Retention};
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Preconditions},
};

use super::wait;
use crate::{
    output,
    overview::Overview,
    session::{Session, call},
};

#[derive(clap::Args)]
pub struct Options {
    #[arg(required = true)]
    names: Vec<String>,
    /// Ask for no confirmation
    #[arg(long)]
    auto_approve: bool,
    /// Show progress and the current blocker until it is gone
    #[arg(long)]
    wait: bool,
    /// Accepted for kbcli's sake: a deletion never waits for a healthy database
    #[arg(long, hide = true)]
    force: bool,
    #[arg(long, hide = true)]
    now: bool,
}

pub async fn run(session: &Session, options: &Options) -> Result<()> {
    for name in &options.names {
        let cluster = session.cluster(name).await?;
        let consequence = match cluster.lower(&ballast_api::catalogue(), &Default::default()).disposal {
            _ if !cluster.is_ballasts() => bail!("Ballast does not run {}", cluster.title()),
            // Kubernetes could not take the deletion back, and it would finish as soon as the policy changed.
            Disposal::Protected => {
                bail!("{name} is protected; set spec.terminationPolicy to Delete first")
            }
            Disposal::Allowed(fates) if fates.values().all(|fate| *fate == Retention::Retain) => {
                "keeps its volumes"
            }
            Disposal::Allowed(_) | Disposal::HandedOver => "ALL OF ITS DATA",
        };
        output::confirm(
            &format!("This deletes the cluster {name}, and {consequence}."),
            name,
            options.auto_approve,
        )?;
        let as_confirmed = DeleteParams::default()
            .preconditions(Preconditions { uid: cluster.meta().uid.clone(), resource_version: None });
        let api = Api::<DynamicObject>::namespaced_with(
            session.client.clone(),
            &session.namespace,
            &cluster.kind(),
        );
        call(api.delete(&cluster.name(), &as_confirmed)).await?;
        if options.wait {
            wait::for_deletion(session, name, &cluster).await?;
        }
        output::print(format_args!("Cluster {name} deleted\n"))?;
    }
    Ok(())
}
