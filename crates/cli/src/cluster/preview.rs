//! What `ballast cluster upgrade --dry-run` says about a major upgrade. It goes to standard error, beside the request.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ballast_api::{
    AnyCluster, Component, ComponentSpec, Existing,
    operations::{OpsRequestSpec, RequestTarget},
};
use ballast_model::{UpgradePreview, Version, pod};
use ballast_protocol::list;
use kube::ResourceExt;
use tokio::{process::Command, time::timeout};

use crate::session::{Session, Target};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
enum Method {
    InPlace,
    Online,
    /// MySQL's: the replicas, and then a switchover.
    Rolling,
}

impl Method {
    fn of(spec: &ComponentSpec) -> Option<(Self, &Version)> {
        let method = match (&spec.pod.upgrade, &spec.online_upgrade) {
            (Some(_), _) => Self::InPlace,
            (_, Some(_)) => Self::Online,
            _ => Self::Rolling,
        };
        Some((method, spec.held_version()?))
    }

    /// The base figures are from `cargo xtask bench upgrade`, on two cores. What each database and table adds is an estimate.
    fn pause(self, preview: &UpgradePreview, members: u32) -> String {
        match self {
            Self::InPlace => format!(
                "about {} s, whatever the size of the data",
                2 + preview.databases / 2 + preview.relations / 400
            ),
            Self::Online => format!("about {} s, which a pooler hides", 1 + preview.relations / 20_000),
            Self::Rolling if members > 1 => "one switchover, of about 1 s".into(),
            Self::Rolling => "the restart of its only member, which upgrades the data".into(),
        }
    }

    fn later_checks(self) -> &'static str {
        match self {
            Self::InPlace => "pg_upgrade --check, extensions, collations and parameters",
            Self::Online => "extensions, parameters, and a comparison of the data",
            Self::Rolling => "the new server's own checks, on a replica first",
        }
    }
}

pub async fn print(
    target: &Target,
    session: &Session,
    (cluster, components): (&AnyCluster, &[Component]),
    request: &OpsRequestSpec,
) -> Result<()> {
    let catalogue = &ballast_api::catalogue();
    let of = |it: &Component| {
        (it.name_any(), Existing { data: Some(it.data_version().clone()), ..Existing::of_component(it) })
    };
    let existing = &components.iter().map(of).collect();
    let lowered = &cluster.lower(catalogue, existing);
    // Only the operator knows the add-ons, and none has major upgrades.
    let Some(blueprint) = &lowered.blueprint else { return Ok(()) };
    let effect = RequestTarget { cluster, lowered, blueprint, catalogue, existing }.effect(request);
    let edited = effect
        .map_err(|refusals| anyhow!(list(refusals)))?
        .edited
        .lower(catalogue, existing)
        .blueprint
        .unwrap_or_default();
    let mut has_passed = true;
    for component in components {
        let Some((method, to)) = edited.components.get(&component.name_any()).and_then(Method::of) else {
            continue;
        };
        let container =
            &catalogue.definition_of(&component.spec).context("this engine needs a newer ballast")?.container;
        let primary = component
            .status
            .as_ref()
            .and_then(|it| it.primary.as_ref())
            .context("no primary serves that could be checked")?;
        let mut kubectl = Command::new("kubectl");
        kubectl.args(target.for_kubectl(&session.namespace)).args([
            "exec",
            primary.as_str(),
            "-c",
            container,
            "--",
            pod::AGENT,
        ]);
        kubectl
            .args(["check-upgrade", "--to", &to.to_string()])
            .args((method == Method::Online).then_some("--online"));
        let output = timeout(PATIENCE, kubectl.kill_on_drop(true).output())
            .await
            .context("the checks took too long")?
            .context("cannot run kubectl")?;
        ensure!(
            output.status.success(),
            "{primary} cannot be checked: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        let preview: UpgradePreview = serde_json::from_slice(&output.stdout)?;
        has_passed &= preview.checks.iter().all(|it| it.objections.is_empty());
        eprintln!(
            "{} from {} to {to}\n{}",
            component.name_any(),
            component.data_version(),
            report(method, &preview, component.spec.replicas)
        );
    }
    ensure!(has_passed, "the upgrade would be refused");
    Ok(())
}

fn report(method: Method, preview: &UpgradePreview, members: u32) -> String {
    let lines = preview.checks.iter().flat_map(|check| match check.objections.as_slice() {
        [] => vec![format!("  ok       {}\n", check.subject)],
        objections => objections.iter().map(|it| format!("  refused  {it}\n")).collect(),
    });
    let (lines, later, pause) =
        (String::from_iter(lines), method.later_checks(), method.pause(preview, members));
    format!(
        "{lines}Checked with the new image, before writes pause: {later}.\nExpected pause in writes: {pause}."
    )
}
