//! The parts of the lab that can be faulted, and the state that each is in.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use ballast_lab::control::{Request, Settings};
use ballast_lab::{Host, Node, NodeAction, Power};
use k8s_openapi::jiff::Timestamp;

use crate::disks::{self, Disk};
use crate::service::Service;
use crate::{control_plane, log, machine, network};

#[derive(Default)]
pub struct Rig {
    /// Empty during an outage.
    api: Vec<Service>,
    machines: BTreeMap<Node, Child>,
    frozen: BTreeSet<Node>,
    cut: BTreeSet<Node>,
    /// Senders and receivers.
    one_way_cuts: BTreeSet<(Host, Host)>,
    /// When a node last came back from a fault. What Kubernetes heard from it before then proves nothing.
    restored: BTreeMap<Node, Timestamp>,
}

/// The rig, for asynchronous callers. One operation runs at a time.
#[derive(Clone)]
pub struct SharedRig(Arc<Mutex<Rig>>);

impl SharedRig {
    pub fn new(rig: Rig) -> Self {
        Self(Arc::new(Mutex::new(rig)))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Rig) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let rig = self.0.clone();
        tokio::task::spawn_blocking(move || work(&mut rig.lock().unwrap_or_else(PoisonError::into_inner)))
            .await?
    }
}

impl Rig {
    pub fn apply(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Node(node, action) => self.act(node, action),
            Request::CutOneWay { from, to } => self.cut_one_way(from, to),
            Request::ApiServer(power) => self.set_api_server(power),
            Request::Heal => self.heal(),
        }
    }

    pub fn restored(&self) -> BTreeMap<Node, Timestamp> {
        self.restored.clone()
    }

    pub fn add_disk(&self, disk: &Disk, bytes: u64) -> Result<()> {
        disk.create(bytes)?;
        if self.has_power(disk.node.into()) { disk.mount() } else { Ok(()) }
    }

    fn heal(&mut self) -> Result<()> {
        self.set_api_server(Power::On)?;
        for node in Node::ALL {
            if self.machines.get_mut(&node).is_some_and(|machine| !matches!(machine.try_wait(), Ok(None))) {
                log(format_args!("{node} died by itself"));
                self.power_off(node)?;
            }
            for action in [NodeAction::Heal, NodeAction::Thaw, NodeAction::On] {
                self.act(node, action)?;
            }
        }
        self.end_one_way_cuts(Host::Client).map(drop)
    }

    fn act(&mut self, node: Node, action: NodeAction) -> Result<()> {
        let on = self.has_power(node.into());
        match action {
            NodeAction::Off if on => self.power_off(node),
            NodeAction::On if !on => self.power_on(node),
            NodeAction::Cut => {
                self.cut.insert(node);
                self.plug(node)
            }
            NodeAction::BreakCni => machine::break_cni(node),
            NodeAction::Heal => {
                machine::mend_cni(node)?;
                if self.cut.remove(&node) | self.end_one_way_cuts(node.into())? {
                    self.restored.insert(node, Timestamp::now());
                }
                self.plug(node)
            }
            NodeAction::Freeze if on => {
                self.frozen.insert(node);
                machine::cgroup(node)?.freeze()
            }
            NodeAction::Thaw if self.frozen.remove(&node) => {
                self.restored.insert(node, Timestamp::now());
                machine::cgroup(node)?.thaw()
            }
            NodeAction::Off | NodeAction::On | NodeAction::Freeze | NodeAction::Thaw => Ok(()),
        }
    }

    fn power_on(&mut self, node: Node) -> Result<()> {
        disks::of(node)?.iter().try_for_each(Disk::mount)?;
        network::add(node.into())?;
        for (from, to) in self.one_way_cuts.iter().filter(|(from, _)| *from == node.into()) {
            network::set_delivery(*from, *to, false)?;
        }
        self.restored.insert(node, Timestamp::now());
        self.machines.insert(node, machine::launch(node)?);
        self.plug(node)
    }

    fn power_off(&mut self, node: Node) -> Result<()> {
        // The network goes first, or the kernel would reset every connection and this would be a mere crash.
        network::set_plugged(node.into(), false)?;
        // Frozen, no process sees its disk fail and gets to react.
        let cgroup = machine::cgroup(node)?;
        self.frozen.insert(node);
        cgroup.freeze()?;
        disks::of(node)?.iter().try_for_each(Disk::lose_power)?;
        cgroup.destroy()?;
        self.frozen.remove(&node);
        if let Some(mut machine) = self.machines.remove(&node) {
            machine.wait()?;
        }
        network::remove(node.into())
    }

    fn plug(&self, node: Node) -> Result<()> {
        if self.has_power(node.into()) {
            network::set_plugged(node.into(), !self.cut.contains(&node))
        } else {
            Ok(())
        }
    }

    fn cut_one_way(&mut self, from: Host, to: Host) -> Result<()> {
        ensure!(from != to, "cannot cut {from} off from itself");
        self.one_way_cuts.insert((from, to));
        if self.has_power(from) { network::set_delivery(from, to, false) } else { Ok(()) }
    }

    /// Returns whether the host had any.
    fn end_one_way_cuts(&mut self, host: Host) -> Result<bool> {
        let ended: Vec<_> =
            self.one_way_cuts.extract_if(.., |(from, to)| *from == host || *to == host).collect();
        for (from, to) in ended.iter().filter(|(from, _)| self.has_power(*from)) {
            network::set_delivery(*from, *to, true)?;
        }
        Ok(!ended.is_empty())
    }

    fn set_api_server(&mut self, power: Power) -> Result<()> {
        match power {
            Power::Off => self.api.clear(),
            Power::On if self.api.is_empty() => {
                self.api = control_plane::start_api(Settings::load()?.timings)?;
                self.restored.extend(Node::ALL.map(|node| (node, Timestamp::now())));
            }
            Power::On => {}
        }
        Ok(())
    }

    fn has_power(&self, host: Host) -> bool {
        match host {
            Host::Node(node) => self.machines.contains_key(&node),
            Host::ControlPlane | Host::Client => true,
        }
    }
}
