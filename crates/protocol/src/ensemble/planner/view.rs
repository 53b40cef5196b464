//! An ensemble's entries, with what the reports say about each.

use ballast_model::MemberId;

use crate::{
    Assignment, Cause, MemberState, Report, View,
    elected::{ElectedState, Peer},
    ensemble::{Ensemble, EnsembleStatus, MemberEntry, majority},
};

#[derive(Clone, Copy)]
pub struct EnsembleView<'a, S = ElectedState> {
    pub ensemble: &'a Ensemble,
    pub assignment: &'a Assignment<S>,
    pub view: &'a View,
}

impl<'a, S> EnsembleView<'a, S> {
    pub fn report(&self, entry: &MemberEntry) -> Option<&'a Report> {
        let member =
            MemberId { name: entry.name.clone(), incarnation: entry.holder.as_ref()?.incarnation.clone() };
        self.view.live_member(&member, self.assignment)
    }

    /// The member's server, if that runs under this very entry. What it said under an earlier one is old.
    pub fn server(&self, entry: &MemberEntry) -> Option<(&'a Peer, &'a EnsembleStatus)> {
        let (peer, join_token) = (self.report(entry)?.state.as_peer()?, entry.holder.as_ref()?.join_token);
        Some((peer, peer.ensemble().filter(|it| it.join_token == join_token)?))
    }

    pub fn leads(&self, entry: &MemberEntry) -> bool {
        self.server(entry).is_some_and(|(peer, _)| peer.is_primary())
    }

    pub fn is_staying_up(&self, entry: &MemberEntry) -> bool {
        self.view.departure(&entry.name) != Some(Cause::PodDeleted)
            && !self.assignment.settings.is_restarting(&entry.name)
    }

    /// Whether a quorum can count on the member.
    pub fn is_healthy(&self, entry: &MemberEntry) -> bool {
        self.server(entry).is_some_and(|(peer, _)| peer.is_working) && self.is_staying_up(entry)
    }

    /// Whether the member's data is known to be gone.
    pub fn is_lost(&self, entry: &MemberEntry) -> bool {
        let Some(holder) = &entry.holder else { return false };
        match self.view.live(&entry.name) {
            Some(it) => {
                it.incarnation != holder.incarnation || it.state == MemberState::DataLost(holder.join_token)
            }
            None => {
                !self.view.with_volumes.contains(&entry.name)
                    || self.assignment.members.get(&entry.name) != Some(&holder.incarnation)
            }
        }
    }

    pub fn should_go(&self, entry: &MemberEntry) -> bool {
        entry.holder.is_none() || self.is_lost(entry) || !self.view.should_stay(&entry.name)
    }

    /// Whether every member that should vote does, and no other is listed.
    pub fn is_complete(&self) -> bool {
        self.ensemble.entries.iter().all(|entry| entry.votes && !self.should_go(entry))
            && self.view.wanted.iter().all(|name| self.ensemble.has(name))
    }

    pub fn most_voters(&self, test: impl Fn(&MemberEntry) -> bool) -> bool {
        self.ensemble.voters().filter(|entry| test(entry)).count() >= majority(self.ensemble.size())
    }
}
