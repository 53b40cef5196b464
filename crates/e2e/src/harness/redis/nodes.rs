//! What the nodes of a Redis Cluster say of each other.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};
use ballast_model::Slots;
use kube::ResourceExt;

use super::{Address, Cluster, Redis, Server};
use crate::harness::{Database, eventually};

/// One line of CLUSTER NODES.
#[derive(Clone, Debug)]
pub struct ClusterNode {
    pub id: String,
    pub address: Address,
    pub is_myself: bool,
    pub is_failed: bool,
    /// The id of its primary.
    pub follows: Option<String>,
    pub slots: Slots,
    /// Slots are on their way in or out. A node says this only of itself.
    pub is_moving: bool,
}

impl ClusterNode {
    /// The id of its shard's primary.
    pub fn shard(&self) -> &str {
        self.follows.as_deref().unwrap_or(&self.id)
    }
}

impl FromStr for ClusterNode {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        let [id, addresses, flags, follows, _, _, _, _, slots @ ..] = words.as_slice() else {
            bail!("{line:?} describes no node");
        };
        let address = addresses.split('@').next().and_then(|it| it.rsplit_once(':'));
        let (host, port) = address.with_context(|| format!("{line:?} has no address"))?;
        let (moving, owned): (Vec<&str>, Vec<&str>) = slots.iter().partition(|it| it.starts_with('['));
        Ok(Self {
            id: (*id).into(),
            address: Address::new(host, port.parse()?),
            is_myself: flags.contains("myself"),
            is_failed: flags.split(',').any(|it| it == "fail"),
            follows: (*follows != "-").then(|| (*follows).into()),
            slots: owned.join(",").parse()?,
            is_moving: !moving.is_empty(),
        })
    }
}

impl Server {
    pub async fn nodes(&self) -> Result<Vec<ClusterNode>> {
        self.ask::<String>(&["CLUSTER", "NODES"]).await?.lines().map(str::parse).collect()
    }

    pub async fn myself(&self) -> Result<ClusterNode> {
        let text: String = self.ask(&["CLUSTER", "NODES"]).await?;
        text.lines().find(|line| line.contains("myself")).context("it does not list itself")?.parse()
    }
}

impl Database<Redis<Cluster>> {
    /// Each member's own line, by its name.
    pub async fn nodes(&self) -> Result<BTreeMap<String, ClusterNode>> {
        let mut nodes = BTreeMap::new();
        for member in self.pods().await?.iter().map(ResourceExt::name_any) {
            nodes.insert(member.clone(), self.connect_member(&member).await?.myself().await?);
        }
        Ok(nodes)
    }

    pub async fn reshard(&self, shards: usize) -> Result<()> {
        self.edit_spec("shardings/0/shards", shards).await
    }

    /// Waits until the servers are one cluster of even shards, and the status says the same.
    pub async fn is_formed(&self, shards: usize) -> Result<()> {
        self.running().await?;
        eventually(&format!("a cluster of {shards} even shards"), async || self.check_formed(shards).await)
            .await
    }

    async fn check_formed(&self, shards: usize) -> Result<()> {
        let (groups, nodes) = (self.groups().await?, self.nodes().await?);
        ensure!(groups.len() == shards, "there are {} shards", groups.len());
        for group in &groups {
            let (name, status) = (group.component_name(), group.component().await?);
            let primary = status.primary.with_context(|| format!("{name} has no primary"))?.to_string();
            let leader = nodes.get(&primary).with_context(|| format!("{primary} has no pod"))?;
            let stated = status.slots;
            ensure!(stated.as_ref() == Some(&leader.slots), "{name} states {stated:?}, but has {leader:?}");
            let is_even = leader.slots.len().abs_diff(Slots::COUNT / shards) <= 1;
            ensure!(is_even && !leader.is_moving, "{name} has {} slots: {leader:?}", leader.slots.len());
            for member in group.pods().await?.iter().map(ResourceExt::name_any) {
                let node = nodes.get(&member);
                ensure!(
                    node.is_some_and(|it| it.shard() == leader.id),
                    "{member} does not follow {primary}: {node:?}"
                );
            }
        }
        let outline = |node: &ClusterNode| (node.id.clone(), (node.follows.clone(), node.slots.clone()));
        let truth: BTreeMap<_, _> = nodes.values().map(outline).collect();
        for member in nodes.keys() {
            let session = self.connect_member(member).await?;
            let facts = session.facts(&["CLUSTER", "INFO"]).await?;
            let serves = facts.get("cluster_state")? == "ok" && facts.get("cluster_slots_ok")? == "16384";
            ensure!(serves, "{member} says {facts:?}");
            let seen: BTreeMap<_, _> = session.nodes().await?.iter().map(outline).collect();
            ensure!(seen == truth, "{member} sees {seen:?}, but there are {truth:?}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_that_is_coming_in_is_not_owned_yet() {
        let node: ClusterNode =
            "ab 10.0.0.1:6379@16379,name myself,master - 0 0 1 connected 0-5 9 [7-<-cd]".parse().unwrap();
        assert_eq!(
            (node.address.to_string(), node.slots.to_string()),
            ("10.0.0.1:6379".into(), "0-5,9".into())
        );
        assert!(node.is_myself && node.is_moving && node.shard() == "ab");
    }
}
