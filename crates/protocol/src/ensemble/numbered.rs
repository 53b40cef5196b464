//! The member list of an engine that lists only voters, under numbers that Ballast picks. The record stands in for the rest.

use ballast_model::EngineId;

use crate::ensemble::{Change, Ensemble, ListedMember, MemberEntry};

impl MemberEntry {
    /// No number comes twice, as a removed member may still run. And each is above every voter's: ZooKeeper drops a
    /// connection from a lower number, and does not sign in when it calls back a server that it does not list.
    pub fn number(&self) -> Option<EngineId> {
        self.id.clone().or_else(|| Some(self.holder.as_ref()?.number.to_string().as_str().into()))
    }
}

impl Ensemble {
    fn entry(&self, entry: &MemberEntry, votes: bool) -> Option<ListedMember> {
        let id = entry.number().filter(|id| self.change != Some(Change::Remove(id.clone())))?;
        Some(ListedMember { name: entry.name.clone(), id, votes })
    }

    /// A learner is added or removed as soon as that is ordered.
    pub fn with_learners(&self, mut listed: Vec<ListedMember>) -> Vec<ListedMember> {
        let learners = self.entries.iter().filter(|entry| !entry.votes && entry.holder.is_some());
        let unlisted: Vec<ListedMember> = learners
            .filter_map(|entry| self.entry(entry, false))
            .filter(|learner| listed.iter().all(|it| it.id != learner.id))
            .collect();
        listed.extend(unlisted);
        listed
    }

    /// With a fixed list every change is made by ordering it: a member votes because its entry says so.
    pub fn as_ordered(&self) -> Vec<ListedMember> {
        let is_promoted = |entry: &MemberEntry| {
            self.change.is_some() && self.change == entry.id.clone().map(Change::Promote)
        };
        self.entries.iter().filter_map(|entry| self.entry(entry, entry.votes || is_promoted(entry))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        AssignmentVersion,
        ensemble::{Holder, JoinMode, JoinToken},
    };

    /// Each entry has an id or not, and a vote or not.
    fn with_entries(entries: &[(Option<&str>, bool)]) -> Ensemble {
        let join_token = JoinToken(AssignmentVersion::default());
        let entry = |(index, (id, votes)): (usize, &(Option<&str>, bool))| MemberEntry {
            name: format!("zk-{index}").as_str().into(),
            id: id.map(Into::into),
            votes: *votes,
            holder: Some(Holder { incarnation: "a".into(), join_token, mode: JoinMode::Joins, number: 7 }),
        };
        let entries = entries.iter().enumerate().map(entry).collect();
        Ensemble {
            entries,
            begun: join_token,
            entries_added: 7,
            fixed: Vec::new(),
            change: None,
            in_doubt: None,
        }
    }

    fn ids(listed: Vec<ListedMember>) -> Vec<String> {
        listed.iter().map(|it| format!("{}{}", it.id, if it.votes { "" } else { " learns" })).collect()
    }

    #[test]
    fn a_learner_is_listed_until_it_votes_or_is_ordered_out() {
        let mut ensemble = with_entries(&[(Some("1"), true), (None, false)]);
        let listed =
            |count: usize| with_entries(&[(Some("1"), true), (Some("7"), true)][..count]).as_ordered();
        assert_eq!(ids(ensemble.with_learners(listed(1))), ["1", "7 learns"]);
        assert_eq!(ids(ensemble.with_learners(listed(2))), ["1", "7"]);
        ensemble.change = Some(Change::Remove("7".into()));
        assert_eq!(ids(ensemble.with_learners(listed(1))), ["1"]);
        assert_eq!(ids(ensemble.with_learners(listed(2))), ["1", "7"]);
    }
}
