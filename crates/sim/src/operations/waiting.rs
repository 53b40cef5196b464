//! A first bootstrap that has to wait for days: for a StorageClass, or for a node that lost its power on the way.

use std::time::Duration;

use ballast_api::Phase;
use ballast_model::Code;

use super::Feature;
use crate::{Tally, Violation, world::World};

/// Only the first seconds after each leap are played out.
const LEAP: Duration = Duration::from_hours(8);
const ROUNDS_PER_LEAP: usize = 12;

impl World {
    pub fn run_waiting(mut self) -> Result<Tally, Violation> {
        self.create_cluster(&[Feature::Users]);
        self.calm = true;
        let leaps = self.rng.u32(6..22);
        let cause = if self.rng.u8(..4) == 0 { self.withhold_class()? } else { self.cut_power()? };
        for _ in 0..leaps {
            self.now += LEAP;
            for round in 0..ROUNDS_PER_LEAP * 4 {
                if round >= ROUNDS_PER_LEAP && self.names(cause) {
                    break;
                }
                self.round()?;
            }
            if !self.names(cause) {
                return Err(Violation::Stuck(format!("{cause} goes unsaid: {:?}", self.store().summary())));
            }
        }
        self.tally.days_waited += (LEAP * leaps).as_secs() / 86_400;
        self.store().has_class = true;
        self.restore_power();
        self.settle()?;
        self.recover()?;
        let is_provisioned = |agent: &crate::agent::Agent| agent.report.provisioning.is_some();
        if !self.nodes.iter().filter_map(|node| node.agent.as_ref()).any(is_provisioned) {
            return Err(Violation::Misapplied("it runs, and has no users".into()));
        }
        Ok(self.tally)
    }

    fn withhold_class(&mut self) -> Result<Code, Violation> {
        self.store().has_class = false;
        (0..100).try_for_each(|_| self.round()).map(|()| Code::StorageClassMissing)
    }

    /// At any moment between a pod getting its node and the cluster's first Running.
    fn cut_power(&mut self) -> Result<Code, Violation> {
        let victim = self.rng.usize(..self.stored.spec.replicas);
        while self.nodes[victim].agent.is_none() {
            self.round()?;
        }
        for _ in 0..self.rng.u32(..30) {
            if self.store().phase() != Phase::Running {
                self.round()?;
            }
        }
        self.trace(format_args!("FAULT m{victim} loses its power"));
        self.tally.faults += 1;
        self.power_off(victim, Duration::MAX);
        Ok(Code::NodeUnreachable)
    }

    fn restore_power(&mut self) {
        let ends = self.nodes.iter_mut().map(|node| &mut node.down_until);
        ends.chain(self.network.cut_until.iter_mut().flatten()).for_each(|end| *end = self.now.min(*end));
    }

    fn names(&mut self, cause: Code) -> bool {
        let summary = self.store().summary();
        summary.phase != Phase::Running && summary.blockers.iter().any(|blocker| blocker.code == cause)
    }
}
