//! One member: its volume, the real state machine, and a model of the driver.

use std::time::Duration;

use ballast_model::{EngineId, Format, Incarnation, MemberId, MemberName, Role};
use ballast_protocol::{
    Assignment, ConfigStatus,
    elected::{Launch, Peer, PeerDetails, SelfElectingStep},
    ensemble::{
        Change, Ensemble, EnsembleStatus, JoinRecord, JoinToken, ListedMember, MemberEntry, MemberList, Start,
    },
    member::{Data, Health, Member, Outcome, Reception, Step},
};

use super::engine::{Engine, Kind};

/// No fixed list has it.
const OBSERVER: &str = "observer";

/// The id under which a server starts.
fn id_for(engine: &mut Engine, entry: &MemberEntry) -> Option<EngineId> {
    match engine.kind {
        Kind::Listing if entry.votes && entry.id.is_none() => Some(engine.fresh_id()),
        Kind::Listing => entry.id.clone(),
        Kind::Numbered => entry.number(),
        Kind::Fixed => Some(if entry.votes { entry.name.as_str() } else { OBSERVER }.into()),
    }
}

fn member_list(engine: &Engine, ensemble: &Ensemble) -> Option<Vec<ListedMember>> {
    engine.member_list().map(|listed| match engine.kind {
        Kind::Listing => listed,
        Kind::Numbered => ensemble.with_learners(listed),
        Kind::Fixed => ensemble.as_ordered(),
    })
}

pub struct Pod {
    pub id: MemberId,
    pub agent: Option<Member>,
    assignment: Option<Assignment>,
    memo: Option<JoinRecord>,
    join_token: Option<JoinToken>,
}

impl Pod {
    pub fn on_new_volume(name: MemberName, incarnation: Incarnation) -> Self {
        Self {
            id: MemberId { name, incarnation },
            agent: None,
            assignment: None,
            memo: None,
            join_token: None,
        }
    }

    fn data(&self) -> Data {
        if self.memo.is_some() { Data::Usable } else { Data::None }
    }

    pub fn start(&mut self, now: Duration) {
        if self.agent.is_none() {
            self.agent = Some(Member::new(self.id.clone(), self.assignment.clone(), self.data(), now));
        }
    }

    pub fn kill(&mut self, engine: &mut Engine) {
        self.agent = None;
        engine.running.remove(&self.id.name);
    }

    pub fn obey(&mut self, assignment: Assignment, now: Duration) {
        let Some(agent) = &mut self.agent else { return };
        agent.credentials_changed();
        match agent.consider(&assignment) {
            Reception::Refuse => return,
            Reception::Persist => {}
            Reception::DiscardDataAndPersist => {
                self.memo = None;
                agent.data_discarded();
            }
        }
        self.assignment = Some(assignment.clone());
        agent.assign(assignment, now);
    }

    /// One step, or one look.
    pub fn turn(&mut self, engine: &mut Engine, is_forgetful: bool, now: Duration) {
        let Some(mut agent) = self.agent.take() else { return };
        match agent.begin(now) {
            Some(step) => {
                let outcome = self.perform(&step, engine, is_forgetful);
                agent.finish(outcome.unwrap_or(Outcome::Done), self.data(), now);
            }
            None if agent.wants_probes() => {
                agent.probed(self.look(engine).unwrap_or(Health::Exited("killed".into())).into(), now)
            }
            None => {}
        }
        self.agent = Some(agent);
    }

    fn note(&mut self, join_token: Option<JoinToken>, has_run: bool) {
        self.memo = Some(JoinRecord { format: Format, join_token, has_run });
    }

    fn perform(&mut self, step: &Step, engine: &mut Engine, is_forgetful: bool) -> Option<Outcome> {
        match step {
            Step::Initialize => self.note(None, false),
            Step::SelfElecting(SelfElectingStep::Launch) => {
                return self.launch(engine, is_forgetful).or(Some(Outcome::Launched(Launch::Started)));
            }
            Step::Stop(_) => _ = engine.running.remove(&self.id.name),
            Step::Configure(_) => return Some(Outcome::Configured(ConfigStatus::InForce)),
            Step::SelfElecting(SelfElectingStep::Reconcile) if self.is_due_to_vote(engine) => {
                return self.launch(engine, is_forgetful);
            }
            Step::SelfElecting(SelfElectingStep::Reconcile)
                if engine.leader.as_ref() == Some(&self.id.name) =>
            {
                self.lead(engine)?
            }
            _ => {}
        }
        None
    }

