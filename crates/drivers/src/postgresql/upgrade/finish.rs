//! What `pg_upgrade` leaves to be done on the new primary, while that serves.

use ballast_model::Lineage;
use ballast_protocol::appointed::UpgradeStatus;
use postgres_protocol::escape::escape_identifier;
use tokio::{sync::watch, time::sleep};

use super::AFTER_AN_OBSTACLE;
use crate::{
    postgresql::{
        Error, Result,
        accounts::AGENT,
        layout::{Layout, SOCKET_DIR},
        session::Session,
    },
    process::{Line, Process},
};

/// From this major on, `pg_upgrade` keeps most statistics.
const KEEPS_STATISTICS: u32 = 18;
const OUTDATED_EXTENSIONS: &str =
    "SELECT name::text FROM pg_available_extensions WHERE installed_version <> default_version";

/// Statistics come first, since queries are slow without them.
pub async fn keep_trying(layout: Layout, lineage: Lineage, status: watch::Sender<Option<UpgradeStatus>>) {
    let note = async |error: Error| {
        status.send_replace(Some(UpgradeStatus::Obstructed(error.to_string())));
        sleep(AFTER_AN_OBSTACLE).await
    };
    while let Err(error) = analyze(&layout).await {
        note(error).await;
    }
    while let Err(error) = update_extensions().await {
        note(error).await;
    }
    status.send_replace(Some(UpgradeStatus::Finished(lineage)));
}

async fn analyze(layout: &Layout) -> Result<()> {
    let mut vacuumdb = layout.command("vacuumdb");
    vacuumdb.env(
        "PGOPTIONS",
        "-c statement_timeout=0 -c default_transaction_read_only=off -c synchronous_commit=local",
    );
    vacuumdb.args([
        "--all",
        "--analyze-in-stages",
        "--no-password",
        "--host",
        SOCKET_DIR,
        "--username",
        AGENT,
    ]);
    vacuumdb.args((layout.data_major()? >= KEEPS_STATISTICS).then_some("--missing-stats-only"));
    Ok(Process::spawn(&mut vacuumdb, |_| Line::Evidence)?.finish("").await?)
}

async fn update_extensions() -> Result<()> {
    let mut failures = Vec::new();
    for database in Session::local(AGENT).await?.databases().await? {
        let connect = || Session::at(SOCKET_DIR.as_ref(), AGENT, &database);
        for name in connect().await?.column::<String>(OUTDATED_EXTENSIONS, &[]).await? {
            // TimescaleDB can be updated only by a session that has not loaded it.
            let update = format!("ALTER EXTENSION {} UPDATE", escape_identifier(&name));
            if let Err(error) = connect().await?.execute_patiently(&update).await {
                failures.push(format!("the extension {name} in {database}: {error}"));
            }
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::Unexpected(failures.join("\n"))) }
}
