//! Messages that are lost, late, repeated and cut off.

use std::{net::IpAddr, rc::Rc, time::Duration};

use ballast_model::{Epoch, Incarnation};
use ballast_protocol::{
    Assignment, Report,
    messages::{Heartbeat, HeartbeatAck, LeaseRequest},
};
use fastrand::Rng;

use crate::world::{NODES, OPERATORS, World};

pub const HOSTS: usize = NODES + OPERATORS;

/// Where a self-electing group's voters are, or a standby cluster's source.
pub const OUTSIDE: usize = HOSTS;

pub fn operator_host(operator: usize) -> usize {
    NODES + operator
}

pub fn address(node: usize) -> IpAddr {
    [127, 0, 0, node as u8].into()
}

pub fn node_at(address: IpAddr) -> usize {
    (0..NODES).find(|&node| self::address(node) == address).unwrap_or_default()
}

#[derive(Clone)]
pub enum Message {
    Report(Rc<Report>),
    LeaseAsked(LeaseRequest),
    Orders(Rc<Assignment>),
    LeaseGranted(LeaseRequest),
    Heartbeat(Heartbeat),
    HeartbeatAck(HeartbeatAck),
    /// From a follower's server to the primary's.
    Flushed {
        follower: Incarnation,
        epoch: Epoch,
        offset: u64,
        primary_run: u64,
    },
}

#[derive(Clone)]
struct Packet {
    from: usize,
    to: usize,
    due: Duration,
    message: Message,
}

pub struct Network {
    in_flight: Vec<Packet>,
    /// One message in this many has a mishap.
    odds: u32,
    /// By sender, then receiver.
    pub cut_until: [[Duration; OUTSIDE + 1]; OUTSIDE + 1],
}

impl Network {
    pub fn new(rng: &mut Rng) -> Self {
        Self { in_flight: Vec::new(), odds: [4, 12, 50][rng.usize(..3)], cut_until: Default::default() }
    }
}

impl World {
    pub fn reaches(&self, from: usize, to: usize) -> bool {
        self.now >= self.network.cut_until[from][to]
    }

    pub fn connects(&self, a: usize, b: usize) -> bool {
        self.reaches(a, b) && self.reaches(b, a)
    }

    pub fn send(&mut self, from: usize, to: usize, message: Message) {
        if !self.reaches(from, to) {
            return;
        }
        let packet = Packet { from, to, due: self.now, message };
        if !self.mishap(self.network.odds) {
            return self.network.in_flight.push(packet);
        }
        // Reports go down one stream, and only an appointed group's can be told from later ones.
        if !self.is_appointed() && matches!(packet.message, Message::Report(_)) {
            return;
        }
        let late = Packet { due: self.now + Duration::from_millis(self.rng.u64(..8000)), ..packet.clone() };
        match self.rng.u8(..3) {
            0 => {}
            1 => self.network.in_flight.push(late),
            _ => self.network.in_flight.extend([packet, late]),
        }
    }

    pub fn deliver(&mut self) {
        let now = self.now;
        let due: Vec<Packet> = self.network.in_flight.extract_if(.., |packet| packet.due <= now).collect();
        for Packet { from, to, message, .. } in due {
            match message {
                Message::Report(report) => self.operator_hears(to - NODES, from, report),
                Message::LeaseAsked(lease_request) => {
                    self.operator_considers(to - NODES, from, lease_request)
                }
                Message::Flushed { follower, epoch, offset, primary_run } => {
                    self.primary_hears(to, follower, epoch, offset, primary_run)
                }
                for_agent => self.agent_hears(to, from, for_agent),
            }
        }
    }
}
