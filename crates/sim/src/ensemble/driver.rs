//! The I/O of etcd's and ZooKeeper's drivers, around their shipped decisions.

use ballast_model::{EngineId, Format, Role};
use ballast_protocol::{
    elected::{Launch, Peer, PeerDetails, SelfElectingStep},
    ensemble::{
        Change, Ensemble, EnsembleStatus, JoinRecord, JoinToken, ListedMember, MemberEntry, MemberList, Start,
    },
    member::{Health, Outcome, Step},
};

use super::consensus::{Consensus, Kind};
use crate::{
    Sabotage,
    world::{Server, World},
};

/// No fixed list has it.
const OBSERVER: &str = "observer";

/// The id under which a server starts.
fn id_for(consensus: &mut Consensus, entry: &MemberEntry) -> Option<EngineId> {
    match consensus.kind {
        Kind::Listing if entry.votes && entry.id.is_none() => Some(consensus.fresh_id()),
        Kind::Listing => entry.id.clone(),
        Kind::Numbered => entry.number(),
        Kind::Fixed => Some(if entry.votes { entry.name.as_str() } else { OBSERVER }.into()),
    }
}

fn member_list(consensus: &Consensus, ensemble: &Ensemble) -> Option<Vec<ListedMember>> {
    consensus.member_list().map(|listed| match consensus.kind {
        Kind::Listing => listed.to_vec(),
        Kind::Numbered => ensemble.with_learners(listed.to_vec()),
        Kind::Fixed => ensemble.as_ordered(),
    })
}

impl World {
    pub fn complete_ensemble_step(&mut self, index: usize, step: &Step) -> Option<Outcome> {
        match step {
            Step::Initialize => self.note_join(index, None, false),
            Step::SelfElecting(SelfElectingStep::Launch) => {
                return self.launch_voter(index).map(Outcome::Launched);
            }
            Step::Stop(_) => self.kill_server(index),
            _ if !self.runs(index) => return None,
            Step::Configure(it) => {
                return Some(Outcome::Configured(self.config_status(index, &it.parameters)));
            }
            Step::SelfElecting(SelfElectingStep::Reconcile) if self.is_due_to_vote(index) => {
                _ = self.launch_voter(index)?
            }
            Step::SelfElecting(SelfElectingStep::Reconcile) if self.consensus().leader == Some(index) => {
                _ = self.lead(index)
            }
            _ => {}
        }
        Some(Outcome::Done)
    }

    fn note_join(&mut self, index: usize, join_token: Option<JoinToken>, has_run: bool) {
        if let Some(volume) = &mut self.nodes[index].volume {
            (volume.join_record, volume.log) =
                (Some(JoinRecord { format: Format, join_token, has_run }), Some(Vec::new()));
        }
    }

    fn launch_voter(&mut self, index: usize) -> Option<Launch> {
        let (me, ensemble) = (self.id(index)?, self.assignment(index)?.ensemble()?.clone());
        let (entry, holder) = ensemble.entry_of(&me.incarnation)?;
        let (noted, has_data) =
            (self.nodes[index].volume.as_ref()?.join_record, self.consensus().folders[index].is_some());
        let start = Start::decide(noted, entry, holder, has_data);
        let Some(start) = start.or(self.is_without(Sabotage::JoinRecord).then_some(Start::Join)) else {
            return Some(Launch::DataLost);
        };
        if matches!(start, Start::Bootstrap | Start::Join) {
            self.note_join(index, Some(holder.join_token), false);
        }
        let consensus = self.consensus();
        let (id, begun) = (id_for(consensus, entry)?, ensemble.begun);
        if consensus.kind == Kind::Fixed {
            consensus.fix(begun, &ensemble.fixed);
        }
        match (start, consensus.kind) {
            (Start::Resume, Kind::Fixed) => consensus.folders[index].as_mut()?.id = id,
            (Start::Resume, _) => {}
            (Start::Join, _) => consensus.join(begun, index, id, 0),
            (Start::Bootstrap | Start::Recover, Kind::Fixed) => consensus.join(begun, index, id, 1),
            (Start::Bootstrap | Start::Recover, _) => consensus.begin(begun, index, &me.name, id),
        }
        consensus.leader.take_if(|leader| *leader == index);
        (self.ensemble.join_tokens[index], self.nodes[index].server) =
            (Some(holder.join_token), Server::Peer);
        self.boot(index);
        Some(Launch::Started)
    }

