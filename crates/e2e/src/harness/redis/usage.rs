//! What Redis's users ordinarily do, and its replication does not provide for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Redis, Server, Topology};
use crate::harness::{Database, Writer, eventually};

/// Over twice the time to suspicion. The server answers nothing for this long, not even `SCRIPT KILL`.
const LONG_SCRIPT: Duration = Duration::from_secs(5);

impl Server {
    /// It is not saved.
    pub async fn make_reader(&self, user: &str, password: &str) -> Result<()> {
        let rules = ["on", &format!(">{password}"), "+keys", "+@connection", "(%R~ledger:* +get)"];
        self.run(&[&["ACL", "SETUSER", user], &rules[..]].concat()).await
    }
}

impl<T: Topology> Database<Redis<T>> {
    pub(super) async fn survives_ordinary_use(&self) -> Result<()> {
        self.survives_a_script_of(LONG_SCRIPT).await?;
        self.edit("users", json!({"app": []})).await?;
        self.running().await?;
        // It is changed the moment before its server is deposed.
        let group = self.first_group().await?;
        self.connect_member(&group.primary().await?).await?.make_reader("reader", "its password").await?;
        if let Some(replica) = group.replicas().await?.first() {
            group.switch_over_to(replica).await?;
        }
        self.is_read_by("reader", "its password").await?;
        self.is_read_by("app", &self.secret("app", "password").await?).await
    }

    /// On every member, the user reads the rows and administers nothing.
    pub async fn is_read_by(&self, user: &str, password: &str) -> Result<()> {
        self.on_every_member(async |session| {
            session.run(&["AUTH", user, password]).await?;
            ensure!(!Redis::<T>::ledger_on(session).await?.is_empty(), "{user} finds no rows");
            ensure!(session.run(&["CONFIG", "GET", "port"]).await.is_err(), "{user} may administer");
            Ok(())
        })
        .await
    }

    /// The first group's primary stays, and keeps what is written the moment that the script ends.
    pub async fn survives_a_script_of(&self, length: Duration) -> Result<()> {
        let group = self.first_group().await?;
        let epoch = group.assignment().await?.epoch();
        let session = self.connect_member(&group.primary().await?).await?;
        let writer = Writer::start_within::<Redis<T>>(self.application().await?, length * 4).await?;
        // A script has no clock in every version, so it runs until it is killed.
        let (killer, began) = (session.peer(&session.address).await?, Instant::now());
        let kill = eventually("the script to have run its time", async || {
            ensure!(began.elapsed() >= length, "it has not");
            killer.run(&["SCRIPT", "KILL"]).await
        });
        let (end, killed) = tokio::join!(session.run(&["EVAL", "while true do end", "0"]), kill);
        killed?;
        ensure!(
            end.as_ref().is_err_and(|it| format!("{it:#}").contains("killed")),
            "the script ended with {end:?}"
        );
        writer.more(100).await?;
        writer.verify(self).await?;
        let primary_changes = group.component().await?.record.context("no record")?.primary_changes;
        let failover = primary_changes.iter().find(|it| it.epoch > epoch && it.cause.is_failure());
        ensure!(failover.is_none(), "a busy primary was replaced: {failover:?}");
        Ok(())
    }
}
