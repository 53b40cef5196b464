//! One cluster, or one namespace, gains nothing in another.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, kubeblocks::Cluster};
use ballast_lab::NAMESPACE;
use ballast_link::{Identity, Peer, Wire};
use ballast_model::pod;
use ballast_protocol::messages::{self, Heartbeat, Hello, ToAgent};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::TlsConnector;

use crate::harness::{Manifest, Site, eventually};

const PATIENCE: Duration = Duration::from_secs(60);

pub async fn a_certificate_opens_only_its_own_cluster(site: Site) -> Result<()> {
    let (db, other) = (
        site.create(&Manifest::postgresql(1)).await?,
        site.create(&Manifest::postgresql(1).named("other")).await?,
    );
    tokio::try_join!(db.running(), other.running())?;
    db.seed().await?;
    let (own, foreign, component) = (db.identity().await?, other.identity().await?, db.component_name());
    let agent: IpAddr = db.address_of(&db.member(0)).await?.parse()?;
    let peer = Peer::Agent { namespace: &site.namespace, component: &component };
    let heartbeat_of = async |agent: IpAddr, identity: &Identity| {
        identity
            .dial::<(), Heartbeat>((agent, pod::AGENT_PORT).into(), peer)
            .await?
            .receive_within(PATIENCE)
            .await
    };
    heartbeat_of(agent, &own).await?;
    ensure!(heartbeat_of(agent, &foreign).await.is_err(), "the agent talks to another cluster");

    let without = TlsConnector::from(std::sync::Arc::new(ballast_pki::client_for_any_name(None)?));
    let answer = async {
        without
            .connect(agent.into(), TcpStream::connect((agent, pod::AGENT_PORT)).await?)
            .await?
            .read_u8()
            .await
    };
    ensure!(answer.await.is_err(), "the agent talks to a caller with no certificate");

    let operator = site
        .kubectl(&[
            "-n",
            NAMESPACE,
            "get",
            "pods",
            "-l",
            "app.kubernetes.io/component=operator",
            "-o",
            "jsonpath={.items[0].status.podIP}",
        ])
        .await?;
    let greet = async |identity: &Identity, version| {
        let mut wire: Wire<Hello, ToAgent> =
            identity.dial((operator.parse::<IpAddr>()?, pod::AGENT_PORT).into(), Peer::Operator).await?;
        let (namespace, member) = (site.namespace.clone(), db.member(0).as_str().into());
        let hello = Hello {
            protocol: version,
            agent_version: String::new(),
            namespace,
            component: component.clone(),
            member,
            pod_uid: "none".into(),
            address: agent,
            capabilities: Default::default(),
        };
        wire.send(&hello).await?;
        anyhow::Ok(wire.receive_within(PATIENCE).await.ok())
    };
    // It is no pod of the cluster, and so is sent no orders, which hold passwords.
    ensure!(
        greet(&own, messages::VERSION).await? == Some(ToAgent::Ping),
        "its own certificate was not simply pinged"
    );
    ensure!(
        greet(&foreign, messages::VERSION).await?.is_none(),
        "the operator hears one cluster about another"
    );
    ensure!(
        greet(&own, messages::VERSION + 1).await?.is_none(),
        "the operator hears a protocol that it does not know"
    );
    db.check_seed().await?;

    db.delete().await?;
    site.create(&Manifest::postgresql(1)).await?.running().await?;
    let agent: IpAddr = db.address_of(&db.member(0)).await?.parse()?;
    let later = db.identity().await?;
    heartbeat_of(agent, &later).await?;
    ensure!(heartbeat_of(agent, &own).await.is_err(), "the agent talks to an earlier cluster of its name");
    ensure!(greet(&later, messages::VERSION).await? == Some(ToAgent::Ping), "it was not pinged");
    ensure!(
        greet(&own, messages::VERSION).await?.is_none(),
        "the operator hears a deleted cluster about a later one of its name"
    );
    Ok(())
}

pub async fn only_the_named_namespaces_are_served(site: Site) -> Result<()> {
    let (second, outside) = (Site::fresh().await?, Site::fresh().await?);
    site.reinstall(&[&format!("namespaces={{{},{}}}", site.namespace, second.namespace)]).await?;
    let ignored = outside.create(&Manifest::postgresql(1)).await?;
    site.store().await?;
    let (db, other) = (
        site.create(&Manifest::postgresql(1).backed_up(&site, serde_json::json!({}))).await?,
        second.create(&Manifest::postgresql(1)).await?,
    );
    for served in [&db, &other] {
        served.running().await?;
        served.seed().await?;
        served.check_seed().await?;
    }
    db.back_up("first").await?;
    let account = format!("--as=system:serviceaccount:{NAMESPACE}:ballast-operator");
    site.kubectl(&["get", "secrets", &account]).await?;
    outside
        .kubectl(&["get", "secrets", &account])
        .await
        .err()
        .context("it may read another namespace's Secrets")?;
    ensure!(
        outside.api::<Cluster>().get("pg").await?.status.is_none()
            && outside.list::<Component>("").await?.is_empty(),
        "it serves another namespace"
    );
    site.reinstall(&[]).await?;
    eventually("it to be served now", async || ignored.summary().await).await?;
    second.clear().await.and(outside.clear().await)
}