    fn has_vote_in_record(&self, index: usize) -> bool {
        let entry = || self.assignment(index)?.ensemble()?.entry_of(&self.id(index)?.incarnation);
        entry().is_some_and(|(entry, _)| entry.votes)
    }

    fn is_due_to_vote(&self, index: usize) -> bool {
        let observes =
            self.ensemble.consensus.folders[index].as_ref().is_some_and(|it| it.id.as_str() == OBSERVER);
        observes && self.has_vote_in_record(index)
    }

    fn lead(&mut self, index: usize) -> Option<()> {
        let (me, assignment) = (self.id(index)?, self.assignment(index)?.clone());
        let candidate =
            assignment.elected().filter(|it| it.primary == me).and_then(|it| it.switchover_target());
        let candidate = candidate.and_then(|it| self.index_of(&it.name));
        let (ensemble, consensus) = (assignment.ensemble()?, self.consensus());
        let member_list = member_list(consensus, ensemble)?;
        if let Some(candidate) = candidate.filter(|_| consensus.kind == Kind::Listing) {
            consensus.catch_up(candidate);
            return consensus.stand(candidate).ok();
        }
        let change = ensemble.change.clone().filter(|_| ensemble.agrees_with(&member_list))?;
        let name = match &change {
            Change::AddLearner(name) => name,
            Change::Promote(id) | Change::Remove(id) | Change::Defragment(id) => {
                &member_list.iter().find(|it| it.id == *id)?.name
            }
        };
        let can = match consensus.kind {
            Kind::Listing => *name != me.name || !matches!(change, Change::Remove(_)),
            Kind::Numbered => !matches!(change, Change::AddLearner(_)),
            Kind::Fixed => false,
        };
        can.then(|| _ = consensus.proposal.get_or_insert((change.clone(), name.clone())))
    }

    pub fn ensemble_health(&mut self, index: usize) -> Option<Health> {
        let join_token = self.ensemble.join_tokens[index].filter(|_| self.runs(index))?;
        let length = self.consensus().folders[index].as_ref()?.length;
        self.note_join(index, Some(join_token), true);
        let (consensus, assignment) = (&self.ensemble.consensus, self.assignment(index)?);
        let (entry, has_vote_to_take) = (consensus.following(index), self.is_due_to_vote(index));
        let leads = entry == Some(true) && consensus.leader == Some(index);
        let votes = match consensus.kind {
            Kind::Listing => entry == Some(true),
            // Such a follower cannot tell, and goes by its entry in the record.
            _ => leads || (entry.is_some() && self.has_vote_in_record(index) && !has_vote_to_take),
        };
        let status = EnsembleStatus {
            join_token,
            member_list: member_list(consensus, assignment.ensemble()?)
                .filter(|_| leads && consensus.proposal.is_none())
                .map(|listed| MemberList { version: assignment.version, listed }),
            position: entry.is_none().then_some(length as u64),
            needs_defragmenting: false,
            alarm: None,
        };
        let peer = Peer {
            role: votes.then_some(if leads { Role::Primary } else { Role::Secondary }),
            term: if leads { consensus.term } else { 0 },
            is_working: votes,
            is_electable: entry.is_some() && length > 0,
            details: Some(PeerDetails::Ensemble(status.into())),
            ..Peer::default()
        };
        Some(Health::Peer { peer, has_followers: leads, needs_reconcile: leads || has_vote_to_take })
    }
}
