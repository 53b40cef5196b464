//! The replication channel on which a primary follows its import's source.

use tokio::time::Instant;

use crate::{
    import::Job,
    mysql::{
        Result,
        gtid::Gtids,
        session::{Session, literal, pause},
    },
};

const CHANNEL: &str = "FOR CHANNEL 'import'";
const NO_SUCH_CHANNEL: u16 = 3074;
const SOURCE_LACKS_LOG: u32 = 13114;

pub enum Trouble {
    /// It may pass.
    Unreachable(String),
    /// Only a new copy helps.
    Broken(String),
}

/// The password is not stored, so only the agent can start it.
pub async fn start(session: &Session, job: &Job, is_encrypted: bool) -> Result<()> {
    let source = &job.import.source;
    forget_source(session).await?;
    session.run([
        // The source must never take this server's acknowledgement for one of its own replicas'.
        "SET GLOBAL rpl_semi_sync_replica_enabled = 0, sync_relay_log = 10000".to_owned(),
        format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = {}, SOURCE_PORT = {}, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = {}, \
             GET_SOURCE_PUBLIC_KEY = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400, SOURCE_HEARTBEAT_PERIOD = 2 {CHANNEL}",
            literal(&source.host), source.port, u8::from(is_encrypted)
        ),
        // The copy lacks the tables of the source's provider. A filter on all of `mysql` would also drop changes to accounts.
format!("CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE = ('mysql.rds%', 'mysql.heartbeat', 'mysql.ballast%') {CHANNEL}"),
        format!("START REPLICA USER = {} PASSWORD = {} {CHANNEL}", literal(&source.user), literal(job.password.expose())),
    ]).await
}

/// A clone has its primary's channel, and a former primary its own.
pub async fn forget_source(session: &Session) -> Result<()> {
    match session.run([format!("STOP REPLICA {CHANNEL}"), format!("RESET REPLICA ALL {CHANNEL}")]).await {
        Err(error) if error.code() == Some(NO_SUCH_CHANNEL) => Ok(()),
        outcome => outcome,
    }
}

/// Returns once all that has been received is applied, or the applier has stopped.
pub async fn finish_applying(session: &Session) -> Result<()> {
    match session.run([format!("STOP REPLICA IO_THREAD {CHANNEL}")]).await {
        Err(error) if error.code() == Some(NO_SUCH_CHANNEL) => return Ok(()),
        outcome => outcome?,
    }
    let started = Instant::now();
    loop {
        let row = session.row(&format!("SHOW REPLICA STATUS {CHANNEL}")).await?;
        if row.is("Replica_SQL_Running", "No")?
            || row.get::<Gtids>("Executed_Gtid_Set")?.contains(&row.get("Retrieved_Gtid_Set")?)
        {
            return Ok(());
        }
        pause(started).await;
    }
}

pub async fn trouble(session: &Session) -> Result<Option<Trouble>> {
    let row = session.row(&format!("SHOW REPLICA STATUS {CHANNEL}")).await?;
    Ok(match (row.get::<u32>("Last_SQL_Errno")?, row.get::<u32>("Last_IO_Errno")?) {
        (0, 0) if row.is("Replica_SQL_Running", "No")? || row.is("Replica_IO_Running", "No")? => {
            Some(Trouble::Unreachable("the replication was stopped".into()))
        }
        (0, 0) => None,
        (0, SOURCE_LACKS_LOG) => Some(Trouble::Broken(row.get("Last_IO_Error")?)),
        (0, _) => Some(Trouble::Unreachable(row.get("Last_IO_Error")?)),
        // The server's own words would repeat users' rows and statements.
        (code, _) => Some(Trouble::Broken(format!(
            "a change cannot be applied, with error {code}; the primary's log says more"
        ))),
    })
}
