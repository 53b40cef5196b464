//! What a member asks of the primary before it follows, rewinds or copies.

use std::process::Stdio;

use ballast_model::{Epoch, Password};
use ballast_protocol::appointed::Upstream;
use tokio::time::timeout;
use tokio_postgres::{error::SqlState, types::PgLsn};

use super::{
    Error, Postgresql, Result,
    config::conninfo,
    session::{DEADLINE, Session},
    timelines::{self, Timelines},
    wal,
};
use crate::Context;

pub struct Facts {
    pub system_identifier: u64,
    pub flushed: u64,
    /// Where the log that it still has begins.
    pub oldest: u64,
    pub history: Timelines,
}

pub fn replication_password(context: &Context) -> Result<&Password> {
    context
        .replication_password
        .as_ref()
        .ok_or_else(|| Error::Unexpected("the operator has not sent the replication password".into()))
}

impl Postgresql {
    /// Fails unless this is the primary of the epoch.
    pub(super) async fn reach(&self, upstream: &Upstream, context: &Context) -> Result<Facts> {
        let (password, question) = (replication_password(context)?, question(upstream.epoch));
        let answer = match Session::remote(upstream.address, password, context.primary_has_tls).await {
            Ok(primary) => primary.value(&question, &[]).await?,
            // Commits that wait for this very member may hold every ordinary connection.
            Err(Error::Sql(error)) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) => {
                self.ask_as_receiver(
                    &conninfo(upstream.address, context.primary_has_tls),
                    password,
                    &question,
                )
                .await?
            }
            Err(error) => return Err(error),
        };
        parse(&answer, upstream.epoch).ok_or_else(|| {
            Error::Unexpected(format!("{} does not write timeline {}", upstream.address, upstream.epoch))
        })
    }

    /// Replication connections have a limit of their own. The client library cannot make one.
    async fn ask_as_receiver(&self, conninfo: &str, password: &Password, question: &str) -> Result<String> {
        let target = format!("{conninfo} replication=database");
        let mut psql = self.layout.command("psql");
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--no-password"]);
        psql.args(["--dbname", &target, "--command", question]).env("PGPASSWORD", password.expose());
        let output = timeout(DEADLINE, psql.stdin(Stdio::null()).kill_on_drop(true).output()).await??;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(Error::Unexpected(String::from_utf8_lossy(&output.stderr).into_owned())),
        }
    }
}

fn question(epoch: Epoch) -> String {
    let history = match epoch {
        Epoch(1) => "''".to_owned(),
        later => format!("encode(pg_read_binary_file('pg_wal/{}'), 'escape')", timelines::file_name(later)),
    };
    format!(
        "SELECT concat_ws(' ', left(pg_walfile_name(pg_current_wal_lsn()), 8), pg_current_wal_flush_lsn(), \
         (SELECT system_identifier FROM pg_control_system()), \
         (SELECT name FROM pg_ls_waldir() WHERE length(name) = 24 ORDER BY substr(name, 9) COLLATE \"C\" LIMIT 1), \
         {history})"
    )
}

fn parse(answer: &str, epoch: Epoch) -> Option<Facts> {
    let mut words = answer.splitn(5, ' ');
    u32::from_str_radix(words.next()?, 16).ok().filter(|timeline| *timeline == epoch.0)?;
    Some(Facts {
        flushed: words.next()?.parse::<PgLsn>().ok()?.into(),
        system_identifier: words.next()?.parse::<i64>().ok()?.cast_unsigned(),
        oldest: wal::segment_start(words.next()?)?,
        history: Timelines::parse(epoch, words.next()?).ok()?,
    })
}
