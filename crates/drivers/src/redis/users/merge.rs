//! A three-way merge of a member's users with its parent's.

use std::collections::BTreeSet;

use ballast_model::Format;
use serde::{Deserialize, Serialize};

use super::acl::{Acl, Digests};

/// Both sides as they last agreed. Each has its own digests, because versions of Redis spell the same user differently.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    format: Format<1>,
    /// The ID of the marker that both had.
    marker: Option<String>,
    /// The users that Ballast then kept itself, and that have no digests.
    managed: BTreeSet<String>,
    own: Digests,
    parent: Digests,
}

/// The names of the users to copy, or to delete.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Merge {
    pub pull: BTreeSet<String>,
    pub push: BTreeSet<String>,
}

fn differing<'a>(one: &'a Digests, other: &'a Digests) -> BTreeSet<String> {
    one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).cloned().collect()
}

impl Baseline {
    /// With the parent's marker.
    pub fn of(own: &Acl, parent: &Acl) -> Self {
        Self {
            format: Format,
            marker: parent.id().cloned(),
            managed: own.managed.clone(),
            own: own.digests(),
            parent: parent.digests(),
        }
    }

    /// Under another marker there is none, so that every user counts as new and none as deleted.
    pub fn between(&self, own: &Acl, parent: &Acl) -> Self {
        if self.marker.as_ref() == own.id() && own.id() == parent.id() {
            self.clone()
        } else {
            Self::default()
        }
    }

    /// Where both have changed a user, the parent is right, unless it has missed a change from the root.
    pub fn merge(&self, own: &Acl, parent: &Acl) -> Merge {
        let (is_ahead, own, parent) = (own.is_ahead_of(parent), own.digests(), parent.digests());
        let unequal = differing(&own, &parent);
        if is_ahead {
            return Merge { push: unequal, pull: BTreeSet::new() };
        }
        // A user that is no longer declared was not made here, so the parent says whether it still exists.
        let theirs = &differing(&self.parent, &parent) | &self.managed;
        Merge { push: &(&differing(&self.own, &own) & &unequal) - &theirs, pull: &theirs & &unequal }
    }

    /// What this member has changed since.
    pub fn unshared(&self, own: &Acl) -> BTreeSet<String> {
        differing(&self.own, &own.digests())
    }

    /// Takes on the result of a merge. Any other user stays as it was read, so a change made meanwhile is found next time.
    pub fn note(&mut self, merge: &Merge, own: &Acl, parent: &Acl) {
        adopt(&mut self.own, &own.digests(), &merge.pull);
        adopt(&mut self.parent, &parent.digests(), &merge.push);
    }

    /// So that these users are tried again.
    pub fn revert(&mut self, earlier: &Self, names: &BTreeSet<String>) {
        adopt(&mut self.own, &earlier.own, names);
        adopt(&mut self.parent, &earlier.parent, names);
    }
}

fn adopt(digests: &mut Digests, from: &Digests, names: &BTreeSet<String>) {
    digests.retain(|name, _| !names.contains(name));
    digests.extend(names.iter().filter_map(|name| Some((name.clone(), from.get(name)?.clone()))));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such as `a=1 b=2`: each user with its rules.
    fn acl(marker: &str, users: &str) -> Acl {
        let lines = users.split_whitespace().map(|user| format!("user {}", user.replace('=', " ")));
        let marker = (!marker.is_empty()).then(|| format!("user ballast-users off ~{marker}"));
        Acl::parse(&Vec::from_iter(lines.chain(marker).map(String::into_bytes)), &BTreeSet::new())
    }

    fn merged(baseline: &Baseline, own: &Acl, parent: &Acl) -> (String, String) {
        let Merge { pull, push } = baseline.between(own, parent).merge(own, parent);
        (pull.into_iter().collect(), push.into_iter().collect())
    }

    #[test]
    fn a_change_on_either_side_reaches_the_other_and_the_parent_wins_a_conflict() {
        let agreed = acl("m:0", "a=1 b=1");
        for (own, parent, pull, push) in [
            ("a=1 b=1", "a=1 b=1", "", ""),
            ("a=1 b=1", "a=2 c=1", "abc", ""),
            ("a=2 c=1", "a=1 b=1", "", "abc"),
            ("a=2 b=1", "a=1", "b", "a"),
            ("a=2", "a=3 b=2", "ab", ""),
            ("a=2 c=1", "a=2 c=1", "", ""),
        ] {
            let merge = merged(&Baseline::of(&agreed, &agreed), &acl("m:0", own), &acl("m:0", parent));
            assert_eq!(merge, (pull.into(), push.into()), "{own} under {parent}");
        }
    }

    #[test]
    fn a_server_that_has_lost_its_users_deletes_nobodys() {
        let full = acl("m:0", "a=1");
        let baseline = Baseline::of(&full, &full);
        assert_eq!(merged(&baseline, &full, &acl("new:0", "")), ("".into(), "a".into()));
        assert_eq!(merged(&baseline, &acl("", ""), &full), ("a".into(), "".into()));
    }

    #[test]
    fn a_parent_that_has_missed_changes_undoes_none() {
        let current = acl("m:2", "a=2 c=1");
        let merge = merged(&Baseline::of(&current, &current), &current, &acl("m:1", "a=1 b=1"));
        assert_eq!(merge, ("".into(), "abc".into()));
    }

    #[test]
    fn a_declared_user_that_was_deleted_while_this_member_was_away_stays_deleted() {
        let mut declaring = acl("m:0", "");
        declaring.managed.insert("a".into());
        let merge = merged(&Baseline::of(&declaring, &declaring), &acl("m:0", "a=1"), &acl("m:0", ""));
        assert_eq!(merge, ("a".into(), "".into()));
    }

    #[test]
    fn another_spelling_is_no_change_and_a_change_during_a_merge_is_not_missed() {
        let (own, parent) = (acl("m:0", ""), acl("m:0", "a=old"));
        let merge = Baseline::of(&own, &own).merge(&own, &parent);
        let (mut baseline, own) = (Baseline::of(&own, &parent), acl("m:0", "a=new meanwhile=1"));
        baseline.note(&merge, &own, &parent);
        assert_eq!(merged(&baseline, &own, &parent), ("".into(), "meanwhile".into()));
    }

    #[test]
    fn a_user_that_was_refused_is_tried_again() {
        let (own, parent) = (acl("m:0", ""), acl("m:0", "a=1"));
        let mut baseline = Baseline::of(&own, &parent);
        baseline.revert(&Baseline::of(&own, &own), &["a".into()].into());
        assert_eq!(merged(&baseline, &own, &parent), ("a".into(), "".into()));
    }

    #[test]
    fn a_baseline_of_format_1_opens_whole() {
        let stored = serde_json::json!({"format": 1, "marker": "0f", "managed": ["b"], "own": {"a": "12"}, "parent": {"a": "34"}});
        let baseline: Baseline = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(baseline).unwrap(), stored);
    }
}
