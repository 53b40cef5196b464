//! A replica whose files will not open, which Ballast must rebuild. It may rebuild no other.

use ballast_api::Phase;
use kube::ResourceExt;

use super::TIME_TO_FINISH;
use crate::{
    Violation,
    world::{Server, World},
};

impl World {
    pub(super) fn damage_a_replica(&mut self) -> Result<(), Violation> {
        let is_running = self.store().phase() == Phase::Running;
        let replica = self.nodes.iter().position(|node| matches!(node.server, Server::Standby(_)));
        let Some(replica) = replica.filter(|_| is_running && self.rng.bool()) else { return Ok(()) };
        self.trace(format_args!("DAMAGE on m{replica}"));
        self.nodes[replica].server = Server::Stopped;
        self.nodes[replica].volume.iter_mut().for_each(|volume| volume.is_damaged = true);
        let give_up = self.now + TIME_TO_FINISH;
        while self.nodes[replica].volume.as_ref().is_some_and(|volume| volume.is_damaged) {
            self.round()?;
            if self.now > give_up {
                let summary = self.store().summary();
                return Err(Violation::Stuck(format!(
                    "m{replica} is not rebuilt; the cluster says {summary:?}"
                )));
            }
        }
        self.settle()
    }

    pub(super) fn check_damage(&mut self) -> Result<(), Violation> {
        let damaged = self.stored.record.as_ref().map(|it| it.damaged.clone()).unwrap_or_default();
        for (name, damage) in damaged.iter().filter(|(_, it)| it.is_confirmed) {
            let has_claim = self.store().api.claims.iter().any(|it| it.uid().as_ref() == Some(&damage.claim));
            let volume = self.nodes.iter().find(|it| it.name == *name).and_then(|it| it.volume.as_ref());
            if has_claim && volume.is_some_and(|it| !it.is_damaged) {
                return Err(Violation::Misapplied(format!("the sound volume of {name} is to be deleted")));
            }
        }
        Ok(())
    }
}
