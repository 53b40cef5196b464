//! Bringing the seats into line with the engine's own list.

use ballast_model::ensemble::{Entry, Roll, Seat};

use super::Census;

/// An older one could lack a member that has joined since.
pub fn current(census: Census<'_>) -> Option<&Roll> {
    let mut rolls = census.ensemble.seats.iter().filter_map(|seat| census.server(seat)?.1.roll.as_ref());
    rolls.find(|roll| roll.stamp == census.assignment.stamp)
}

pub fn reconcile(census: Census, roll: &Roll) -> Vec<Seat> {
    let known = &census.ensemble.seats;
    let is_new = |entry: &&Entry| known.iter().all(|seat| seat.id.as_ref() != Some(&entry.id));
    let mut new: Vec<&Entry> = roll.entries.iter().filter(is_new).collect();
    let follow = |seat: &Seat| match &seat.id {
        Some(id) => {
            roll.entries.iter().find(|it| it.id == *id).map(|it| Seat { votes: it.votes, ..seat.clone() })
        }
        // A joiner never takes an entry that votes: whoever had it may have voted.
        None => {
            let entry = new.extract_if(.., |it| it.name == seat.name && it.votes == seat.votes).next();
            Some(Seat { id: entry.map(|it| it.id.clone()), ..seat.clone() })
        }
    };
    let mut seats: Vec<Seat> = known.iter().filter_map(follow).collect();
    let stranger =
        |it: &Entry| Seat { name: it.name.clone(), id: Some(it.id.clone()), votes: it.votes, holder: None };
    seats.extend(new.into_iter().map(stranger));
    seats
}
