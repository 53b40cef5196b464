//! One cluster of Zalando's dialect, as its user sees it.

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, Dialect, Phase, Summary, zalando::Postgresql};
use ballast_model::{Blocker, Code};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio_postgres::{Config, config::SslMode};

use super::{Site, Sql, Writer, eventually, tls::verifying, writer::Ledger};

pub struct Acid {
    pub site: Site,
    pub name: String,
}

impl Acid {
    /// `fields` are merged into a small manifest.
    pub async fn create(site: &Site, name: &str, fields: Value) -> Result<Self> {
        let mut manifest = json!({
            "apiVersion": "acid.zalan.do/v1",
            "kind": "postgresql",
            "metadata": {"name": name},
            "spec": {"teamId": "acid", "numberOfInstances": 2, "volume": {"size": "1Gi"}, "postgresql": {"version": "18"}},
        });
        json_patch::merge(&mut manifest, &fields);
        Ok(Self { site: site.clone(), name: site.apply(&manifest.to_string()).await? })
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.site.patch("pg", &self.name, &json!({"spec": spec})).await
    }

    pub async fn annotate(&self, annotations: Value) -> Result<()> {
        self.site.patch("pg", &self.name, &json!({"metadata": {"annotations": annotations}})).await
    }

    pub async fn summary(&self) -> Result<Summary> {
        let cluster = self.site.api::<Postgresql>().get(&self.name).await?;
        cluster
            .summary()
            .filter(|it| it.observed_generation == cluster.metadata.generation)
            .context("no status of this spec")
    }

    pub async fn phase(&self, phase: Phase) -> Result<()> {
        super::summary::phase(async || self.summary().await, phase).await
    }

    pub async fn running(&self) -> Result<()> {
        self.phase(Phase::Running).await
    }

    pub async fn lists(&self, code: Code, evidence: &str) -> Result<Blocker> {
        super::summary::lists(async || self.summary().await, code, evidence).await
    }

    /// `selector` narrows them further.
    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>> {
        self.site
            .list(format!("application=spilo,cluster-name={},{selector}", self.name).trim_end_matches(','))
            .await
    }

    pub async fn primary(&self) -> Result<String> {
        eventually("a primary", async || {
            let status = self.site.api::<Component>().get(&self.name).await?.status;
            Ok(status.and_then(|it| it.primary).context("none")?.to_string())
        })
        .await
    }

    pub fn secret_name(&self, user: &str) -> String {
        format!("{}.{}.credentials.postgresql.acid.zalan.do", user.replace('_', "-"), self.name)
    }

    /// `suffix` follows the cluster's name in that of the Service.
    pub async fn login(&self, suffix: &str, user: &str, database: &str) -> Result<Config> {
        let (host, password) = (
            self.site.host(&format!("{}{suffix}", self.name)),
            self.site.secret(&self.secret_name(user), "password").await?,
        );
        Ok(Config::new()
            .host(host)
            .user(user)
            .password(password)
            .dbname(database)
            .ssl_mode(SslMode::Require)
            .clone())
    }

    /// As `sslmode=verify-full` does.
    pub async fn connect_as(&self, suffix: &str, user: &str, database: &str) -> Result<Sql> {
        eventually(&format!("a connection as {user}"), async || {
            let authorities = self.site.secret(&format!("{}-tls-certs", self.name), "ca.pem").await?;
            Sql::connect_by(&self.login(suffix, user, database).await?, verifying(&authorities)?).await
        })
        .await
    }

    pub async fn connect(&self) -> Result<Sql> {
        self.connect_as("", "postgres", "postgres").await
    }

    pub async fn writer(&self) -> Result<Writer> {
        let writer = Writer::start_within::<Sql>(
            self.login("", "postgres", "postgres").await?,
            std::time::Duration::from_secs(1),
        )
        .await?;
        writer.more(20).await.map(|()| writer)
    }

    pub async fn on_every_member(&self, check: impl AsyncFn(&Sql) -> Result<()>) -> Result<()> {
        let password = self.site.secret(&self.secret_name("postgres"), "password").await?;
        eventually("every member", async || {
            let pods = self.pods("").await?;
            ensure!(!pods.is_empty(), "there are no members");
            for pod in pods {
                let address = pod.status.as_ref().and_then(|it| it.pod_ip.as_ref()).context("no address")?;
                let session =
                    Sql::connect(Config::new().host(address).user("postgres").password(&password)).await?;
                check(&session).await.with_context(|| pod.name_any())?;
            }
            Ok(())
        })
        .await
    }

    pub async fn holds(&self, ledger: &Ledger) -> Result<()> {
        self.on_every_member(async |session| ledger.is_in(session).await).await
    }

    pub async fn verify(&self, writer: Writer) -> Result<Ledger> {
        self.running().await?;
        writer.more(20).await?;
        let ledger = writer.stop().await?;
        self.holds(&ledger).await.map(|()| ledger)
    }

    /// Runs a `ballast cluster` command to its end.
    pub async fn operate(&self, verb: &str, flags: &[&str]) -> Result<()> {
        let arguments = [&["cluster", verb, &self.name, "--auto-approve", "--wait"], flags].concat();
        self.site.command("ballast", &arguments, "").await.map(drop)
    }
}
