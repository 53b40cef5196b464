//! What differs between the kinds of group. Everything else in the world is the same for all of them.

use ballast_protocol::{
    GroupKind, Record, View,
    leaderless::Availability,
    member::{Health, Outcome, Step},
};

use crate::{
    Violation,
    elected::Mode,
    world::{Server, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Appointed,
    Elected(Mode),
    Ensemble,
    AddOn,
}

impl World {
    pub fn is_appointed(&self) -> bool {
        self.engine == Engine::Appointed
    }

    pub fn kind(&self) -> GroupKind {
        match self.engine {
            Engine::Appointed => GroupKind::Appointed { pooler_pauses: Vec::new(), upgrade: None },
            Engine::Elected(Mode::Watched | Mode::Shard) => GroupKind::Elected,
            Engine::Elected(Mode::Leaderless) => GroupKind::Leaderless(Availability::Majority),
            Engine::Ensemble => GroupKind::Ensemble(self.ensemble.rules()),
            Engine::AddOn => self.addon.kind(),
        }
    }

    /// Does what a step destroys before it builds anything. Returns false if it cannot begin.
    pub fn begin_step(&mut self, index: usize, step: &Step) -> Result<bool, Violation> {
        let node = &mut self.nodes[index];
        if let (Server::Stopped, Some(agent)) = (&node.server, &node.agent) {
            node.booted = agent.member.configuration().parameters;
        }
        match self.engine {
            Engine::Appointed | Engine::Elected(_) => self.erase_for(index, step),
            Engine::Ensemble | Engine::AddOn => Ok(true),
        }
    }

    /// `None` is a failure.
    pub fn complete_step(&mut self, index: usize, step: &Step) -> Option<Outcome> {
        match self.engine {
            Engine::Appointed => self.complete_appointed_step(index, step),
            Engine::Elected(mode) => self.complete_elected_step(index, step, mode),
            Engine::Ensemble => self.complete_ensemble_step(index, step),
            Engine::AddOn => self.complete_addon_step(index, step),
        }
    }

    pub fn health(&mut self, index: usize) -> Health {
        let health = match self.engine {
            Engine::Appointed => self.appointed_health(index),
            Engine::Elected(mode) => self.elected_health(index, mode),
            Engine::Ensemble => self.ensemble_health(index),
            Engine::AddOn => self.addon_health(index),
        };
        health.unwrap_or(Health::Exited("killed".into()))
    }

    pub fn run_server(&mut self, index: usize) -> Result<(), Violation> {
        match self.engine {
            Engine::Appointed => self.run_appointed_server(index),
            Engine::Elected(_) => self.run_peer(index)?,
            Engine::Ensemble => self.run_voter(index)?,
            Engine::AddOn => {}
        }
        Ok(())
    }

    /// The turn of what is outside the members: a standby's source, or those who elect.
    pub fn run_outside(&mut self) {
        match self.engine {
            Engine::Appointed => self.run_source(),
            Engine::Elected(_) => self.run_voters(),
            Engine::Ensemble => {}
            Engine::AddOn => self.run_addon_election(),
        }
    }

    pub fn kill_server(&mut self, index: usize) {
        if let Engine::Elected(_) = self.engine {
            self.lose_last_writes(index);
        }
        self.nodes[index].server = Server::Stopped;
    }

    /// What must hold after every turn.
    pub fn check(&mut self) -> Result<(), Violation> {
        self.check_settings()?;
        match self.engine {
            Engine::Appointed => self.check_writers(),
            Engine::Elected(_) | Engine::AddOn => self.check_explained(),
            Engine::Ensemble => self.check_quorums().and_then(|()| self.check_explained()),
        }
    }

    /// Called with what an operator has decided, once that is stored.
    pub fn check_decision(&mut self, before: Option<&Record>, view: &View) -> Result<(), Violation> {
        match self.engine {
            Engine::Appointed => self.check_promotion(before, view),
            Engine::Elected(Mode::Leaderless) => self.check_restarts(before, view),
            Engine::Elected(_) => self.check_election(before, view),
            Engine::Ensemble => Ok(()),
            Engine::AddOn => self.check_dismissals(before),
        }
    }

    pub fn why_not_whole(&self) -> Option<&'static str> {
        let Some(record) = &self.stored.record else { return Some("there is no record") };
        let of_engine = match self.engine {
            Engine::Appointed => self.why_appointed_not_whole(record),
            Engine::Elected(mode) => self.why_elected_not_whole(record, mode),
            Engine::Ensemble => self.why_ensemble_not_whole(),
            Engine::AddOn => self.why_addon_not_whole(record),
        };
        of_engine.or(match () {
            () if record.assignment.members.len() != self.stored.spec.replicas => {
                Some("a member is left over")
            }
            () if !self.has_settled_settings() => Some("the settings are changing"),
            () => None,
        })
    }
}
