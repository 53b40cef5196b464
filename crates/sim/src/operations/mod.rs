//! Schedules of OpsRequests. Here every planner is the real one, from the request down to the pods, and
//! the operator crashes after each write: it makes only the first of a plan, and keeps nothing in mind.

mod backups;
mod checks;
mod damage;
mod features;
mod kubelet;
mod passes;
mod pooler;
mod store;
mod user;
mod waiting;

use std::time::Duration;

use self::features::Feature;
use ballast_api::{Phase, operations::OpsType};
pub use passes::AnySecrets;
pub use store::Store;

use crate::{Tally, Violation, world::World};

const TIME_TO_FINISH: Duration = Duration::from_secs(600);

impl World {
    pub fn run_operations(mut self) -> Result<Tally, Violation> {
        let features = Feature::draw(&mut self.rng);
        self.create_cluster(&features);
        self.calm = true;
        // Some requests come while the cluster is still being created.
        if self.rng.u8(..4) > 0 {
            self.settle()?;
        }
        // An earlier edit could ask for a version that cannot open the backup, which only a person can mend.
        while features.contains(&Feature::Restored) && self.store().api.components.is_empty() {
            self.round()?;
        }
        self.calm = false;
        for _ in 0..self.rng.u32(2..10) {
            self.act_as_user()?;
            for _ in 0..self.rng.u32(..60) {
                self.round()?;
            }
        }
        self.calm = true;
        self.settle()?;
        self.request_start();
        self.settle()?;
        self.damage_a_replica()?;
        self.recover()?;
        Ok(self.tally)
    }

    fn create_cluster(&mut self, features: &[Feature]) {
        self.trace(format_args!("FEATURES {features:?}"));
        let store =
            Store::new(features::manifest(self.stored.spec.replicas, self.stored.spec.durability, features));
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.name = format!("{}-{index}", store.database).as_str().into();
        }
        self.kubernetes = Some(store.into());
    }

    fn store(&mut self) -> &mut Store {
        self.kubernetes
            .get_or_insert_with(|| Store::new(features::manifest(1, Default::default(), &[])).into())
    }

    /// Runs until every request has ended and the cluster is at rest.
    fn settle(&mut self) -> Result<(), Violation> {
        let give_up = self.now + TIME_TO_FINISH;
        loop {
            self.round()?;
            self.set_version_back();
            let (is_late, store) = (self.now > give_up, self.store());
            let summary = store.summary();
            // A backup of a stopped cluster waits for it to be started.
            let may_wait = |kind| kind == OpsType::Backup && summary.phase == Phase::Stopped;
            let unfinished =
                store.api.requests.iter().find(|it| !it.phase().is_final() && !may_wait(it.spec.type_));
            // A refused parameter stays in the spec if its request was deleted or timed out first.
            let only_refuses = summary.is_true("Available")
                && summary.worst() == Some(ballast_model::Severity::Fault)
                && summary.blockers.iter().all(|it| {
                    it.code == ballast_model::Code::ParametersRefused
                        || it.severity() == ballast_model::Severity::Notice
                });
            let is_at_rest = summary.observed_generation == store.cluster.meta().generation
                && (matches!(summary.phase, Phase::Running | Phase::Stopped) || only_refuses);
            match unfinished {
                None if is_at_rest => return Ok(()),
                _ if is_late => {
                    return Err(Violation::Stuck(format!(
                        "{:?}; the cluster says {summary:?}",
                        unfinished.map(|it| (&it.spec.type_, &it.status))
                    )));
                }
                _ => {}
            }
        }
    }
}
