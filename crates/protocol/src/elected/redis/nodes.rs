//! What `CLUSTER NODES` says.

use std::{collections::BTreeMap, net::IpAddr};

use ballast_model::Slots;

use super::membership::node_id;
use crate::{Contact, elected::redis::Address};

/// Where the other nodes reach one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bus {
    pub address: Address,
    pub port: u16,
    /// It differs from that of `address` where only members have TLS.
    pub client_port: u16,
}

/// The ports that a server listens on in its pod.
#[derive(Clone, Copy, Debug)]
pub struct PodPorts {
    pub clients: u16,
    pub members: u16,
    pub bus: u16,
}

impl PodPorts {
    /// Where other members reach the server in this pod.
    pub fn address(self, pod: IpAddr) -> Address {
        Address { host: pod.to_string(), port: self.members }
    }

    /// Nodes take only IP addresses, so where a member announces a name they use its pod's.
    pub fn bus(self, contact: &Contact) -> Option<Bus> {
        let endpoint = contact.endpoint.as_ref()?;
        if endpoint.host.parse::<IpAddr>().is_err() {
            return Some(Bus {
                address: self.address(contact.address?),
                port: self.bus,
                client_port: self.clients,
            });
        }
        let (&[client_port, port], for_members) = endpoint.ports.split_first_chunk()?;
        let address =
            Address { host: endpoint.host.clone(), port: *for_members.first().unwrap_or(&client_port) };
        Some(Bus { address, port, client_port })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: String,
    /// Absent once another node has answered there.
    pub bus: Option<Bus>,
    pub is_myself: bool,
    pub is_primary: bool,
    pub is_failing: bool,
    /// A ping to it is pending, or there is no link to send one over.
    pub is_silent: bool,
    /// As a replica, it stands for election when its primary is flagged as failed.
    pub may_fail_over: bool,
    pub follows: Option<String>,
    pub epoch: u64,
    pub slots: Slots,
    /// A node tells only of its own half-moved slots: each with where it goes, or comes from.
    pub sending: BTreeMap<u16, String>,
    pub receiving: BTreeMap<u16, String>,
}

#[derive(Clone, Debug)]
pub struct Nodes {
    pub me: Node,
    pub others: Vec<Node>,
}

impl Node {
    /// A node is listed with its port of the kind that the question came by, or with 0 if it has none.
    pub fn is_at(&self, bus: &Bus) -> bool {
        self.bus.as_ref().is_some_and(|own| {
            (&own.address.host, own.port) == (&bus.address.host, bus.port)
                && [0, bus.client_port, bus.address.port].contains(&own.address.port)
        })
    }

    /// Nothing for a handshake, whose id is not yet the node's own.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let ([id, place, flags, follows, ping_sent, _, epoch, link], slots) = words.split_first_chunk()?;
        let has = |flag| flags.split(',').any(|it| it == flag);
        let (address, port) = place.split(',').next()?.split_once('@')?;
        let (host, client_port) = address.rsplit_once(':')?;
        let client_port = client_port.parse().ok()?;
        let bus = Bus {
            address: Address { host: host.into(), port: client_port },
            port: port.parse().ok()?,
            client_port,
        };
        let (open, owned): (Vec<&str>, Vec<&str>) = slots.iter().partition(|word| word.starts_with('['));
        let half_moved = |arrow| {
            let pairs = open.iter().filter_map(|word| word.trim_matches(['[', ']']).split_once(arrow));
            pairs.filter_map(|(slot, id)| Some((slot.parse().ok()?, id.to_owned()))).collect()
        };
        (!has("handshake")).then_some(Self {
            id: (*id).to_owned(),
            bus: (!has("noaddr")).then_some(bus),
            is_myself: has("myself"),
            is_primary: has("master"),
            is_failing: has("fail") || has("fail?") || has("noaddr"),
            is_silent: *ping_sent != "0" || *link != "connected",
            may_fail_over: !has("nofailover"),
            follows: (*follows != "-").then(|| (*follows).to_owned()),
            epoch: epoch.parse().ok()?,
            slots: owned.join(",").parse().ok()?,
            sending: half_moved("->-"),
            receiving: half_moved("-<-"),
        })
    }
}

impl Nodes {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut me, others): (Vec<Node>, _) =
            text.lines().filter_map(Node::parse).partition(|node| node.is_myself);
        Some(Self { me: me.pop()?, others })
    }

    pub fn all(&self) -> impl Iterator<Item = &Node> {
        self.others.iter().chain([&self.me])
    }

    pub fn by_id(&self, id: &str) -> Option<&Node> {
        self.all().find(|node| node.id == id)
    }

    pub fn of(&self, contact: &Contact) -> Option<&Node> {
        self.by_id(&node_id(&contact.incarnation))
    }

    pub fn my_primary(&self) -> Option<&Node> {
        self.by_id(self.me.follows.as_ref()?)
    }
}

/// `nodes.conf`, with this node following nobody.
pub fn as_primary(file: &str) -> String {
    let line = |line: &str| match line.splitn(5, ' ').collect::<Vec<_>>()[..] {
        [id, place, flags, _, rest] if flags.starts_with("myself,slave") => {
            format!("{id} {place} myself,master - {rest}")
        }
        _ => line.to_owned(),
    };
    file.split_inclusive('\n').map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_own_line_is_made_a_primarys() {
        let file = "a :1@2 myself,slave,nofailover b 0 0 3 connected\nc :1@2 slave b 0 0 3 connected\n";
        assert_eq!(
            as_primary(file),
            "a :1@2 myself,master - 0 0 3 connected\nc :1@2 slave b 0 0 3 connected\n"
        );
    }

    #[test]
    fn slots_half_moved_ones_and_addresses_are_read() {
        let nodes = Nodes::parse(
            "a fd00::1:6379@16379,,tls-port=0 myself,master - 0 0 4 connected 0-9 12 [12->-b] [20-<-c]\n\
             b :0@0 slave,fail,noaddr a 0 0 4 disconnected\nx 10.0.0.9:6379@16379 handshake - 0 0 0 connected\n",
        )
        .unwrap();
        assert_eq!(nodes.me.bus.unwrap().address.to_string(), "[fd00::1]:6379");
        assert_eq!(
            (nodes.me.slots.to_string(), &nodes.me.sending[&12][..], &nodes.me.receiving[&20][..]),
            ("0-9,12".into(), "b", "c")
        );
        assert!(matches!(&nodes.others[..], [Node { bus: None, is_failing: true, follows: Some(_), .. }]));
        assert!(nodes.others[0].is_silent && !nodes.me.is_silent);
    }

    proptest::proptest! {
        #[test]
        fn a_node_is_read_whole_or_not_at_all(port in 0..70_000u32, first in 0..20_000usize, open in "( \\[[0-9]{0,6}(->-|-<-)?[a-f]?\\]?){0,2}") {
            let node = Node::parse(&format!("a 10.0.0.1:{port}@1 myself,master - 0 0 1 connected {first}-16383{open}"));
            let is_valid = port <= u16::MAX.into() && first < Slots::COUNT;
            assert_eq!(node.map(|it| it.slots.len()), is_valid.then(|| Slots::COUNT - first));
        }
    }
}
