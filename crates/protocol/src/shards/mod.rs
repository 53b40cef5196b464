//! Sharing slots out evenly among shards. It knows neither Kubernetes nor an engine.
//!
//! Nothing is remembered but the moves under way. Everything else is planned afresh from what the
//! shards say that they own, so forming a cluster, growing it and shrinking it are the same thing.

mod giver;

use std::cmp::Reverse;

use ballast_model::{Move, ShardingRecord, Slots};

pub use self::giver::Giver;
use crate::list;

/// What a shard gives away before the spec is read again, so that a change of mind takes effect soon.
const SLOTS_A_ROUND: usize = 1024;

#[derive(Clone, Debug)]
pub struct Shard {
    pub name: String,
    pub leaving: bool,
    /// Absent while it has no primary to say so.
    pub slots: Option<Slots>,
}

#[derive(Debug)]
pub struct Decision {
    /// Nothing may act on it until it is stored.
    pub record: ShardingRecord,
    /// What is under way or awaited.
    pub progress: Option<String>,
}

/// `shards` are in the order of their ordinals, and include none that is retired.
pub fn decide(stored: &ShardingRecord, shards: &[Shard]) -> Decision {
    let mut record = stored.clone();
    let owned = Slots::union(shards.iter().flat_map(|shard| &shard.slots));
    record.moves.retain(|it| !is_finished(it, shards, &owned));
    if record.moves.is_empty() {
        record.retired.extend(spent(shards).map(|shard| shard.name.clone()));
    }
    let active: Vec<&Shard> = shards.iter().filter(|shard| !record.retired.contains(&shard.name)).collect();
    let silent: Vec<&str> =
        active.iter().filter(|it| it.slots.is_none()).map(|it| it.name.as_str()).collect();
    if record.moves.is_empty() && silent.is_empty() {
        record.moves = next_round(&active, &owned);
    }
    let has_work =
        active.iter().any(|shard| shard.leaving || shard.slots.as_ref().is_some_and(Slots::is_empty));
    let progress = match () {
        () if !silent.is_empty() && (has_work || !record.moves.is_empty()) => {
            Some(format!("slots are shared out once {} can say what it owns", list(silent)))
        }
        () if !record.moves.is_empty() => Some(describe(&record.moves, &active, &owned)),
        () if !record.retired.is_empty() => {
            Some(format!("removing {}, which owns nothing", list(&record.retired)))
        }
        () => None,
    };
    Decision { record, progress }
}

/// The giver has let go of them all, and somebody has them. Or nobody has, because a shard lost its
/// volumes on the way: those are then given out afresh.
fn is_finished(planned: &Move, shards: &[Shard], owned: &Slots) -> bool {
    let giver = shards.iter().find(|shard| Some(&shard.name) == planned.from.as_ref());
    let has_let_go =
        giver.is_none_or(|it| it.slots.as_ref().is_some_and(|slots| slots.among(&planned.slots).is_empty()));
    let is_all_known = giver.is_some() && shards.iter().all(|shard| shard.slots.is_some());
    has_let_go && (is_all_known || planned.slots.without(owned).is_empty())
}

/// The leaving shards that own nothing. The others prove that, so a shard that never started can go too.
fn spent(shards: &[Shard]) -> impl Iterator<Item = &Shard> {
    let is_unformed = shards.iter().all(|shard| shard.slots.as_ref().map_or(shard.leaving, Slots::is_empty));
    shards.iter().filter(move |shard| {
        let others = shards.iter().filter(|other| other.name != shard.name).flat_map(|other| &other.slots);
        let claims_nothing = shard.slots.as_ref().is_none_or(Slots::is_empty);
        shard.leaving && claims_nothing && (is_unformed || Slots::union(others).len() == Slots::COUNT)
    })
}

fn count(shard: &Shard) -> usize {
    shard.slots.as_ref().map_or(0, Slots::len)
}

/// Each shard with its share. The odd slots go to those that have most, so that the fewest move.
fn shares<'a>(shards: &[&'a Shard]) -> Vec<(&'a Shard, usize)> {
    let mut staying: Vec<&Shard> = shards.iter().copied().filter(|shard| !shard.leaving).collect();
    staying.sort_by_key(|shard| Reverse(count(shard)));
    let share = |shard: &Shard| match staying.iter().position(|it| it.name == shard.name) {
        Some(rank) => Slots::COUNT / staying.len() + usize::from(rank < Slots::COUNT % staying.len()),
        None => 0,
    };
    shards.iter().map(|shard| (*shard, share(shard))).collect()
}

/// No shard both gives and takes in one round.
fn next_round(shards: &[&Shard], owned: &Slots) -> Vec<Move> {
    let shares = shares(shards);
    let mut lacking: Vec<(&str, usize)> = shares
        .iter()
        .map(|(shard, share)| (shard.name.as_str(), share.saturating_sub(count(shard))))
        .collect();
    let mut unowned = Slots::all().without(owned);
    let mut moves = Vec::new();
    if !unowned.is_empty() {
        for (name, lack) in lacking {
            let slots = unowned.lowest(lack);
            unowned = unowned.without(&slots);
            moves.extend((!slots.is_empty()).then(|| Move { from: None, to: name.to_owned(), slots }));
        }
        return moves;
    }
    for (giver, share) in &shares {
        let Some((taker, lack)) = lacking.iter_mut().min_by_key(|(_, lack)| Reverse(*lack)) else { break };
        let amount = count(giver).saturating_sub(*share).min(*lack).min(SLOTS_A_ROUND);
        *lack -= amount;
        let slots = giver.slots.iter().flat_map(|slots| slots.iter().rev()).take(amount).collect();
        moves.extend((amount > 0).then(|| Move {
            from: Some(giver.name.clone()),
            to: (*taker).to_owned(),
            slots,
        }));
    }
    moves
}

fn describe(moves: &[Move], shards: &[&Shard], owned: &Slots) -> String {
    let surplus: usize =
        shares(shards).into_iter().map(|(shard, share)| count(shard).saturating_sub(share)).sum();
    let routes = moves.iter().map(|it| {
        it.from.as_ref().map_or(format!("to {}", it.to), |from| format!("from {from} to {}", it.to))
    });
    format!("{} slots have yet to move; now {}", surplus + Slots::COUNT - owned.len(), list(routes))
}
