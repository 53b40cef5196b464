//! The tables.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ballast_api::{
    Component, Quantity, Resources, labels,
    operations::{OpsPhase, OpsRequest},
};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};

use crate::{
    output::{self, Format, cell, time},
    overview::Overview,
    session::{Session, call},
};

#[derive(clap::Args)]
pub struct Scope {
    /// Only for these clusters
    clusters: Vec<String>,
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// A label selector
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    pub selector: String,
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[arg(long)]
    show_labels: bool,
}

#[derive(clap::Args)]
pub struct Clusters {
    #[command(flatten)]
    scope: Scope,
    #[arg(long, value_delimiter = ',')]
    status: Vec<String>,
}

#[derive(clap::Args)]
pub struct Requests {
    #[command(flatten)]
    scope: Scope,
    /// Phases, or all
    #[arg(long, value_delimiter = ',')]
    status: Vec<String>,
    #[arg(long = "type", value_delimiter = ',')]
    kinds: Vec<String>,
    #[arg(long)]
    name: Option<String>,
}

fn is_among(wanted: &[String], value: impl std::fmt::Debug) -> bool {
    wanted.is_empty() || wanted.iter().any(|it| it == "all" || it.eq_ignore_ascii_case(&format!("{value:?}")))
}

impl Scope {
    pub fn includes(&self, cluster: &str) -> bool {
        self.clusters.is_empty() || self.clusters.iter().any(|it| it == cluster)
    }

    pub fn print<K: ResourceExt + serde::Serialize>(
        &self,
        session: &Session,
        objects: &[K],
        header: &[&str],
        row: impl Fn(&K) -> Vec<String>,
    ) -> Result<()> {
        if let Some(data) = self.output.data() {
            return data.print_list(objects);
        }
        if objects.is_empty() {
            eprintln!(
                "None found{}.",
                if self.all_namespaces {
                    String::new()
                } else {
                    format!(" in the namespace {}", session.namespace)
                }
            );
            return Ok(());
        }
        let labels = |object: &K| {
            object.labels().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
        };
        let rows = objects.iter().map(|it| {
            let identity = [it.name_any(), it.namespace().unwrap_or_default()];
            identity
                .into_iter()
                .chain(row(it))
                .chain(self.show_labels.then(|| cell(Some(labels(it)))))
                .collect()
        });
        let header: Vec<&str> = ["NAME", "NAMESPACE"]
            .into_iter()
            .chain(header.iter().copied())
            .chain(self.show_labels.then_some("LABELS"))
            .collect();
        output::print(output::table(&header, rows))
    }
}

pub async fn clusters(session: &Session, Clusters { scope, status }: &Clusters) -> Result<()> {
    let mut clusters = session.clusters(scope.all_namespaces, &scope.selector).await?;
    for name in &scope.clusters {
        ensure!(clusters.iter().any(|it| it.name() == *name), "there is no cluster {name:?}");
    }
    clusters
        .retain(|it| scope.includes(&it.name()) && is_among(status, it.summary().unwrap_or_default().phase));
    let is_wide = scope.output == Format::Wide;
    let components: Vec<Component> =
        if is_wide { session.list(scope.all_namespaces, "").await? } else { Vec::new() };
    let mut header = vec!["CLUSTER-DEFINITION", "TERMINATION-POLICY", "STATUS", "CREATED-TIME", "REASON"];
    header.splice(3..3, ["INTERNAL-ENDPOINTS", "EXTERNAL-ENDPOINTS"].into_iter().filter(|_| is_wide));
    let objects: Vec<DynamicObject> = serde_json::from_value(serde_json::to_value(&clusters)?)?;
    let by_uid: BTreeMap<_, _> = clusters.iter().map(|it| (&it.meta().uid, it)).collect();
    scope.print(session, &objects, &header, |cluster| {
        let found = by_uid[&cluster.metadata.uid];
        let summary = found.summary();
        let mut row = vec![
            cell(found.engine()),
            found.policy(),
            cell(summary.as_ref().map(|it| format!("{:?}", it.phase))),
        ];
        let own =
            components.iter().filter(|it| it.labels().get(labels::OWNER) == cluster.metadata.uid.as_ref());
        let (inside, outside): (Vec<_>, Vec<_>) =
            own.flat_map(super::describe::endpoints).map(|it| (it.internal, it.external)).unzip();
        let outside: Vec<String> = outside.into_iter().flatten().collect();
        row.extend([inside, outside].map(|it| cell(Some(it.join(",")))).into_iter().filter(|_| is_wide));
        row.extend([
            time(cluster.creation_timestamp()),
            summary.and_then(|it| it.reason).unwrap_or_default(),
        ]);
        row
    })
}

