//! `ballast cluster describe`.

use anyhow::Result;
use ballast_api::{Component, ServiceSpec};
use ballast_model::{Role, pod::HEALTH_PORT};
use ballast_protocol::messages::{DIAGNOSTICS_PATH, Diagnostics};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    explain,
    output::{self, cell, table, time},
    overview::Overview,
    session::{Session, call},
};

pub struct Endpoint {
    pub leads_to: String,
    pub internal: String,
    pub external: Option<String>,
}

pub fn endpoints(component: &Component) -> Vec<Endpoint> {
    let (spec, catalogue) = (&component.spec, ballast_api::catalogue());
    let usual =
        catalogue.definition_of(spec).and_then(|it| it.ports.first()).map(|port| i32::from(port.number));
    let endpoint = |service: &ServiceSpec| {
        let found = component.status.as_ref()?.services.iter().find(|it| it.name == service.name);
        if found.is_none() && service.name != spec.naming.headless_service {
            return None;
        }
        let port = service
            .spec
            .ports
            .iter()
            .flatten()
            .next()
            .map(|it| it.port)
            .or(usual)
            .map(|it| format!(":{it}"))
            .unwrap_or_default();
        let by_label = service.spec.selector.as_ref().and_then(|it| it.get(&spec.naming.role_label));
        let role = service.role.map(|role| spec.naming.role_value(role)).or(by_label.map(String::as_str));
        Some(Endpoint {
            leads_to: role.or(service.member.as_ref().map(|it| it.as_str())).unwrap_or("any").to_owned(),
            internal: format!("{}.{}.svc{port}", service.name, component.namespace()?),
            external: found.and_then(|it| it.external.clone()),
        })
    };
    // Clients find a shard's members through this, and the other shards through them.
    let headless = spec
        .shard
        .as_ref()
        .map(|_| ServiceSpec { name: spec.naming.headless_service.clone(), ..Default::default() });
    headless.iter().chain(&spec.services).filter_map(endpoint).collect()
}

pub async fn run(session: &Session, name: &str) -> Result<()> {
    let cluster = session.cluster(name).await?;
    let (components, now) = (session.components(&cluster).await?, Timestamp::now());
    let summary = cluster.summary().unwrap_or_default();
    let mut sections = Vec::from_iter(session.operator_trouble().await.map(|trouble| trouble + "\n"));
    let overview = vec![
        name.to_owned(),
        session.namespace.clone(),
        format!("{:?}", summary.phase),
        cluster.policy(),
        time(cluster.meta().creation_timestamp.clone()),
    ];
    sections.push(table(&["NAME", "NAMESPACE", "STATUS", "TERMINATION-POLICY", "CREATED-TIME"], [overview]));
    let mut add = |title: &str, header: &[&str], rows: Vec<Vec<String>>| {
        sections.push(format!(
            "{title}:\n{}",
            if rows.is_empty() { "<none>\n".into() } else { table(header, rows) }
        ));
    };
    let for_each = |rows: &dyn Fn(&Component) -> Vec<Vec<String>>| {
        components
            .iter()
            .flat_map(|it| rows(it).into_iter().map(|row| [vec![it.spec.short_name.clone()], row].concat()))
            .collect()
    };
    add(
        "Endpoints",
        &["COMPONENT", "LEADS-TO", "INTERNAL", "EXTERNAL"],
        for_each(&|it| {
            endpoints(it).into_iter().map(|it| vec![it.leads_to, it.internal, cell(it.external)]).collect()
        }),
    );
    if components.iter().any(|it| it.spec.shard.is_some()) {
        add(
            "Shards",
            &["COMPONENT", "STATUS", "SLOTS", "RANGES"],
            for_each(&|it| shard(it).into_iter().collect()),
        );
    }
    let rows =
        async |component| members(component, &diagnostics(session, component).await.unwrap_or_default());
    let topology = futures::future::join_all(components.iter().map(rows)).await.concat();
    add(
        "Topology",
        &["COMPONENT", "INSTANCE", "ROLE", "READY", "SYNC", "LAG", "VERSION", "STORAGE", "NODE"],
        topology,
    );
    add("Parameters", &["COMPONENT", "NAME", "VALUE", "STATE"], for_each(&parameters));
    add(
        "Changes of primary",
        &["COMPONENT", "TIME", "EPOCH", "FROM", "TO", "REASON"],
        for_each(&primary_changes),
    );
    let blockers: String = summary.blockers.iter().map(|it| explain::blocker(it, 0, now) + "\n").collect();
    sections.push(format!("Blockers:\n{}", if blockers.is_empty() { "<none>\n" } else { &blockers }));
    output::print(sections.join("\n"))
}