    fn launch(&mut self, engine: &mut Engine, is_forgetful: bool) -> Option<Outcome> {
        let (name, ensemble) = (self.id.name.clone(), self.assignment.as_ref()?.ensemble()?.clone());
        let (entry, holder) = ensemble.entry_of(&self.id.incarnation)?;
        let start = Start::decide(self.memo, entry, holder, engine.nodes.contains_key(&name));
        let Some(start) = start.or(is_forgetful.then_some(Start::Join)) else {
            return Some(Outcome::Launched(Launch::DataLost));
        };
        let (id, begun) = (id_for(engine, entry)?, ensemble.begun);
        if matches!(start, Start::Found | Start::Join) {
            self.note(Some(holder.join_token), false);
        }
        if engine.kind == Kind::Fixed {
            engine.fix(begun, &ensemble.fixed);
        }
        match (start, engine.kind) {
            (Start::Resume, Kind::Fixed) => engine.nodes.get_mut(&name)?.id = id,
            (Start::Resume, _) => {}
            (Start::Join, _) => engine.join(begun, &name, id, 0),
            (Start::Found | Start::Recover, Kind::Fixed) => engine.join(begun, &name, id, 1),
            (Start::Found | Start::Recover, _) => engine.begin(begun, &name, id),
        }
        self.join_token = Some(holder.join_token);
        engine.leader.take_if(|leader| *leader == name);
        engine.running.insert(name);
        None
    }

    fn entry(&self) -> Option<&MemberEntry> {
        Some(self.assignment.as_ref()?.ensemble()?.entry_of(&self.id.incarnation)?.0)
    }

    fn is_due_to_vote(&self, engine: &Engine) -> bool {
        let observes = engine.nodes.get(&self.id.name).is_some_and(|it| it.id.as_str() == OBSERVER);
        observes && self.entry().is_some_and(|it| it.votes)
    }

    fn lead(&self, engine: &mut Engine) -> Option<()> {
        let assignment = self.assignment.as_ref()?;
        let ensemble = assignment.ensemble()?;
        let member_list = member_list(engine, ensemble)?;
        let candidate =
            assignment.elected().filter(|it| it.primary == self.id).and_then(|it| it.switchover_target());
        if let Some(candidate) = candidate.filter(|_| engine.kind == Kind::Listing) {
            engine.catch_up(&candidate.name);
            return engine.stand(&candidate.name).ok();
        }
        let change = ensemble.change.clone().filter(|_| ensemble.agrees_with(&member_list))?;
        let name = match &change {
            Change::AddLearner(name) => name,
            Change::Promote(id) | Change::Remove(id) | Change::Defragment(id) => {
                &member_list.iter().find(|it| it.id == *id)?.name
            }
        };
        let can = match engine.kind {
            Kind::Listing => *name != self.id.name || !matches!(change, Change::Remove(_)),
            Kind::Numbered => !matches!(change, Change::AddLearner(_)),
            Kind::Fixed => false,
        };
        can.then(|| engine.propose(change.clone(), name.clone()))
    }

    fn look(&mut self, engine: &Engine) -> Option<Health> {
        let name = self.id.name.clone();
        let (node, join_token) =
            (engine.nodes.get(&name).filter(|_| engine.running.contains(&name))?, self.join_token?);
        self.note(Some(join_token), true);
        let (entry, assignment) = (engine.following(&name), self.assignment.as_ref()?);
        let leads = entry == Some(true) && engine.leader.as_ref() == Some(&name);
        let has_vote_to_take = self.is_due_to_vote(engine);
        let votes = match engine.kind {
            Kind::Listing => entry == Some(true),
            // Such a follower cannot tell, and goes by its entry in the record.
            _ => leads || (entry.is_some() && self.entry().is_some_and(|it| it.votes) && !has_vote_to_take),
        };
        let status = EnsembleStatus {
            join_token,
            member_list: member_list(engine, assignment.ensemble()?)
                .filter(|_| leads && engine.proposal.is_none())
                .map(|listed| MemberList { version: assignment.version, listed }),
            position: entry.is_none().then_some(node.length as u64),
            needs_defragmenting: false,
            alarm: None,
        };
        let peer = Peer {
            role: votes.then_some(if leads { Role::Primary } else { Role::Secondary }),
            term: if leads { engine.term } else { 0 },
            is_working: votes,
            is_electable: entry.is_some() && node.length > 0,
            details: Some(PeerDetails::Ensemble(status.into())),
            ..Peer::default()
        };
        Some(Health::Peer { peer, has_followers: leads, needs_reconcile: leads || has_vote_to_take })
    }
}
