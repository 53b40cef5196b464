//! Who serves and who keeps up, in the same terms for every kind of group.

use std::collections::BTreeSet;

use ballast_model::MemberName;

#[derive(Clone, Debug, Default)]
pub struct GroupHealth {
    /// The primary, even while it still turns clients away.
    pub promoted: Option<MemberName>,
    /// The primary, if it admits clients.
    pub primary: Option<MemberName>,
    /// The primary admits clients, or enough members of a leaderless group work.
    pub is_serving: bool,
    /// The other members that keep up.
    pub current: BTreeSet<MemberName>,
    /// Those among `current` that do not admit readers yet, or that the primary's commits do not wait for.
    pub joining: BTreeSet<MemberName>,
    pub lagging: BTreeSet<MemberName>,
    pub pending_change: Option<PendingChange>,
}

/// A change to whom commits wait for. No member is restarted during one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingChange {
    Quorum,
    MemberList,
}

impl PendingChange {
    /// Completes "it waits for …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Quorum => "a change of synchronous replicas",
            Self::MemberList => "a change of members",
        }
    }
}

impl GroupHealth {
    /// For a group whose primary admits clients as soon as it is one.
    pub(crate) fn under(primary: Option<MemberName>, current: BTreeSet<MemberName>) -> Self {
        Self { promoted: primary.clone(), is_serving: primary.is_some(), primary, current, ..Self::default() }
    }

    pub fn is_primary(&self, name: &MemberName) -> bool {
        self.primary.as_ref() == Some(name)
    }
}
