//! The accounts with which replicas follow.
//!
//! MySQL counts any replica's acknowledgement. So a primary gives each member an account for its
//! epoch, and each witness a second one. A replica acknowledges only when it is logged in with that,
//! and cannot log in at all to the primary of another epoch. None of these is replicated.

use std::{collections::BTreeSet, time::Duration};

use ballast_member::Acks;
use ballast_model::{Assignment, Epoch, Incarnation};
use tokio::time::Instant;

use super::{
    Result,
    contact::Sessions,
    door::{self, Thread},
    grant_tables,
    own_accounts::UNLIMITED,
    password::Hash,
    session::{identifier, pause},
};

pub const PREFIX: &str = "bl_";
pub const ROLE: &str = "ballast_follower";
/// For a login that began before its account was dropped.
const LOGIN_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub member: Incarnation,
    pub epoch: Epoch,
    pub acknowledges: bool,
}

impl Seat {
    pub fn account(&self) -> String {
        format!(
            "{PREFIX}{}_{:x}_{}",
            self.member,
            self.epoch.0,
            if self.acknowledges { "ack" } else { "log" }
        )
    }

    pub fn of(account: &str) -> Option<Self> {
        let mut parts = account.strip_prefix(PREFIX)?.split('_');
        let (member, epoch) = (parts.next()?.into(), Epoch(u32::from_str_radix(parts.next()?, 16).ok()?));
        let seat = Self { member, epoch, acknowledges: parts.next()? == "ack" };
        (seat.account() == account).then_some(seat)
    }
}

pub fn all<'a>(
    members: impl IntoIterator<Item = &'a Incarnation>,
    epoch: Epoch,
    acknowledges: bool,
) -> BTreeSet<Seat> {
    members.into_iter().map(|member| Seat { member: member.clone(), epoch, acknowledges }).collect()
}

/// Those of a primary that waits for these acknowledgements.
pub fn wanted(assignment: &Assignment, primary: &Incarnation, acks: &Acks) -> BTreeSet<Seat> {
    let others = assignment.members.values().filter(|it| *it != primary);
    &all(others, acks.epoch, false) | &all(acks.from.iter().filter(|_| acks.copies > 0), acks.epoch, true)
}

async fn existing(sessions: &Sessions) -> Result<BTreeSet<Seat>> {
    Ok(grant_tables::accounts(&sessions.work).await?.keys().filter_map(|name| Seat::of(name)).collect())
}

pub async fn provide(sessions: &Sessions, wanted: &BTreeSet<Seat>, hash: &Hash) -> Result<()> {
    let existing = existing(sessions).await?;
    let missing: Vec<String> = wanted
        .difference(&existing)
        .map(|it| format!("{} {}", identifier(&it.account()), hash.clause()))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let create = format!("CREATE USER {} DEFAULT ROLE {ROLE} {UNLIMITED}", missing.join(", "));
    door::unguarded(sessions, sessions.work.run([create])).await
}

/// When this returns, nobody is connected in such a seat, or can be.
pub async fn withdraw(sessions: &Sessions, is_unwanted: impl Fn(&Seat) -> bool) -> Result<()> {
    let existing = existing(sessions).await?;
    let unwanted: Vec<String> =
        existing.iter().filter(|it| is_unwanted(it)).map(|it| identifier(&it.account())).collect();
    let mut unknown = BTreeSet::new();
    if !unwanted.is_empty() {
        door::unguarded(sessions, sessions.work.run([format!("DROP USER {}", unwanted.join(", "))])).await?;
        unknown = logging_in(sessions).await?;
    }
    let started = Instant::now();
    while !unknown.is_empty() && started.elapsed() < LOGIN_PATIENCE {
        pause(started).await;
        unknown = &unknown & &logging_in(sessions).await?;
    }
    let is_seated = |thread: &Thread| Seat::of(&thread.user).is_some_and(|seat| is_unwanted(&seat));
    door::evict(&sessions.work, |thread| unknown.contains(&thread.id) || is_seated(thread)).await
}

async fn logging_in(sessions: &Sessions) -> Result<BTreeSet<u64>> {
    Ok(door::threads(&sessions.watch).await?.iter().filter(|it| it.is_logging_in()).map(|it| it.id).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seat_fits_an_accounts_name_and_no_users_account_is_taken_for_one() {
        let seat = Seat { member: Incarnation::from_random(1), epoch: Epoch(u32::MAX), acknowledges: true };
        assert!(seat.account().len() <= 32);
        assert_eq!(Seat::of(&seat.account()), Some(seat));
        assert_eq!(Seat::of("bl_shop_1_reader"), None);
    }
}
