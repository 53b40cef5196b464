//! A member of a self-electing group. Its engine decides who leads, so the agent only starts the server when that is
//! safe, and keeps it in touch with the others.

use std::time::Duration;

use crate::{
    Assignment,
    elected::{Launch, Peer, SelfElectingStep},
    member::{
        Data, Member, Shutdown, Step,
        server::{Liveness, PeerServer, Server},
    },
};

/// Most corrections take effect by gossip, which asking again does not hurry.
const BETWEEN_RECONCILES: Duration = Duration::from_millis(20);
const BETWEEN_LAUNCHES: Duration = Duration::from_millis(200);

impl Member {
    pub(crate) fn run_as_peer(&self, assignment: &Assignment, now: Duration) -> Option<Step> {
        match &self.server {
            Server::Stopped => {
                let may_start = self.data != Data::Foreign
                    && !self.lacks_entry()
                    && !self.awaits_successor(assignment)
                    && self.launches.waiting.as_ref().is_none_or(|(_, not_before)| now >= *not_before);
                may_start.then(|| SelfElectingStep::Launch.into())
            }
            Server::Peer(_) if self.launches.join_token != self.join_token() => {
                Some(Step::Stop(Shutdown::Clean))
            }
            Server::Peer(server) => match server.liveness {
                // A sole member may only be busy, and has no replica to keep its writes.
                Liveness::Unresponsive => {
                    (assignment.members.len() > 1).then_some(Step::Stop(Shutdown::Immediate))
                }
                Liveness::Starting => None,
                Liveness::Answering => {
                    let is_due = server.needs_reconcile && now >= server.reconciled_at + BETWEEN_RECONCILES;
                    // Accounts and settings go first, because a move of slots can keep reconciling for hours.
                    self.repair_accounts()
                        .or_else(|| self.configure())
                        .or(is_due.then(|| SelfElectingStep::Reconcile.into()))
                }
            },
            _ => None,
        }
    }

    /// A primary that crashed may have lost writes that its replicas have. If it came back before the engine had
    /// replaced it, they would copy its loss. So would those of a nominee that crashed.
    fn awaits_successor(&self, assignment: &Assignment) -> bool {
        let Some(state) = assignment.elected().filter(|_| assignment.members.len() > 1) else { return false };
        let has_crashed = self.last_primacy.is_some_and(|it| !it.stopped_cleanly);
        state.is_nomination_spent(&self.id, self.tuning.run)
            || (has_crashed && state.primary == self.id && !state.is_candidate(&self.id.incarnation))
    }

    pub(crate) fn anticipate_self_electing(&mut self, step: SelfElectingStep, now: Duration) {
        match (step, &mut self.server) {
            (SelfElectingStep::Launch, _) => self.launches.join_token = self.join_token(),
            (SelfElectingStep::Reconcile, Server::Peer(server)) => {
                (server.needs_reconcile, server.reconciled_at) = (false, now)
            }
            (SelfElectingStep::Reconcile, _) => {}
        }
    }

    pub(crate) fn launched(&mut self, launch: Launch, now: Duration) {
        let launches = &mut self.launches;
        match launch {
            Launch::Started => {
                (self.server, launches.waiting, launches.lost_token) =
                    (Server::Peer(PeerServer::default()), None, None)
            }
            Launch::Waiting(why) => launches.waiting = Some((why, now + BETWEEN_LAUNCHES)),
            Launch::DataLost => {
                launches.lost_token = launches.join_token;
                launches.waiting = Some(("its data is gone".into(), now + BETWEEN_LAUNCHES));
            }
        }
    }

    /// What a member without data waits for.
    pub(crate) fn why_joining(&self) -> Option<String> {
        match &self.server {
            Server::Peer(server) => server.peer.waits_for.clone(),
            _ => self.launches.why_waiting(),
        }
    }

    pub(crate) fn probed_peer(
        &mut self,
        peer: Peer,
        has_followers: bool,
        needs_reconcile: bool,
        now: Duration,
    ) {
        let Server::Peer(server) = &mut self.server else { return };
        // The engine copies a member's first data by itself, with no step of the agent's.
        if peer.is_primary() || peer.is_electable {
            self.data = Data::Usable;
        }
        let worked_at = peer.is_working.then_some(now).or(server.worked_at);
        *server = PeerServer {
            liveness: Liveness::Answering,
            peer,
            has_followers,
            needs_reconcile,
            worked_at,
            ..*server
        };
        if !needs_reconcile {
            self.recovered_from(SelfElectingStep::Reconcile.describe());
        }
    }
}
