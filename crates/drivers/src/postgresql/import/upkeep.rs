//! What a primary that is not importing does about imports: it is the source in an online upgrade, or cleans up after one.

use std::time::Duration;

use postgres_protocol::escape::escape_identifier;
use tokio::time::{sleep, timeout};

use super::{NAME_IN_UPGRADE, guards, source::local};
use crate::postgresql::{
    Result,
    accounts::REPLICATOR,
    session::{DEADLINE, Session},
};

/// It leaves the processor to a new primary's first commits.
const HEAD_START: Duration = Duration::from_secs(1);
const AFTER_ERRORS: Duration = Duration::from_secs(5);
/// A role has this setting for as long as it is a superuser for an import's sake.
const ELEVATED: &str = "SELECT pg_get_userbyid(setrole)::text FROM pg_db_role_setting \
    WHERE setrole <> 0 AND setdatabase = 0 AND 'ballast.importing=on' = ANY (setconfig)";

#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    BeSource,
    CleanUp,
}

pub async fn keep_trying(duty: Duty) {
    if duty == Duty::CleanUp {
        sleep(HEAD_START).await;
    }
    while let Err(error) = perform(duty).await {
        tracing::warn!(%error, "could not prepare for an import, or clean up after one");
        sleep(AFTER_ERRORS).await;
    }
}

async fn perform(duty: Duty) -> Result<()> {
    let session = local("postgres").await?;
    drop_subscriptions(&session).await?;
    if duty == Duty::BeSource {
        return elevate(&session, REPLICATOR).await;
    }
    let has_slots = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE starts_with(slot_name, $1))";
    if !session.rows(ELEVATED, &[]).await?.is_empty() || session.value(has_slots, &[NAME_IN_UPGRADE]).await? {
        // A new member may still be at work, and would put back what is removed.
        session.execute(&format!("ALTER ROLE {REPLICATOR} NOSUPERUSER")).await?;
        session.rows("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1 AND datid IS NOT NULL", &[REPLICATOR]).await?;
        guards::drop_slots(&session, NAME_IN_UPGRADE).await?;
        for database in session.databases().await? {
            guards::remove(&local(&database).await?, NAME_IN_UPGRADE).await?;
        }
        revoke_elevations(&session).await?;
    }
    Ok(())
}

/// Makes it a superuser, if it is none.
pub async fn elevate(session: &Session, role: &str) -> Result<()> {
    if session
        .value("SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND NOT rolsuper)", &[role])
        .await?
    {
        let role = escape_identifier(role);
        session
            .execute(&format!("ALTER ROLE {role} SUPERUSER; ALTER ROLE {role} SET ballast.importing = on"))
            .await?;
    }
    Ok(())
}

pub async fn revoke_elevations(session: &Session) -> Result<()> {
    for role in session.column::<String>(ELEVATED, &[]).await?.iter().map(|it| escape_identifier(it)) {
        session
            .execute(&format!("ALTER ROLE {role} NOSUPERUSER; ALTER ROLE {role} RESET ballast.importing"))
            .await?;
    }
    Ok(())
}

/// Returns the import's subscriptions, each with a session in its database.
async fn subscriptions(session: &Session) -> Result<Vec<(String, Session)>> {
    let all =
        "SELECT subname::text, datname::text FROM pg_subscription JOIN pg_database it ON it.oid = subdbid";
    let mut found = Vec::new();
    for row in session.rows(all, &[]).await? {
        if super::is_slot(row.try_get(0)?) {
            found.push((row.try_get(0)?, local(row.try_get(1)?).await?));
        }
    }
    Ok(found)
}

/// Returns once their workers have ended, with a session in each one's database.
pub async fn disable_subscriptions() -> Result<Vec<Session>> {
    // One that is connecting to a source that is gone would not notice for long.
    let has_ended = "SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_subscription WHERE subname = $1 AND pid IS NOT NULL";
    let mut sessions = Vec::new();
    for (name, session) in subscriptions(&local("postgres").await?).await? {
        session.execute(&format!("ALTER SUBSCRIPTION {name} DISABLE")).await?;
        timeout(DEADLINE, session.until(has_ended, &[&name])).await??;
        sessions.push(session);
    }
    Ok(sessions)
}

/// The source is not asked.
pub async fn drop_subscriptions(session: &Session) -> Result<()> {
    for (name, session) in subscriptions(session).await? {
        session
            .execute(&format!(
                "ALTER SUBSCRIPTION {name} DISABLE; ALTER SUBSCRIPTION {name} SET (slot_name = NONE)"
            ))
            .await?;
        session.execute(&format!("DROP SUBSCRIPTION {name}")).await?;
    }
    Ok(())
}
