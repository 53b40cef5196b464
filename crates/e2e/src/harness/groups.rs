//! Which of a cluster's groups a [`Database`] is about, and what they are called.

use anyhow::{Context, Result, ensure};
use ballast_api::Component;
use ballast_lab::Node;
use kube::ResourceExt;

use super::{Database, Dialect, Engine, Layout, eventually};

const COMPONENT_LABEL: &str = "apps.kubeblocks.io/component-name";
const SHARDING_LABEL: &str = "apps.kubeblocks.io/sharding-name";

pub struct Primary<E> {
    pub group: Database<E>,
    pub member: String,
    pub node: Node,
}

impl<E: Engine> Database<E> {
    /// The same cluster, narrowed to one Component. `name` is without the cluster's.
    pub fn group(&self, name: &str) -> Self {
        let mut narrowed = self.clone();
        narrowed.group = Some(name.to_owned());
        narrowed
    }

    fn spans_shards(&self) -> bool {
        E::LAYOUT == Layout::Sharded && self.group.is_none()
    }

    /// Each shard in the order of their names, or else itself.
    pub async fn groups(&self) -> Result<Vec<Self>> {
        if !self.spans_shards() {
            return Ok(vec![self.clone()]);
        }
        let shards = self.site.list::<Component>(&self.members_selector()).await?;
        ensure!(!shards.is_empty(), "no Component has the labels {}", self.members_selector());
        let narrowed = |shard: &Component| {
            let name = shard.name_any();
            let short = name.strip_prefix(&format!("{}-", self.name));
            Ok(self.group(short.with_context(|| format!("{name} is not named after its cluster"))?))
        };
        shards.iter().map(narrowed).collect()
    }

    pub async fn first_group(&self) -> Result<Self> {
        self.groups().await?.into_iter().next().context("no group")
    }

    /// Shards elect by a majority of their primaries, so they outlast the loss of only such a one's node.
    pub async fn primary_with_a_node_of_its_own(&self) -> Result<Primary<E>> {
        eventually("a primary that shares its node with no other", async || {
            let mut all = Vec::new();
            for group in self.groups().await? {
                let member = group.primary().await?;
                all.push(Primary { node: group.node_of(&member).await?, member, group });
            }
            let nodes: Vec<Node> = all.iter().map(|it| it.node).collect();
            let is_alone = |own: &Primary<E>| nodes.iter().filter(|it| **it == own.node).count() == 1;
            all.into_iter().find(is_alone).with_context(|| format!("they are on {nodes:?}"))
        })
        .await
    }

    pub fn component_name(&self) -> String {
        match E::DIALECT {
            Dialect::KubeBlocks => format!("{}-{}", self.name, self.group.as_deref().unwrap_or(E::COMPONENT)),
            Dialect::Zalando => self.name.clone(),
        }
    }

    pub fn member(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.component_name())
    }

    pub fn write_service(&self) -> String {
        match E::WRITE_SERVICE {
            "" => self.component_name(),
            suffix => format!("{}-{suffix}", self.component_name()),
        }
    }

    /// The name that resolves to every member's address.
    pub fn headless_host(&self) -> String {
        format!(
            "{}-headless.{}.svc.{}",
            self.component_name(),
            self.site.namespace,
            ballast_lab::Network::domain()
        )
    }

    /// The Secret in which a person changes the password.
    pub fn secret_name(&self, account: &str) -> String {
        match E::LAYOUT {
            _ if E::DIALECT == Dialect::Zalando => {
                format!("{account}.{}.credentials.postgresql.acid.zalan.do", self.name)
            }
            Layout::Sharded => format!("{}-{}-{account}", self.name, E::COMPONENT),
            _ => format!("{}-account-{account}", self.component_name()),
        }
    }

    /// Selects everything of the cluster.
    pub fn selector(&self) -> String {
        match E::DIALECT {
            Dialect::KubeBlocks => {
                format!("app.kubernetes.io/managed-by=kubeblocks,app.kubernetes.io/instance={}", self.name)
            }
            Dialect::Zalando => format!("cluster-name={}", self.name),
        }
    }

    /// Selects what belongs to the group that it was narrowed to, or else to those that have the data.
    pub fn members_selector(&self) -> String {
        let all = self.selector();
        match (&self.group, E::LAYOUT) {
            _ if E::DIALECT == Dialect::Zalando => format!("{all},application=spilo"),
            (Some(name), _) => format!("{all},{COMPONENT_LABEL}={name}"),
            (None, Layout::Watched) => format!("{all},{COMPONENT_LABEL}={}", E::COMPONENT),
            (None, Layout::Sharded) => format!("{all},{SHARDING_LABEL}={}", E::COMPONENT),
            (None, Layout::Lone | Layout::Group) => format!("{all},app.kubernetes.io/component!=pooler"),
        }
    }
}
