//! One cluster, as its user sees it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, ComponentStatus, Phase, Summary, kubeblocks::Cluster};
use ballast_lab::Node;
use ballast_model::{Blocker, Code};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use kube::ResourceExt;
use tokio_postgres::Config;

use super::{Site, Sql, eventually};

/// A digest of the rows that [`Database::seed`] writes.
const SEEDED: &str = "SELECT count(*) || ':' || sum(id) FROM seeded";

#[derive(Clone)]
pub struct Database {
    pub site: Site,
    pub name: String,
}

impl Database {
    pub fn component_name(&self) -> String {
        format!("{}-postgresql", self.name)
    }

    pub fn member(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.component_name())
    }

    pub fn write_service(&self) -> String {
        format!("{}-postgresql", self.component_name())
    }

    pub fn secret_name(&self, account: &str) -> String {
        format!("{}-account-{account}", self.component_name())
    }

    pub fn selector(&self) -> String {
        format!("app.kubernetes.io/managed-by=kubeblocks,app.kubernetes.io/instance={}", self.name)
    }

    pub async fn pods(&self) -> Result<Vec<Pod>> {
        self.site.list(&self.selector()).await
    }

    pub async fn claims(&self) -> Result<Vec<PersistentVolumeClaim>> {
        self.site.list(&self.selector()).await
    }

    /// Every object of the cluster, as `Kind/name`, with its UID.
    pub async fn objects(&self) -> Result<BTreeSet<String>> {
        let columns = r#"jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.uid}{"\n"}{end}"#;
        let listing = self
            .site
            .kubectl(&["get", "cmp,pods,pvc,services,secrets,pdb", "-l", &self.selector(), "-o", columns])
            .await?;
        Ok(listing.lines().map(str::to_owned).collect())
    }

    /// Fails while the status is about an earlier spec.
    pub async fn summary(&self) -> Result<Summary> {
        let cluster = self.site.api::<Cluster>().get(&self.name).await?;
        let summary = cluster.status.context("no status")?.summary;
        ensure!(
            summary.observed_generation == cluster.metadata.generation,
            "the status is about an earlier spec"
        );
        Ok(summary)
    }

    pub async fn component(&self) -> Result<ComponentStatus> {
        self.site.api::<Component>().get(&self.component_name()).await?.status.context("no status")
    }

    pub async fn phase(&self, phase: Phase) -> Result<()> {
        eventually(&format!("{phase:?}"), async || {
            let summary = self.summary().await?;
            ensure!(summary.phase == phase, "{:?}: {:?}", summary.phase, summary.message);
            Ok(())
        })
        .await
    }

    pub async fn running(&self) -> Result<()> {
        self.running_with(|_| ()).await
    }

    /// Waits for `Running`, and for the primary itself to say that every replica streams.
    pub async fn running_with(&self, mut show: impl FnMut(&str)) -> Result<()> {
        let mut shown = BTreeSet::new();
        eventually("Running", async || {
            let summary = self.summary().await?;
            if let Some(blocker) = summary.blockers.first().filter(|it| shown.insert(it.code)) {
                show(summary.reason.as_deref().unwrap_or(&blocker.evidence));
            }
            ensure!(summary.phase == Phase::Running, "{:?}: {:?}", summary.phase, summary.message);
            let replicas = (self.pods().await?.len().saturating_sub(1)).to_string();
            let sql = Sql::connect(&self.config().await?).await?;
            sql.expect("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'", &replicas).await
        })
        .await
    }

    /// Waits until `kubectl get` shows `code` in its REASON column, and a condition carries it too.
    pub async fn blocked(&self, code: Code, evidence: &str) -> Result<Blocker> {
        eventually(&format!("{code} with {evidence:?}"), async || {
            let summary = self.summary().await?;
            let blocker =
                summary.blockers.iter().find(|it| it.code == code && it.to_string().contains(evidence));
            let blocker = blocker.with_context(|| format!("{:?}", summary.blockers))?;
            let in_condition =
                summary.conditions.iter().any(|it| it.status == "False" && it.reason == code.to_string());
            ensure!(in_condition || summary.phase == Phase::Running, "{:?}", summary.conditions);
            let table = self.site.kubectl(&["get", "cluster", &self.name]).await?;
            ensure!(table.contains("REASON") && table.contains(&format!("{code}: ")), "{table}");
            Ok(blocker.clone())
        })
        .await
    }

    pub async fn primary(&self) -> Result<String> {
        self.primary_other_than("").await
    }

    pub async fn primary_other_than(&self, old: &str) -> Result<String> {
        eventually("a primary", async || {
            let status = self.component().await?;
            let primary = status.primary.map(|name| name.to_string()).filter(|name| name != old);
            primary.with_context(|| format!("{:?}", status.summary.message))
        })
        .await
    }

    pub async fn node_of(&self, member: &str) -> Result<Node> {
        self.site
            .api::<Pod>()
            .get(member)
            .await?
            .spec
            .and_then(|spec| spec.node_name)
            .context("not scheduled")?
            .parse()
    }

    pub async fn primary_node(&self) -> Result<Node> {
        self.node_of(&self.primary().await?).await
    }

    pub async fn secret(&self, account: &str, key: &str) -> Result<String> {
        let secret = self.site.api::<Secret>().get(&self.secret_name(account)).await?;
        Ok(String::from_utf8(
            secret.data.and_then(|mut data| data.remove(key)).with_context(|| format!("no key {key}"))?.0,
        )?)
    }

    /// As an application would: by the URI in the Secret.
    pub async fn config(&self) -> Result<Config> {
        Ok(self.secret("postgres", "uri").await?.parse()?)
    }

    pub async fn config_for(&self, host: &str) -> Result<Config> {
        let mut config = Config::new();
        config
            .host(host)
            .user("postgres")
            .dbname("postgres")
            .password(self.secret("postgres", "password").await?);
        Ok(config)
    }

    pub async fn connect(&self) -> Result<Sql> {
        eventually("a connection to the primary", async || {
            let sql = Sql::connect(&self.config().await?).await?;
            sql.expect("SELECT pg_is_in_recovery()", "f").await.map(|()| sql)
        })
        .await
    }

    pub async fn address_of(&self, member: &str) -> Result<String> {
        self.site
            .api::<Pod>()
            .get(member)
            .await?
            .status
            .and_then(|status| status.pod_ip)
            .context("no address")
    }

    pub async fn service_address(&self, service: &str) -> Result<String> {
        self.site
            .api::<Service>()
            .get(service)
            .await?
            .spec
            .and_then(|spec| spec.cluster_ip)
            .context("no address")
    }

    pub async fn connect_member(&self, member: &str) -> Result<Sql> {
        Sql::connect(&self.config_for(&self.address_of(member).await?).await?).await
    }

    pub async fn seed(&self) -> Result<()> {
        let seed = "CREATE TABLE IF NOT EXISTS seeded AS SELECT generate_series(1, 1000) id";
        eventually("the first rows", async || self.connect().await?.run(seed).await).await
    }

    /// Waits until every member has the rows of [`Database::seed`].
    pub async fn check_seed(&self) -> Result<()> {
        self.on_every_member(async |sql| sql.expect(SEEDED, "1000:500500").await).await
    }

    pub async fn on_every_member(&self, check: impl AsyncFn(&Sql) -> Result<()>) -> Result<()> {
        let pods = self.pods().await?;
        ensure!(!pods.is_empty(), "there are no members");
        for member in pods.iter().map(ResourceExt::name_any) {
            eventually(&format!("the data on {member}"), async || {
                check(&self.connect_member(&member).await?).await
            })
            .await?;
        }
        Ok(())
    }

    pub async fn set_policy(&self, policy: &str) -> Result<()> {
        let patch = format!(r#"{{"spec": {{"terminationPolicy": "{policy}"}}}}"#);
        self.site.kubectl(&["patch", "cluster", &self.name, "--type=merge", "-p", &patch]).await.map(drop)
    }

    pub async fn delete(&self) -> Result<()> {
        self.site.kubectl(&["delete", "cluster", &self.name, "--ignore-not-found"]).await.map(drop)
    }

    pub async fn delete_whatever_the_policy(&self) -> Result<()> {
        if self.site.api::<Cluster>().get_metadata_opt(&self.name).await?.is_some() {
            self.set_policy("Delete").await?;
        }
        self.delete().await
    }

    pub async fn nothing_is_left(&self) -> Result<()> {
        eventually("everything to go", async || {
            let left = self.objects().await?;
            ensure!(left.is_empty(), "{left:?}");
            Ok(())
        })
        .await
    }
}
