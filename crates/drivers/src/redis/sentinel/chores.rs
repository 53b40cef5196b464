//! How what a Sentinel watches differs from what it has been told.

use ballast_model::{Contact, Roster};

use super::verdict::Verdict;
use crate::redis::{Charter, client::Address, node_id};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Only if a primary answers at this address.
    Repoint(Address),
    /// Only if the primary that it watches answers at this address too.
    Rename(Address),
    Restart,
    Forget,
    SetQuorum(u32),
}

pub fn quorum(sentinels: &Roster) -> u32 {
    sentinels.size / 2 + 1
}

pub fn addresses(roster: &Roster) -> impl Iterator<Item = Address> {
    roster.members.values().filter_map(|contact| Some(contact.endpoint.as_ref()?.into()))
}

pub fn rightful(watched: &Roster) -> Option<Address> {
    Some(watched.primary_contact()?.endpoint.as_ref()?.into())
}

pub fn chore(verdict: &Verdict, charter: Charter, watched: &Roster, may_reset: bool) -> Option<Chore> {
    let sentinels = &charter.circle.own;
    let is_unknown =
        |it: &Contact| verdict.sentinels.iter().all(|known| known.id != node_id(&it.incarnation));
    let lacks_a_sentinel = sentinels
        .members
        .values()
        .any(|it| it.incarnation != *charter.me && it.endpoint.is_some() && is_unknown(it));
    let is_sentinel = |id: &str| sentinels.members.values().any(|it| node_id(&it.incarnation) == id);
    let is_member = |address: &Address| addresses(watched).any(|known| known == *address);
    let is_double = |id: &str| verdict.replicas.iter().any(|it| it.id == id && is_member(&it.address));
    let has_ghosts =
        verdict.replicas.iter().any(|it| !is_member(&it.address) && (!it.is_up || is_double(&it.id)))
            || verdict.sentinels.iter().any(|it| !it.is_up && !is_sentinel(&it.id));
    match () {
        () if verdict.is_failing_over => None,
        () if verdict.quorum != quorum(sentinels) => Some(Chore::SetQuorum(quorum(sentinels))),
        // Sentinels find each other through the primary. Without one, only the file that it starts from names them.
        () if verdict.is_down && lacks_a_sentinel => Some(Chore::Restart),
        () if verdict.is_down => rightful(watched).filter(|it| *it != verdict.primary).map(Chore::Repoint),
        () if !is_member(&verdict.primary) => rightful(watched).map(Chore::Rename),
        () => (has_ghosts && may_reset).then_some(Chore::Forget),
    }
}
