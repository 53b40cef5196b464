//! Making, and cancelling, an OpsRequest.

use anyhow::{Result, ensure};
use ballast_api::operations::{self, OpsRequest, OpsRequestSpec};
use ballast_model::Code;
use kube::api::{Patch, PatchParams};

use super::{DryRun, Submission, choice::choose, flags::Operation, preview, wait, without_request};
use crate::{
    output,
    overview::Overview,
    session::{Session, Target, call},
};

#[derive(clap::Args)]
pub struct Common {
    pub cluster: String,
    /// Components or shardings [default: the one that holds the data]
    #[arg(long, alias = "component", value_delimiter = ',')]
    components: Vec<String>,
    /// The OpsRequest's name [default: a generated one]
    #[arg(long)]
    name: Option<String>,
    /// Skip the queue, and let a healthy member be rebuilt
    #[arg(long)]
    force: bool,
    /// Delete the OpsRequest this long after it succeeds
    #[arg(long, alias = "ttlSecondsAfterSucceed", value_name = "SECONDS")]
    ttl: Option<u32>,
    /// Ask for no confirmation
    #[arg(long)]
    pub auto_approve: bool,
    #[command(flatten)]
    pub submission: Submission,
}

pub async fn run(target: &Target, session: &Session, operation: &Operation) -> Result<()> {
    let Common { cluster, components: named, name, force, ttl, auto_approve, submission } =
        operation.common();
    let found = session.cluster(cluster).await?;
    let components = session.components(&found).await?;
    ensure!(found.is_ballasts(), "Ballast does not run {}", found.title());
    let mut spec = OpsRequestSpec {
        cluster_name: cluster.clone(),
        force: force.then_some(true),
        ttl_seconds_after_succeed: *ttl,
        ..Default::default()
    };
    for chosen in choose(&components, named, operation.unnamed())? {
        operation.add_to(&mut spec, &chosen)?;
    }
    for finding in operations::validate(&spec) {
        ensure!(finding.code == Code::FieldIgnored, "{finding}");
        eprintln!("warning: {finding}");
    }
    if let Some(consequence) = operation.consequence().filter(|_| submission.dry_run == DryRun::None) {
        output::confirm(consequence, &found.name(), *auto_approve)?;
    }
    if matches!(operation, Operation::Upgrade { .. }) && submission.dry_run != DryRun::None {
        preview::print(target, session, (&found, &components), &spec).await?;
    }
    if without_request::is_needed(&components) {
        return without_request::run(session, &found, &components, &spec, submission).await;
    }
    let stem = format!("{}-{:?}-", found.name(), spec.type_).to_lowercase();
    let mut request = OpsRequest::new("", spec);
    request.metadata.generate_name = name.is_none().then_some(stem);
    (request.metadata.name, request.metadata.namespace) = (name.clone(), Some(session.namespace.clone()));
    match submission.submit(Some(session), &request).await? {
        Some(name) if submission.wait => wait::for_request(session, &name, submission.timeout).await,
        _ => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct Cancel {
    name: String,
    /// Ask for no confirmation
    #[arg(long)]
    auto_approve: bool,
}

pub async fn cancel(session: &Session, Cancel { name, auto_approve }: &Cancel) -> Result<()> {
    let requests = session.api::<OpsRequest>();
    let request = call(requests.get(name)).await?;
    ensure!(!request.phase().is_final(), "{name} has already ended as {:?}", request.phase());
    let consequence =
        format!("This takes back the {:?} of {}.", request.spec.type_, request.spec.cluster_name);
    output::confirm(&consequence, request.spec.cluster(), *auto_approve)?;
    call(requests.patch(
        name,
        &PatchParams::default(),
        &Patch::Merge(serde_json::json!({"spec": {"cancel": true}})),
    ))
    .await?;
    output::print(format_args!("OpsRequest {name} is being cancelled\n"))
}