/// Lag changes too often for a status, so the primary's agent is asked, through the API server.
async fn diagnostics(session: &Session, component: &Component) -> Option<Diagnostics> {
    let primary = component.status.as_ref()?.primary.as_ref()?;
    let path = format!(
        "/api/v1/namespaces/{}/pods/{primary}:{HEALTH_PORT}/proxy{DIAGNOSTICS_PATH}",
        session.namespace
    );
    let request = call(session.client.request(http::Request::get(path).body(Vec::new()).ok()?));
    tokio::time::timeout(std::time::Duration::from_secs(3), request).await.ok()?.ok()
}

fn members(component: &Component, diagnostics: &Diagnostics) -> Vec<Vec<String>> {
    let yes_no = |holds| if holds { "yes" } else { "no" }.to_owned();
    let members = component.status.iter().flat_map(|status| &status.members);
    let row = |member: &ballast_api::MemberStatus| {
        let unknown = if member.role == Some(Role::Primary) { "-" } else { "unknown" };
        vec![
            component.spec.short_name.clone(),
            member.name.to_string(),
            cell(member.role.map(|role| component.spec.naming.role_value(role))),
            yes_no(member.ready),
            yes_no(member.is_synchronous),
            diagnostics
                .lag_bytes
                .get(&member.name)
                .map_or(unknown.into(), |bytes| format!("{} kB", bytes.div_ceil(1000))),
            cell(member.running_version.as_ref()),
            cell(member.storage.as_ref()),
            cell(member.node.as_ref()),
        ]
    };
    members.map(row).collect()
}

fn shard(component: &Component) -> Option<Vec<String>> {
    let (shard, status) = (component.spec.shard.as_ref()?, component.status.clone().unwrap_or_default());
    Some(vec![
        format!("{:?}{}", status.summary.phase, if shard.leaving { ", leaving" } else { "" }),
        cell(status.slots.as_ref().map(|slots| slots.len())),
        cell(status.slots.map(|slots| ballast_api::one_line(&slots.to_string()))),
    ])
}

fn parameters(component: &Component) -> Vec<Vec<String>> {
    let is_everywhere = component.status.iter().flat_map(|status| &status.members).all(|it| it.up_to_date);
    let state = |name, value| match component.record() {
        Some(record) if record.assignment.settings.accepted.get(name) == Some(value) => {
            if is_everywhere {
                "in force"
            } else {
                "accepted"
            }
        }
        Some(record) if record.refusal.is_some() => "refused",
        _ => "on trial",
    };
    component
        .spec
        .parameters
        .iter()
        .map(|(name, value)| vec![name.clone(), ballast_api::one_line(value), state(name, value).into()])
        .collect()
}

fn primary_changes(component: &Component) -> Vec<Vec<String>> {
    let all = component.record().into_iter().flat_map(|record| &record.primary_changes).rev();
    all.map(|it| {
        vec![
            time(Some(it.at.into())),
            it.epoch.to_string(),
            it.from.to_string(),
            it.to.to_string(),
            format!("{:?}", it.cause),
        ]
    })
    .collect()
}
