//! The accounts with which replicas follow.
//!
//! MySQL counts any replica's acknowledgement. So a primary gives each member an account for its
//! epoch, and each synchronous replica a second one. A replica acknowledges only when it is logged in with the second,
//! and cannot log in at all to the primary of another epoch. None of these accounts is replicated.

use std::{collections::BTreeSet, time::Duration};

use ballast_model::{Epoch, Incarnation};
use ballast_protocol::{Assignment, appointed::Acks};
use tokio::time::Instant;

use super::{
    Result,
    client_gate::{self, Thread},
    contact::Sessions,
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
pub struct ReplicationAccount {
    pub member: Incarnation,
    pub epoch: Epoch,
    pub acknowledges: bool,
}

impl ReplicationAccount {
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
        let replication_account = Self { member, epoch, acknowledges: parts.next()? == "ack" };
        (replication_account.account() == account).then_some(replication_account)
    }
}

pub fn all<'a>(
    members: impl IntoIterator<Item = &'a Incarnation>,
    epoch: Epoch,
    acknowledges: bool,
) -> BTreeSet<ReplicationAccount> {
    members
        .into_iter()
        .map(|member| ReplicationAccount { member: member.clone(), epoch, acknowledges })
        .collect()
}

/// The accounts that a primary needs when it waits for these acknowledgements.
pub fn wanted(assignment: &Assignment, primary: &Incarnation, acks: &Acks) -> BTreeSet<ReplicationAccount> {
    let others = assignment.members.values().filter(|it| *it != primary);
    &all(others, acks.epoch, false) | &all(acks.from.iter().filter(|_| acks.copies > 0), acks.epoch, true)
}

async fn existing(sessions: &Sessions) -> Result<BTreeSet<ReplicationAccount>> {
    Ok(grant_tables::accounts(&sessions.work)
        .await?
        .keys()
        .filter_map(|name| ReplicationAccount::of(name))
        .collect())
}

pub async fn provide(sessions: &Sessions, wanted: &BTreeSet<ReplicationAccount>, hash: &Hash) -> Result<()> {
    let existing = existing(sessions).await?;
    let missing: Vec<String> = wanted
        .difference(&existing)
        .map(|it| format!("{} {}", identifier(&it.account()), hash.clause()))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let create = format!("CREATE USER {} DEFAULT ROLE {ROLE} {UNLIMITED}", missing.join(", "));
    client_gate::unguarded(sessions, sessions.work.run([create])).await
}

/// Drops the unwanted accounts. When this returns, nobody is connected with one of them, or can connect.
pub async fn withdraw(sessions: &Sessions, is_unwanted: impl Fn(&ReplicationAccount) -> bool) -> Result<()> {
    let existing = existing(sessions).await?;
    let unwanted: Vec<String> =
        existing.iter().filter(|it| is_unwanted(it)).map(|it| identifier(&it.account())).collect();
    let mut unknown = BTreeSet::new();
    if !unwanted.is_empty() {
        client_gate::unguarded(sessions, sessions.work.run([format!("DROP USER {}", unwanted.join(", "))]))
            .await?;
        unknown = logging_in(sessions).await?;
    }
    let started = Instant::now();
    while !unknown.is_empty() && started.elapsed() < LOGIN_PATIENCE {
        pause(started).await;
        unknown = &unknown & &logging_in(sessions).await?;
    }
    let has_account = |thread: &Thread| {
        ReplicationAccount::of(&thread.user)
            .is_some_and(|replication_account| is_unwanted(&replication_account))
    };
    client_gate::evict(&sessions.work, |thread| unknown.contains(&thread.id) || has_account(thread)).await
}

async fn logging_in(sessions: &Sessions) -> Result<BTreeSet<u64>> {
    Ok(client_gate::threads(&sessions.watch)
        .await?
        .iter()
        .filter(|it| it.is_logging_in())
        .map(|it| it.id)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_fits_mysqls_limit_and_no_users_account_is_taken_for_one() {
        let replication_account = ReplicationAccount {
            member: Incarnation::from_random(1),
            epoch: Epoch(u32::MAX),
            acknowledges: true,
        };
        assert!(replication_account.account().len() <= 32);
        assert_eq!(ReplicationAccount::of(&replication_account.account()), Some(replication_account));
        assert_eq!(ReplicationAccount::of("bl_shop_1_reader"), None);
    }
}
