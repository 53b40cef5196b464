//! What an agent can do beyond those of the first release.
//!
//! Upgrading Ballast replaces no database pod, so the operator meets agents of every age. A feature or a fix
//! that works only with a newer agent gets a variant here, and status names the pods that lack it.

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator};

use crate::Engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumIter)]
pub enum Capability {
    CountsFailures,
    DropsLostServers,
    ReadsLongRecords,
    RestoresAccounts,
    RefusesOptions,
    KeepsEvents,
    KeepsLogicalSlots,
    KeepsTablespaces,
    KeepsArchiveWhole,
    CarriesSettings,
    TellsBusyFromDead,
    LogsIn,
    ChecksForUpgrade,
    UpgradesOnline,
    /// Announced by an agent that is newer than the operator.
    #[serde(other)]
    #[strum(disabled)]
    Unknown,
}

impl Capability {
    /// What the agent of this release announces.
    pub fn known() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    /// What an agent without it cannot do, as the end of "it cannot …". `None` if the engine has no use for it.
    pub fn purpose(self, engine: Engine) -> Option<&'static str> {
        match (self, engine) {
            (Self::CountsFailures, Engine::PgBouncer | Engine::Declared) => None,
            (Self::CountsFailures, _) => {
                Some("tell Ballast that a member with damaged files needs a rebuild")
            }
            (Self::DropsLostServers, Engine::PgBouncer) => {
                Some("disconnect the clients that wait for a lost server")
            }
            (Self::RefusesOptions, Engine::PgBouncer) => {
                Some("refuse a connection whose options it would drop")
            }
            (Self::KeepsEvents, Engine::Mysql) => {
                Some("keep scheduled events running through a change of primary")
            }
            (Self::KeepsLogicalSlots, Engine::Postgresql) => {
                Some("keep every logical slot through a change of primary")
            }
            (Self::KeepsTablespaces, Engine::Postgresql) => Some("back up a tablespace"),
            (Self::KeepsArchiveWhole, Engine::Postgresql | Engine::Mysql) => {
                Some("keep the archive whole through a burst of writes or a fresh copy")
            }
            (Self::CarriesSettings, Engine::Postgresql) => Some("pass ALTER SYSTEM on to replicas"),
            (Self::CarriesSettings, Engine::Mysql) => {
                Some("pass SET PERSIST or an unlogged dump on to replicas")
            }
            (Self::CarriesSettings, Engine::Redis | Engine::RedisCluster) => {
                Some("pass users on to other members")
            }
            (Self::TellsBusyFromDead, Engine::RedisSentinel | Engine::RedisCluster) => {
                Some("tell a busy primary from a dead one")
            }
            (Self::ChecksForUpgrade, Engine::Mysql) => Some("check its data for a later series"),
            (Self::UpgradesOnline, Engine::Postgresql) => Some("be upgraded online"),
            (Self::LogsIn, Engine::Etcd) => Some("work with authentication on"),
            (Self::LogsIn, Engine::ZooKeeper) => Some("work with sessionRequireClientSASLAuth"),
            (Self::ReadsLongRecords, Engine::ZooKeeper) => {
                Some("let its server read a transaction of over 1 MiB")
            }
            (
                Self::RestoresAccounts,
                Engine::Postgresql
                | Engine::Mysql
                | Engine::Redis
                | Engine::RedisSentinel
                | Engine::RedisCluster,
            ) => Some("put back an account that a statement has changed"),
            _ => None,
        }
    }
}
