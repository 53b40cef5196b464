//! Making, and cancelling, an OpsRequest.

use anyhow::{Context, Result, bail, ensure};
use ballast_api::{
    Component,
    operations::{self, OpsRequest, OpsRequestSpec},
};
use ballast_model::Code;
use kube::api::{Patch, PatchParams};

use super::{DryRun, Submission, flags::Operation, wait};
use crate::{
    output,
    session::{Session, call},
};

#[derive(clap::Args)]
pub struct Common {
    cluster: String,
    /// It may be left out if there is one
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
    auto_approve: bool,
    #[command(flatten)]
    submission: Submission,
}

pub async fn run(session: &Session, operation: &Operation) -> Result<()> {
    let Common { cluster, components: named, name, force, ttl, auto_approve, submission } =
        operation.common();
    let components = session.components(&session.cluster(cluster).await?).await?;
    let mut spec = OpsRequestSpec {
        cluster_name: cluster.clone(),
        force: force.then_some(true),
        ttl_seconds_after_succeed: *ttl,
        ..Default::default()
    };
    for component in choose(&components, named, operation.is_for_all())? {
        operation.add_to(&mut spec, component)?;
    }
    for finding in operations::validate(&spec) {
        ensure!(finding.code == Code::FieldIgnored, "{finding}");
        eprintln!("warning: {finding}");
    }
    if let Some(consequence) = operation.consequence().filter(|_| submission.dry_run == DryRun::None) {
        output::confirm(consequence, cluster, *auto_approve)?;
    }
    let stem = format!("{cluster}-{:?}-", spec.type_).to_lowercase();
    let mut request = OpsRequest::new("", spec);
    request.metadata.generate_name = name.is_none().then_some(stem);
    (request.metadata.name, request.metadata.namespace) = (name.clone(), Some(session.namespace.clone()));
    match submission.submit(Some(session), &request).await? {
        Some(name) if submission.wait => wait::for_request(session, &name, submission.timeout).await,
        _ => Ok(()),
    }
}

pub fn choose<'a>(
    components: &'a [Component],
    named: &[String],
    may_be_all: bool,
) -> Result<Vec<&'a Component>> {
    let known = components.iter().map(|it| it.spec.short_name.as_str()).collect::<Vec<_>>().join(", ");
    let find = |name: &String| {
        let found = components.iter().find(|it| it.spec.short_name == *name);
        found.with_context(|| format!("the cluster has no component {name:?}; choose from: {known}"))
    };
    match (named, components) {
        (_, []) => bail!("the cluster has no components yet; `ballast explain` says why"),
        ([], [_, _, ..]) if !may_be_all => bail!("name a component with --components; choose from: {known}"),
        ([], all) => Ok(all.iter().collect()),
        (named, _) => named.iter().map(find).collect(),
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
    output::confirm(&consequence, &request.spec.cluster_name, *auto_approve)?;
    call(requests.patch(
        name,
        &PatchParams::default(),
        &Patch::Merge(serde_json::json!({"spec": {"cancel": true}})),
    ))
    .await?;
    output::print(format_args!("OpsRequest {name} is being cancelled\n"))
}
