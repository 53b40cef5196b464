//! One member: its volume, the real state machine, and a model of the driver.

use std::time::Duration;

use ballast_member::{Data, Health, Member, Outcome, Reception, Step};
use ballast_model::{
    Assignment, Format, Incarnation, MemberId, MemberName, Office, Peer, Role, Uptake,
    ensemble::{Change, Roll, SeatMemo, Sitting, Start, Ticket},
};

use super::engine::Engine;

pub struct Pod {
    pub id: MemberId,
    pub agent: Option<Member>,
    assignment: Option<Assignment>,
    memo: Option<SeatMemo>,
    ticket: Option<Ticket>,
}

impl Pod {
    pub fn on_new_volume(name: MemberName, incarnation: Incarnation) -> Self {
        Self { id: MemberId { name, incarnation }, agent: None, assignment: None, memo: None, ticket: None }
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

    fn note(&mut self, ticket: Option<Ticket>, has_run: bool) {
        self.memo = Some(SeatMemo { format: Format, ticket, has_run });
    }

    fn perform(&mut self, step: &Step, engine: &mut Engine, is_forgetful: bool) -> Option<Outcome> {
        match step {
            Step::Initialize => self.note(None, false),
            Step::Launch => return self.launch(engine, is_forgetful),
            Step::Stop(_) => _ = engine.running.remove(&self.id.name),
            Step::Configure(_) => return Some(Outcome::Configured(Uptake::InForce)),
            Step::Attend if engine.leader.as_ref() == Some(&self.id.name) => self.lead(engine)?,
            _ => {}
        }
        None
    }

    fn launch(&mut self, engine: &mut Engine, is_forgetful: bool) -> Option<Outcome> {
        let (name, ensemble) = (self.id.name.clone(), self.assignment.as_ref()?.ensemble.clone()?);
        let (seat, holder) = ensemble.seat_of(&self.id.incarnation)?;
        let start = Start::decide(self.memo, seat, holder, engine.nodes.contains_key(&name));
        match start.or(is_forgetful.then_some(Start::Join)) {
            None => return Some(Outcome::Forfeited),
            Some(Start::Resume) => {}
            Some(Start::Recover) => engine.begin_history(&name),
            Some(Start::Found) => {
                self.note(Some(holder.ticket), false);
                engine.begin_history(&name);
            }
            Some(Start::Join | Start::EraseAndJoin) => {
                self.note(Some(holder.ticket), false);
                engine.join(&name, seat.id.clone()?);
            }
        }
        self.ticket = Some(holder.ticket);
        engine.leader.take_if(|leader| *leader == name);
        engine.running.insert(name);
        None
    }

    fn lead(&self, engine: &mut Engine) -> Option<()> {
        let assignment = self.assignment.as_ref()?;
        let (ensemble, roll) = (assignment.ensemble.as_ref()?, engine.roll()?);
        match assignment
            .heir
            .as_ref()
            .filter(|_| assignment.office == Office::Yielding && assignment.primary == self.id)
        {
            Some(heir) => {
                engine.catch_up(&heir.member.name);
                engine.stand(&heir.member.name).ok()
            }
            None => ensemble
                .change
                .clone()
                .filter(|it| {
                    ensemble.agrees_with(&roll)
                        && *it != Change::Remove(engine.nodes[&self.id.name].id.clone())
                })
                .map(|it| engine.propose(it)),
        }
    }

    fn look(&mut self, engine: &Engine) -> Option<Health> {
        let name = self.id.name.clone();
        let (node, ticket) =
            (engine.nodes.get(&name).filter(|_| engine.running.contains(&name))?, self.ticket?);
        self.note(Some(ticket), true);
        let (entry, stamp) = (engine.following(&name), self.assignment.as_ref()?.stamp);
        let votes = entry.is_some_and(|it| it.votes);
        let leads = votes && engine.leader.as_ref() == Some(&name);
        let sitting = Sitting {
            ticket,
            roll: engine
                .roll()
                .filter(|_| leads && engine.proposal.is_none())
                .map(|entries| Roll { stamp, entries }),
            position: entry.is_none().then_some(node.length as u64),
            wants_tidying: false,
            alarm: None,
        };
        let peer = Peer {
            role: votes.then_some(if leads { Role::Primary } else { Role::Secondary }),
            term: if leads { engine.term } else { 0 },
            is_working: votes,
            is_electable: entry.is_some() && node.length > 0,
            sitting: Some(sitting.into()),
            ..Peer::default()
        };
        Some(Health::Peer { peer, has_followers: leads, has_chores: leads })
    }
}
