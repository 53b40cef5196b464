//! The lab's hosts and their addresses.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

/// A Kubernetes node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Node {
    Node1 = 1,
    Node2 = 2,
    Node3 = 3,
}

impl Node {
    pub const ALL: [Node; 3] = [Node::Node1, Node::Node2, Node::Node3];

    /// The value of its `topology.kubernetes.io/zone` label.
    pub fn zone(self) -> String {
        format!("zone{}", self as u8)
    }

    pub fn pod_subnet(self) -> String {
        format!("10.244.{}.0/24", self as u8)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node{}", *self as u8)
    }
}

impl FromStr for Node {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Node::ALL.into_iter().find(|node| node.to_string() == name);
        found.with_context(|| format!("the lab has no node {name:?}; choose node1, node2 or node3"))
    }
}

/// Anything with an address on the lab's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Host {
    /// Runs the API server, DNS and the image registry.
    ControlPlane,
    Node(Node),
    /// Where `lab run` runs its command.
    Client,
}

impl Host {
    pub fn all() -> impl Iterator<Item = Host> {
        [Host::ControlPlane, Host::Client].into_iter().chain(Node::ALL.map(Host::Node))
    }

    pub fn address(self) -> Ipv4Addr {
        let last = match self {
            Host::ControlPlane => 1,
            Host::Node(node) => 10 + node as u8,
            Host::Client => 100,
        };
        Ipv4Addr::new(10, 200, 0, last)
    }
}

impl From<Node> for Host {
    fn from(node: Node) -> Self {
        Host::Node(node)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::ControlPlane => f.write_str("control-plane"),
            Host::Node(node) => node.fmt(f),
            Host::Client => f.write_str("client"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_parses_from_its_printed_name() {
        for node in Node::ALL {
            assert_eq!(node.to_string().parse::<Node>().unwrap(), node);
        }
    }

    #[test]
    fn an_unknown_node_lists_the_choices() {
        assert!("node4".parse::<Node>().unwrap_err().to_string().contains("node1, node2 or node3"));
    }
}
