//! One cluster, as its user sees it.

use std::{collections::BTreeSet, marker::PhantomData};

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, ComponentStatus, Phase, Summary, kubeblocks::Cluster, zalando::Postgresql};
use ballast_lab::Node;
use ballast_model::{Blocker, Code};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};

use super::{Dialect, Engine, Feature, Layout, Site, Sql, Transport, eventually};

pub struct Database<E = Sql> {
    pub site: Site,
    pub name: String,
    /// See [`Database::group`].
    pub(super) group: Option<String>,
    pub(super) transport: Transport,
    engine: PhantomData<E>,
}

impl<E: Engine> Clone for Database<E> {
    fn clone(&self) -> Self {
        Self {
            group: self.group.clone(),
            transport: self.transport,
            ..Self::new(self.site.clone(), self.name.clone())
        }
    }
}

impl<E: Engine> Database<E> {
    pub(super) fn new(site: Site, name: String) -> Self {
        Self { site, name, group: None, transport: Transport::Plain, engine: PhantomData }
    }

    /// For a cluster that has TLS on if its engine can. Its clients then refuse plaintext.
    pub fn demanding_tls(self) -> Self {
        Self { transport: if E::has(Feature::Tls) { Transport::Tls } else { Transport::Plain }, ..self }
    }

    pub async fn pods(&self) -> Result<Vec<Pod>> {
        self.site.list(&self.members_selector()).await
    }

    pub async fn pod_uids(&self) -> Result<BTreeSet<String>> {
        Ok(self.pods().await?.into_iter().filter_map(|pod| pod.metadata.uid).collect())
    }

    pub async fn claims(&self) -> Result<Vec<PersistentVolumeClaim>> {
        self.site.list(&self.members_selector()).await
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
        match E::DIALECT {
            Dialect::KubeBlocks => self.summary_of::<Cluster>().await,
            Dialect::Zalando => self.summary_of::<Postgresql>().await,
        }
    }

    async fn summary_of<D: ballast_api::Dialect>(&self) -> Result<Summary> {
        let cluster = self.site.api::<D>().get(&self.name).await?;
        let summary = cluster.summary().context("no status")?;
        ensure!(
            summary.observed_generation == cluster.meta().generation,
            "the status is about an earlier spec"
        );
        Ok(summary)
    }

    pub async fn component(&self) -> Result<ComponentStatus> {
        self.site.api::<Component>().get(&self.component_name()).await?.status.context("no status")
    }

    pub async fn phase(&self, phase: Phase) -> Result<()> {
        super::summary::phase(async || self.summary().await, phase).await
    }

    pub async fn at_rest(&self) -> Result<()> {
        eventually("Running or Stopped", async || {
            let Summary { phase, message, .. } = self.summary().await?;
            ensure!(matches!(phase, Phase::Running | Phase::Stopped), "{phase:?}: {message:?}");
            Ok(())
        })
        .await
    }

    pub async fn running(&self) -> Result<()> {
        self.running_with(|_| ()).await
    }

    /// Waits for `Running`, and for each primary itself to say that every replica streams.
    pub async fn running_with(&self, mut show: impl FnMut(&str)) -> Result<()> {
        let mut shown = BTreeSet::new();
        eventually("Running", async || {
            let summary = self.summary().await?;
            if let Some(blocker) = summary.blockers.first().filter(|it| shown.insert(it.code)) {
                show(summary.reason.as_deref().unwrap_or(&blocker.evidence));
            }
            ensure!(summary.phase == Phase::Running, "{:?}: {:?}", summary.phase, summary.message);
            for group in self.groups().await? {
                let (members, outlook) =
                    (group.pods().await?.len(), group.try_connect().await?.outlook().await?);
                let is_whole = outlook.is_primary && outlook.followers + 1 == members;
                ensure!(is_whole, "{} has {members} pods, and {outlook:?}", group.component_name());
            }
            Ok(())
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
            let table = self.site.kubectl(&["get", E::DIALECT.kind(), &self.name]).await?;
            ensure!(table.contains("REASON") && table.contains(&format!("{code}: ")), "{table}");
            Ok(blocker.clone())
        })
        .await
    }

    /// Waits for a blocker that others may outrank.
    pub async fn lists(&self, code: Code, evidence: &str) -> Result<Blocker> {
        super::summary::lists(async || self.summary().await, code, evidence).await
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

    /// Where in the spec a field of the component is. `field` is as a Cluster spells it.
    fn path_of(field: &str) -> String {
        match (E::DIALECT, E::LAYOUT) {
            (Dialect::KubeBlocks, Layout::Sharded) => format!("shardings/0/template/{field}"),
            (Dialect::KubeBlocks, _) => format!("componentSpecs/0/{field}"),
            (Dialect::Zalando, _) => match field {
                "replicas" => "numberOfInstances".into(),
                "serviceVersion" => "postgresql/version".into(),
                _ if field.starts_with("parameters") => format!("postgresql/{field}"),
                _ => field.into(),
            },
        }
    }

    /// Sets one field of the component, as a person or a GitOps tool would.
    pub async fn edit(&self, field: &str, value: impl Into<Value>) -> Result<()> {
        self.edit_spec(&Self::path_of(field), value).await
    }

    pub async fn edit_spec(&self, path: &str, value: impl Into<Value>) -> Result<()> {
        let path = format!("/spec/{path}");
        let patch = json!([{"op": "add", "path": path, "value": value.into()}]).to_string();
        self.site
            .kubectl(&["patch", E::DIALECT.kind(), &self.name, "--type=json", "-p", &patch])
            .await
            .map(drop)
    }

    pub async fn written(&self, field: &str) -> Result<String> {
        let output =
            format!("jsonpath={{.spec.{}}}", Self::path_of(field).replace("/0", "[0]").replace('/', "."));
        self.site.kubectl(&["get", E::DIALECT.kind(), &self.name, "-o", &output]).await
    }

    /// At once, and those of every component.
    pub async fn delete_every_pod(&self) -> Result<()> {
        self.site.kubectl(&["delete", "pods", "-l", &self.selector()]).await.map(drop)
    }

    pub async fn set_policy(&self, policy: &str) -> Result<()> {
        self.site.patch("cluster", &self.name, &json!({"spec": {"terminationPolicy": policy}})).await
    }

    pub async fn delete(&self) -> Result<()> {
        self.site.kubectl(&["delete", E::DIALECT.kind(), &self.name, "--ignore-not-found"]).await.map(drop)
    }

    pub async fn delete_whatever_the_policy(&self) -> Result<()> {
        let refusal = self.set_policy("Delete").await.err();
        // Looked for afterwards, since one that is being deleted can go at any moment.
        if let Some(error) = refusal
            && self.site.api::<Cluster>().get_metadata_opt(&self.name).await?.is_some()
        {
            return Err(error);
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
