//! Reaching one member: its client, and its log.

use std::{
    io::{self, IsTerminal, Write},
    os::unix::process::CommandExt,
    process::Command,
};

use anyhow::{Context, Result};
use ballast_api::Component;
use ballast_model::Definition;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;

use super::{
    choice::{Unnamed, choose},
    describe::{Endpoint, endpoints},
};
use crate::{
    output,
    session::{Session, Target, call},
};

#[derive(clap::Args)]
pub struct Member {
    cluster: String,
    /// A component, a sharding or a shard [default: the one that holds the data]
    #[arg(long)]
    component: Option<String>,
    /// The member's pod [default: the primary; in a sharding, the first shard's]
    #[arg(short, long)]
    instance: Option<String>,
}

struct Found {
    component: Component,
    definition: Definition,
    pod: Option<String>,
    /// Those of a whole sharding, if that was named.
    endpoints: Vec<Endpoint>,
}

impl Member {
    async fn find(&self, session: &Session) -> Result<Found> {
        let components = session.components(&session.cluster(&self.cluster).await?).await?;
        let unnamed = self.instance.as_deref().map_or(Unnamed::Main, Unnamed::Having);
        let chosen = choose(&components, self.component.as_slice(), unnamed)?;
        let all: Vec<&Component> = chosen.into_iter().flat_map(|it| it.all).collect();
        let has_it = |it: &&Component| {
            self.instance.as_ref().is_none_or(|name| it.member(&name.as_str().into()).is_some())
        };
        let component = all.iter().copied().find(has_it).with_context(|| {
            format!("{} has no member {}", self.cluster, self.instance.as_deref().unwrap_or_default())
        })?;
        let catalogue = ballast_api::catalogue();
        let definition = catalogue.definition_of(&component.spec).cloned();
        let primary = component.status.as_ref().and_then(|status| Some(status.primary.as_ref()?.to_string()));
        let ready = component.status.iter().flat_map(|status| &status.members).find(|it| it.ready);
        let usual =
            if component.spec.has_roles(&catalogue) { primary } else { ready.map(|it| it.name.to_string()) };
        Ok(Found {
            component: component.clone(),
            definition: definition.context("this engine needs a newer ballast")?,
            pod: self.instance.clone().or(usual),
            endpoints: all.into_iter().flat_map(endpoints).collect(),
        })
    }
}

#[derive(clap::Args)]
pub struct Connect {
    #[command(flatten)]
    member: Member,
    /// Say how an application connects, instead of connecting
    #[arg(long, num_args = 0..=1, default_missing_value = "any", value_name = "LANGUAGE")]
    client: Option<String>,
    /// For the engine's client
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub async fn connect(target: &Target, session: &Session, options: &Connect) -> Result<()> {
    let Found { component, definition, pod, endpoints } = options.member.find(session).await?;
    if options.client.is_some() {
        let rows = endpoints.into_iter().map(|it| vec![it.leads_to, it.internal, output::cell(it.external)]);
        output::print(output::table(&["LEADS-TO", "INTERNAL", "EXTERNAL"], rows))?;
        let Some(secret) = component.spec.accounts.first().map(|it| &it.secret) else { return Ok(()) };
        let keys = if component.spec.naming.has_bare_secrets { "" } else { "uri, host, port, " };
        return output::print(format_args!(
            "\nThe Secret {secret} has the keys {keys}username and password.\n"
        ));
    }
    let pod = pod.context("no primary serves; name a member with --instance, or see `ballast explain`")?;
    anyhow::ensure!(
        !definition.client.is_empty() || !options.arguments.is_empty(),
        "an add-on names no client; give its command after --"
    );
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut kubectl = Command::new("kubectl");
    kubectl
        .args(target.for_kubectl(&session.namespace))
        .args(["exec", if is_interactive { "-it" } else { "-i" }]);
    kubectl.args([&pod, "-c", &definition.container, "--"]).args(&definition.client);
    kubectl
        .args(
            component
                .spec
                .tls
                .iter()
                .filter(|it| it.scope.is_all())
                .flat_map(|_| &definition.tls.client_arguments),
        )
        .args(&options.arguments);
    Err(kubectl.exec()).context("cannot run kubectl")
}

#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    member: Member,
    /// [default: the database's]
    #[arg(short, long)]
    container: Option<String>,
    #[arg(short, long)]
    follow: bool,
    /// Of the container's last life
    #[arg(short, long)]
    previous: bool,
    #[arg(long, allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Such as 5m
    #[arg(long)]
    since: Option<jiff::SignedDuration>,
}

pub async fn logs(session: &Session, options: &Logs) -> Result<()> {
    let Found { component, definition, pod, .. } = options.member.find(session).await?;
    // Logs are wanted most when there is no primary.
    let any = component.status.iter().flat_map(|status| &status.members).find(|it| it.pod_uid.is_some());
    let pod = pod.or(any.map(|it| it.name.to_string())).context("it has no pods")?;
    let parameters = LogParams {
        container: options.container.clone().or(Some(definition.container)),
        follow: options.follow,
        previous: options.previous,
        tail_lines: options.tail.filter(|lines| *lines >= 0),
        since_seconds: options.since.map(|since| since.as_secs()),
        ..LogParams::default()
    };
    let stream = call(session.api::<Pod>().log_stream(&pod, &parameters)).await?;
    let (mut stream, mut line) = (Box::pin(stream), Vec::new());
    while stream.read_until(b'\n', &mut line).await? > 0 {
        io::stdout().write_all(&std::mem::take(&mut line))?;
    }
    Ok(())
}