pub async fn instances(session: &Session, scope: &Scope) -> Result<()> {
    let ours = [labels::MEMBER, &scope.selector].join(",");
    let mut pods: Vec<Pod> = session.list(scope.all_namespaces, ours.trim_end_matches(',')).await?;
    pods.retain(|pod| pod.labels().get(labels::CLUSTER).is_some_and(|cluster| scope.includes(cluster)));
    let components: Vec<Component> = session.list(scope.all_namespaces, "").await?;
    // Not everybody may list nodes.
    let nodes = call(Api::<Node>::all(session.client.clone()).list_metadata(&ListParams::default()))
        .await
        .map(|it| it.items)
        .unwrap_or_default();
    let header = [
        "CLUSTER",
        "COMPONENT",
        "STATUS",
        "ROLE",
        "ACCESSMODE",
        "AZ",
        "CPU(REQUEST/LIMIT)",
        "MEMORY(REQUEST/LIMIT)",
        "STORAGE",
        "NODE",
        "CREATED-TIME",
    ];
    scope.print(session, &pods, &header, |pod| {
        let is_its = |it: &&Component| {
            it.namespace() == pod.namespace()
                && it.metadata.name.as_ref() == pod.labels().get(labels::COMPONENT)
        };
        let component = components.iter().find(is_its);
        let member = component.and_then(|it| it.member(&pod.name_any().as_str().into()));
        let role = component.zip(member.and_then(|it| it.role));
        let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
        let database = spec
            .containers
            .iter()
            .find(|it| it.command.iter().flatten().any(|word| word == ballast_model::pod::AGENT));
        let resources =
            database.and_then(|it| it.resources.as_ref()).map(Resources::from).unwrap_or_default();
        let amounts = |name| {
            [&resources.requests, &resources.limits]
                .map(|it| it.get(name).map_or("0".into(), Quantity::to_string))
                .join(" / ")
        };
        let node = nodes.iter().find(|node| node.metadata.name == spec.node_name);
        vec![
            cell(pod.labels().get(labels::CLUSTER)),
            cell(component.map(|it| match &it.spec.shard {
                Some(shard) => format!("{}({})", shard.sharding, it.spec.short_name),
                None => it.spec.short_name.clone(),
            })),
            cell(pod.metadata.deletion_timestamp.as_ref().map(|_| "Terminating".to_owned()).or(status.phase)),
            cell(role.map(|(component, role)| component.spec.naming.role_value(role))),
            cell(role.map(
                |(_, role)| if role == ballast_model::Role::Primary { "ReadWrite" } else { "Readonly" },
            )),
            cell(node.and_then(|node| node.labels().get("topology.kubernetes.io/zone"))),
            amounts("cpu"),
            amounts("memory"),
            cell(
                component
                    .zip(member.and_then(|it| it.storage.as_ref()))
                    .map(|(it, size)| format!("{}:{size}", it.spec.data_claim.name)),
            ),
            cell(spec.node_name.map(|node| format!("{node}/{}", status.host_ip.unwrap_or_default()))),
            time(pod.creation_timestamp()),
        ]
    })
}

pub async fn requests(session: &Session, Requests { scope, status, kinds, name }: &Requests) -> Result<()> {
    let mut requests: Vec<OpsRequest> = session.list(scope.all_namespaces, &scope.selector).await?;
    requests.retain(|it| {
        let is_shown = if status.is_empty() {
            it.phase() != OpsPhase::Succeed || name.is_some()
        } else {
            is_among(status, it.phase())
        };
        let is_named = name.as_ref().is_none_or(|name| it.name_any() == *name);
        is_shown && is_named && scope.includes(it.spec.cluster()) && is_among(kinds, it.spec.type_)
    });
    requests.sort_by_key(ResourceExt::creation_timestamp);
    let header = ["TYPE", "CLUSTER", "COMPONENT", "STATUS", "PROGRESS", "CREATED-TIME", "REASON"];
    scope.print(session, &requests, &header, |request| {
        let status = request.status.clone().unwrap_or_default();
        let components = request.spec.payload().1.into_iter().flatten().collect::<Vec<_>>().join(",");
        vec![
            format!("{:?}", request.spec.type_),
            request.spec.cluster_name.clone(),
            cell(Some(components)),
            format!("{:?}", status.phase),
            cell(Some(status.progress)),
            time(request.creation_timestamp()),
            status.reason.unwrap_or_default(),
        ]
    })
}
