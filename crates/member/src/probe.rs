//! How a look at the server changes what the member knows.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{Incarnation, Trouble};

use crate::{
    Follower, Health, Member, Probe, Step,
    outcome::STALL,
    server::{InForce, Pulse, Server},
};

const KEEP_RUNNING: &str = "keep the server running";
pub(crate) const GET_ANSWER: &str = "get an answer from the server";

impl Member {
    /// Whether there is a server to look at.
    pub fn wants_probes(&self) -> bool {
        matches!(self.server, Server::Standby(_) | Server::Primary(_) | Server::Elector(_))
    }

    pub fn probed(&mut self, probe: Probe, now: Duration) {
        self.server_version = probe.version.or(self.server_version.take());
        match &probe.health {
            Health::Exited(evidence) | Health::Unresponsive(evidence) if self.blames_trial(evidence) => {
                return self.server = Server::Uncertain;
            }
            Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. } => {
                self.tuning.server_answered()
            }
            _ => {}
        }
        (self.provisioning, self.blockers, self.persisted) =
            (probe.provisioning, probe.blockers, probe.persisted);
        self.accounts_drifted = probe.accounts_drifted;
        self.accounts_applied &= !probe.accounts_drifted;
        if probe.drifted {
            self.tuning.reconsider();
        }
        match (probe.health, &mut self.server) {
            (Health::Exited(evidence), _) => {
                self.stopped();
                self.fail(
                    KEEP_RUNNING,
                    evidence,
                    if probe.starved { Trouble::Memory } else { Trouble::Engine },
                    now,
                );
            }
            (Health::Unresponsive(evidence), _) => {
                self.set_pulse(Pulse::Unresponsive);
                self.fail(GET_ANSWER, evidence, Trouble::Engine, now);
            }
            (Health::Starting, _) => self.set_pulse(Pulse::Starting),
            (Health::Standby { streaming, received }, Server::Standby(_)) => {
                self.probed_standby(streaming, received, now)
            }
            (Health::Primary { followers, tampered }, Server::Primary(_)) => {
                self.probed_primary(followers, tampered, now)
            }
            (Health::Peer { peer, has_followers, has_chores }, Server::Elector(_)) => {
                self.probed_elector(peer, has_followers, has_chores, now)
            }
            // Somebody has changed its role by hand.
            (Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. }, server) => {
                *server = Server::Uncertain;
                self.forget_log();
            }
        }
        if let Some(retry) = &mut self.retry {
            retry.probed = true;
        }
    }

    fn probed_standby(&mut self, streaming: bool, received: u64, now: Duration) {
        let term = self.term();
        let Server::Standby(standby) = &mut self.server else { return };
        let just_started = std::mem::replace(&mut standby.pulse, Pulse::Answering) != Pulse::Answering;
        let advanced = std::mem::replace(&mut standby.received, received) < received;
        if let Some(link) = &mut standby.link {
            link.streaming = streaming;
            if streaming || advanced || just_started {
                link.worked_at = now;
            }
            link.stalled = now >= link.worked_at + STALL;
            if streaming {
                standby.streamed_at = Some(now);
            }
            // A primary whose log still arrives is alive, however starved its agent is.
            if streaming && advanced && link.term == term {
                self.contact.primary_heard = Some(now);
            }
        }
        if let Some(mirror) = &mut standby.mirror {
            mirror.streaming = streaming;
            if streaming || advanced || just_started {
                mirror.worked_at = now;
            }
        }
        if streaming {
            self.has_taken_part = true;
            self.retry
                .take_if(|retry| retry.failure.action != Step::Configure(Default::default()).describe());
        }
        self.recovered_from(GET_ANSWER);
    }

    fn probed_primary(&mut self, followers: BTreeMap<Incarnation, Follower>, tampered: bool, now: Duration) {
        let (Server::Primary(primary), Some(assignment)) = (&mut self.server, &self.assignment) else {
            return;
        };
        (primary.pulse, self.has_taken_part) = (Pulse::Answering, true);
        if tampered {
            primary.in_force = None;
            self.retained = None;
        }
        if let Some(InForce { acks, from_offset, complete }) = &mut primary.in_force {
            let holders =
                acks.from.iter().filter(|id| followers.get(id).is_some_and(|it| it.flushed >= *from_offset));
            *complete |= holders.count() >= acks.copies;
        }
        let patience = assignment.suspect_after();
        let witnesses = assignment.witnesses.members.iter().filter(|member| **member != self.id);
        primary.present_at = witnesses
            .map(|member| {
                let id = &member.incarnation;
                let present =
                    followers.contains_key(id) && self.contact.echoed_within(member, patience / 2, now);
                // One that has yet to attach may have a server to start first.
                let last = primary.present_at.get(id).copied().unwrap_or(now + patience);
                (id.clone(), if present { now } else { last })
            })
            .collect();
        let overdue = primary.present_at.iter().filter(|(_, at)| now >= **at + patience / 2);
        primary.absent = overdue.map(|(id, _)| id.clone()).collect();
        let answering =
            assignment.member_ids().filter(|member| self.contact.echoed_within(member, patience, now));
        primary.followers = answering
            .filter_map(|member| Some((member.incarnation.clone(), *followers.get(&member.incarnation)?)))
            .collect();
        self.server_is_well();
    }

    pub(crate) fn server_is_well(&mut self) {
        self.recovered_from(KEEP_RUNNING);
        self.recovered_from(GET_ANSWER);
    }

    fn set_pulse(&mut self, pulse: Pulse) {
        match &mut self.server {
            Server::Standby(standby) => standby.pulse = pulse,
            Server::Primary(primary) => primary.pulse = pulse,
            Server::Elector(elector) => elector.pulse = pulse,
            Server::Stopped | Server::Uncertain => {}
        }
    }
}
