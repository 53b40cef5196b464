//! Keeps half of a sharding's primaries from being on one node. Where they are the voters, the loss of
//! that node would stop every shard.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ballast_api::Component;
use ballast_model::{MemberName, Role};
use ballast_protocol::Cause;
use kube::ResourceExt;

use super::{Group, address_book};
use crate::cluster::transitions;

/// The nodes of one shard.
struct Placement<'a> {
    shard: String,
    primary: &'a str,
    /// Where its primary could go.
    replicas: Vec<&'a str>,
}

/// The members that should not be primary, if it is this shard's turn to move.
pub fn unsuited(group: &Group) -> Vec<MemberName> {
    let own = group.observed.component;
    let sharding = |component: &Component| component.spec.shard.as_ref().map(|it| it.sharding.clone());
    let shards =
        Vec::from_iter(address_book::shards(group.observed).filter(|it| sharding(it) == sharding(own)));
    let is_settled = match own.spec.addon {
        Some(_) => transitions::are_settled(&shards),
        None => shards.iter().all(|it| keeps_its_slots(it)),
    };
    let placements: Option<Vec<Placement>> = shards.into_iter().map(placement).collect();
    let mut placements = placements.filter(|_| is_settled).unwrap_or_default();
    placements.sort_by(|a, b| a.shard.cmp(&b.shard));
    let is_current = own.status.as_ref().is_some_and(|it| it.primary.as_ref() == group.serving_primary());
    match next_move(&placements) {
        Some((shard, node)) if shard == own.name_any() && is_current => {
            let elsewhere =
                group.instances.iter().filter(|instance| instance.node.is_none_or(|(name, _)| name != node));
            elsewhere.map(|instance| instance.name.clone()).collect()
        }
        _ => Vec::new(),
    }
}

fn keeps_its_slots(shard: &Component) -> bool {
    let record = shard.spec.shard.as_ref().and_then(|it| it.record.as_ref());
    let slots = shard.status.as_ref().and_then(|it| it.slots.as_ref());
    record.is_none_or(|it| it.moves.is_empty()) && slots.is_some_and(|it| !it.is_empty())
}

/// Nothing, while the shard has no primary.
fn placement(shard: &Component) -> Option<Placement<'_>> {
    let status = shard.status.as_ref().filter(|it| it.primary.is_some())?;
    let nodes = |role| {
        let members = status.members.iter().filter(move |it| it.ready && it.role == Some(role));
        members.filter_map(|member| member.node.as_deref())
    };
    // A person's choice stands.
    let was_chosen = shard.record()?.primary_changes.last().is_some_and(|it| it.cause == Cause::Requested);
    Some(Placement {
        shard: shard.name_any(),
        primary: nodes(Role::Primary).next()?,
        replicas: nodes(Role::Secondary).filter(|_| !was_chosen).collect(),
    })
}

/// The shortest chain of handovers that relieves a crowded node. Its last link goes first, and makes room.
fn next_move<'a>(shards: &'a [Placement]) -> Option<(&'a str, &'a str)> {
    let mut primaries = BTreeMap::<&str, usize>::new();
    shards.iter().for_each(|shard| *primaries.entry(shard.primary).or_default() += 1);
    let (crowded, crowd) = primaries.iter().find(|(_, count)| **count * 2 >= shards.len())?;
    let (mut seen, mut queue) = (BTreeSet::from([*crowded]), VecDeque::from([*crowded]));
    while let Some(from) = queue.pop_front() {
        for shard in shards.iter().filter(|shard| shard.primary == from) {
            for to in shard.replicas.iter().filter(|to| seen.insert(to)) {
                if primaries.get(to).unwrap_or(&0) + 1 < *crowd {
                    return Some((&shard.shard, to));
                }
                queue.push_back(to);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(nodes: &[(&'static str, &'static str)]) -> Vec<String> {
        let placed = |(shard, (primary, replica)): (usize, &(&'static str, &'static str))| Placement {
            shard: shard.to_string(),
            primary,
            replicas: vec![*replica],
        };
        let mut shards: Vec<Placement> = nodes.iter().enumerate().map(placed).collect();
        let next = || {
            let name = next_move(&shards)?.0.to_owned();
            let shard = shards.iter_mut().find(|it| it.shard == name)?;
            std::mem::swap(&mut shard.primary, &mut shard.replicas[0]);
            Some(name)
        };
        std::iter::from_fn(next).take(9).collect()
    }

    #[test]
    fn another_shard_makes_room_first_and_nothing_moves_in_vain() {
        assert_eq!(moves(&[("a", "c"), ("b", "a"), ("b", "a")]), ["0", "1"]);
        assert!(moves(&[("a", "b"), ("b", "a"), ("b", "a")]).is_empty());
        assert!(moves(&[("a", "b"), ("b", "c"), ("c", "a")]).is_empty());
    }
}
