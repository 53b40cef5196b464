//! How what a Sentinel watches differs from what its agent has been told.

use super::membership::node_id;
use crate::{
    Contact, GroupMembers,
    elected::redis::{Address, Membership, SentinelView},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remediation {
    /// Watch this address instead, if a primary answers there.
    Repoint(Address),
    /// Watch this address instead, if the primary that it watches answers there too.
    Rename(Address),
    Restart,
    /// Forget every replica and Sentinel, and find them again.
    Forget,
    SetQuorum(u32),
}

pub fn quorum(sentinels: &GroupMembers) -> u32 {
    sentinels.size / 2 + 1
}

pub fn addresses(group: &GroupMembers) -> impl Iterator<Item = Address> {
    group.members.values().filter_map(|contact| Some(contact.endpoint.as_ref()?.into()))
}

/// Where the record has the primary of the watched group.
pub fn expected_primary(watched: &GroupMembers) -> Option<Address> {
    Some(watched.primary_contact()?.endpoint.as_ref()?.into())
}

pub fn remediation(
    view: &SentinelView,
    membership: Membership,
    watched: &GroupMembers,
    may_reset: bool,
) -> Option<Remediation> {
    let sentinels = &membership.address_book.own;
    let is_unknown = |it: &Contact| view.sentinels.iter().all(|known| known.id != node_id(&it.incarnation));
    let lacks_a_sentinel = sentinels
        .members
        .values()
        .any(|it| it.incarnation != *membership.me && it.endpoint.is_some() && is_unknown(it));
    let is_sentinel = |id: &str| sentinels.members.values().any(|it| node_id(&it.incarnation) == id);
    let is_member = |address: &Address| addresses(watched).any(|known| known == *address);
    let is_duplicate = |id: &str| view.replicas.iter().any(|it| it.id == id && is_member(&it.address));
    let has_stale_entries =
        view.replicas.iter().any(|it| !is_member(&it.address) && (!it.is_up || is_duplicate(&it.id)))
            || view.sentinels.iter().any(|it| !it.is_up && !is_sentinel(&it.id));
    match () {
        () if view.is_failing_over => None,
        () if view.quorum != quorum(sentinels) => Some(Remediation::SetQuorum(quorum(sentinels))),
        // Sentinels find each other through the primary. Without one, only the file that a Sentinel starts from names them.
        () if view.is_down && lacks_a_sentinel => Some(Remediation::Restart),
        () if view.is_down => {
            expected_primary(watched).filter(|it| *it != view.primary).map(Remediation::Repoint)
        }
        () if !is_member(&view.primary) => expected_primary(watched).map(Remediation::Rename),
        () => (has_stale_entries && may_reset).then_some(Remediation::Forget),
    }
}
