//! Which entry of the member list a volume's data belongs to, and so how its server has to start.

use ballast_model::Format;
use serde::{Deserialize, Serialize};

use crate::ensemble::{Holder, JoinMode, JoinToken, MemberEntry};

/// What a member stores on its volume, outside the engine's folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRecord {
    pub format: Format<1>,
    /// Absent in a first member that has yet to start.
    #[serde(rename = "ticket")]
    pub join_token: Option<JoinToken>,
    /// The server has answered under it, so others may count on what it stored.
    pub has_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Resume,
    Bootstrap,
    /// Erase what is left of an earlier entry first.
    Join,
    /// Drop every other member from the list.
    Recover,
}

impl Start {
    /// Nothing, if the server would come back under an entry whose votes it has forgotten.
    pub fn decide(
        record: Option<JoinRecord>,
        entry: &MemberEntry,
        holder: &Holder,
        has_data: bool,
    ) -> Option<Self> {
        let same = record.filter(|record| record.join_token == Some(holder.join_token));
        match (holder.mode, same) {
            (_, Some(_)) if has_data => Some(Self::Resume),
            (_, Some(JoinRecord { has_run: true, .. })) => None,
            (JoinMode::Bootstraps, _) if has_data => Some(Self::Resume),
            (JoinMode::Bootstraps, _) => entry.id.is_none().then_some(Self::Bootstrap),
            (JoinMode::Recovers, _) if entry.id.is_some() => has_data.then_some(Self::Resume),
            (JoinMode::Recovers, _) => has_data.then_some(Self::Recover),
            (JoinMode::Joins, _) if entry.votes => None,
            (JoinMode::Joins, _) => Some(Self::Join),
            (JoinMode::StartsWithFirst, _) => entry.id.is_none().then_some(Self::Join),
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::AssignmentVersion;

    fn join_token(revision: u64) -> JoinToken {
        JoinToken(AssignmentVersion { revision, ..AssignmentVersion::default() })
    }

    /// For an entry with token 2.
    fn start(
        noted: Option<(u64, bool)>,
        mode: JoinMode,
        is_listed_as_voter: bool,
        has_data: bool,
    ) -> Option<Start> {
        let record = noted.map(|(revision, has_run)| JoinRecord {
            format: Format,
            join_token: Some(join_token(revision)),
            has_run,
        });
        let entry = MemberEntry {
            name: "a".into(),
            id: is_listed_as_voter.then(|| "1".into()),
            votes: is_listed_as_voter,
            holder: None,
        };
        let holder = Holder { incarnation: "a".into(), join_token: join_token(2), mode, number: 1 };
        Start::decide(record, &entry, &holder, has_data)
    }

    #[test]
    fn a_voter_resumes_with_its_data_and_never_starts_without() {
        for mode in [JoinMode::Bootstraps, JoinMode::StartsWithFirst, JoinMode::Joins, JoinMode::Recovers] {
            assert_eq!(start(Some((2, true)), mode, true, true), Some(Start::Resume));
            for noted in [None, Some((1, true)), Some((2, false)), Some((2, true))] {
                assert_eq!(start(noted, mode, true, false), None);
            }
        }
    }

    #[test]
    fn only_a_new_entry_without_a_vote_erases_data() {
        assert_eq!(start(Some((1, true)), JoinMode::Joins, false, true), Some(Start::Join));
        assert_eq!(start(Some((2, false)), JoinMode::Joins, false, true), Some(Start::Resume));
        assert_eq!(start(None, JoinMode::Joins, true, true), None);
    }

    #[test]
    fn a_recovery_is_made_until_the_server_has_run_and_never_again() {
        assert_eq!(start(Some((1, true)), JoinMode::Recovers, false, true), Some(Start::Recover));
        assert_eq!(start(Some((2, true)), JoinMode::Recovers, false, true), Some(Start::Resume));
    }

    #[test]
    fn a_file_of_format_1_opens_whole() {
        let stored = serde_json::json!({"format": 1, "ticket": {"made": 5, "epoch": 1, "revision": 7}, "hasRun": true});
        let record: JoinRecord = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), stored);
    }
}
