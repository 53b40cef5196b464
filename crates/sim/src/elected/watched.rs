//! A Redis server whose primary the Sentinels pick. The decisions are the shipped ones, and this is their I/O.

use ballast_model::MemberId;
use ballast_protocol::{
    AddressBook, GroupMembers, LastPrimacy,
    elected::{
        Launch, Peer,
        redis::{
            Address, Known, Membership, Reply, SentinelView, sentinel,
            watched::{Observation, Remediation, RoleConfig, SentinelQuorum},
        },
    },
};

use super::{
    PeerState, Runtime, SUSPICION,
    redis::{Orders, PORT, address, group_members},
};
use crate::{
    network::OUTSIDE,
    world::{NODES, World},
};

impl World {
    /// The voters answer as one Sentinel.
    fn sentinel_view(&self) -> Option<SentinelView> {
        let is_replica = |it: &usize| self.runs(*it) && self.peers[*it].follows.is_some();
        let known = |it: usize| Known {
            id: String::new(),
            address: address(&self.nodes[it].name),
            is_up: self.hears_voters(it),
            is_linked: self.is_linked(it),
            priority: match &self.peers[it].runtime {
                Runtime { synced_at: None, .. } => 0,
                runtime if runtime.role_config.is_preferred => 1,
                _ => 100,
            },
        };
        Some(SentinelView {
            epoch: self.voters.result.term,
            primary: address(&self.voters.result.named.as_ref()?.name),
            is_down: self.is_named_down(),
            reply: Reply::AsPrimary,
            down_after_ms: SUSPICION.as_millis() as u64,
            is_undecided: false,
            is_failing_over: false,
            quorum: 1,
            replicas: (0..NODES).filter(is_replica).map(known).collect(),
            sentinels: Vec::new(),
        })
    }

    fn ask_sentinels(&self, index: usize) -> SentinelQuorum {
        let view = self.hears_voters(index).then(|| self.sentinel_view()).flatten();
        let views = view.map(|view| (Address { host: "sentinel".into(), port: PORT }, view));
        SentinelQuorum { views: views.into_iter().collect(), size: 1, silence: None }
    }

    /// The primary that the Sentinels' agents have them watch instead, in the same term.
    pub(super) fn repoint_sentinels(&self) -> Option<MemberId> {
        let assignment =
            &self.stored.record.as_ref().filter(|it| it.assignment.is_bootstrapped())?.assignment;
        let Some(view) = self.sentinel_view() else { return Some(assignment.expected_primary().clone()) };
        let watched = group_members(assignment);
        let own = GroupMembers { size: 1, members: Default::default(), ..watched.clone() };
        let address_book = &AddressBook { own, linked: Vec::new(), moves: Vec::new() };
        match sentinel::remediation(
            &view,
            Membership { me: &"sentinel".into(), assignment, address_book },
            &watched,
            false,
        )? {
            sentinel::Remediation::Repoint(to) => self.primary_at(OUTSIDE, &to),
            // A member has one address here, and the one Sentinel keeps no list that could go stale.
            _ => None,
        }
    }

    fn member_at(&self, at: &Address) -> Option<MemberId> {
        self.id((0..NODES).find(|&it| address(&self.nodes[it].name) == *at)?)
    }

    fn primary_at(&self, index: usize, at: &Address) -> Option<MemberId> {
        self.member_at(at).filter(|it| self.find_primary(index, it).is_some())
    }

    pub(super) fn launch_watched(&mut self, index: usize, orders: &Orders) -> Launch {
        let (sentinels, membership) = (self.ask_sentinels(index), orders.membership());
        let other = sentinels.other_primary(membership).and_then(|it| self.primary_at(index, &it));
        let is_primary = other.is_none();
        if is_primary && !sentinels.lets_resume(self.peers[index].last_primacy, membership) {
            return Launch::Waiting(sentinels.why_unnamed("a primary for it to follow"));
        }
        self.peers[index].last_primacy.take_if(|_| !is_primary);
        self.follow(index, other);
        self.start(index);
        self.peers[index].runtime.role_config.is_fenced = is_primary;
        Launch::Started
    }

    fn observe(&mut self, index: usize, orders: &Orders) -> (Peer, Option<Remediation>) {
        let (info, sentinels) = (&self.info(index), &self.ask_sentinels(index));
        let PeerState { runtime, last_primacy, .. } = &mut self.peers[index];
        let observation = Observation {
            membership: orders.membership(),
            info,
            sentinels,
            role_config: runtime.role_config,
            last_primacy: *last_primacy,
            now: self.now,
        };
        let remediation = runtime.watch.observe(observation);
        let peer = runtime.watch.peer(observation, runtime.synced_at.is_some());
        match remediation {
            Some(Remediation::Follow(other)) if self.primary_at(index, &other).is_none() => (peer, None),
            remediation => (peer, remediation),
        }
    }

    fn note_primacy(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let Some(term) = peer.runtime.watch.confirmed else { return };
        peer.last_primacy = Some(LastPrimacy { term, stopped_cleanly: false });
        self.nodes[index].volume.iter_mut().for_each(|volume| _ = volume.log.get_or_insert_default());
    }

    pub(super) fn reconcile_watched(&mut self, index: usize, orders: &Orders) {
        match self.observe(index, orders).1 {
            Some(Remediation::Follow(primary)) => self.follow(index, self.member_at(&primary)),
            Some(Remediation::PromoteFenced) => {
                self.follow(index, None);
                self.peers[index].runtime.role_config = RoleConfig::FENCED;
            }
            Some(Remediation::Apply(role_config)) => {
                self.note_primacy(index);
                self.peers[index].runtime.role_config = role_config;
            }
            Some(Remediation::Stop) => self.shut_down(index),
            Some(Remediation::SwitchOver { candidate, .. }) => {
                self.peers[index].runtime.role_config = RoleConfig::FENCED;
                let is_candidate = |it: &usize| address(&self.nodes[*it].name) == candidate;
                if let Some(candidate) = self.followers(index).into_iter().find(is_candidate)
                    && !self.mishap(4)
                {
                    self.switch_over(index, candidate);
                }
            }
            None => {}
        }
    }

    pub(super) fn look_at_watched(&mut self, index: usize, orders: &Orders) -> (Peer, bool) {
        let (peer, remediation) = self.observe(index, orders);
        if peer.is_primary() && peer.is_working {
            self.note_primacy(index);
        }
        (peer, remediation.is_some())
    }
}
