//! Whether a primary's databases have what they need of its image. A restore, a clone or an edit may have changed that.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::Code;
use ballast_protocol::member::Health;
use tokio::{sync::watch, time::sleep};

use super::{Postgresql, Result, accounts::AGENT, layout::SOCKET_DIR, session::Session};
use crate::task::Task;

/// Spilo puts these into every cluster, for its own monitoring. No application's data rests on them.
pub const SPILO_EXTENSIONS: [&str; 4] = ["pg_auth_mon", "pg_cron", "pg_stat_kcache", "set_user"];
/// A catalog may also name a version of a module that the image no longer has, as TimescaleDB's do.
pub const MISSING_EXTENSIONS: &str = "SELECT extname::text FROM pg_extension e \
    WHERE extname NOT IN (SELECT name FROM pg_available_extensions) OR EXISTS (SELECT FROM pg_config, \
    (SELECT DISTINCT substring(probin from '^\\$libdir(/.*?)(?:\\.so)?$') AS file FROM pg_depend JOIN pg_proc p ON objid = p.oid \
    WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_extension'::regclass AND refobjid = e.oid) modules \
    WHERE name = 'PKGLIBDIR' AND file IS NOT NULL AND (pg_stat_file(setting || file || '.so', true)).size IS NULL)";
/// Before 15, only the collation of the same name as the database's says what it was made with.
const COLLATIONS: &str = "SELECT DISTINCT format('%s was %s, and is %s here', collname, collversion, actual) \
    FROM pg_collation, pg_collation_actual_version(oid) actual WHERE collversion <> actual AND \
    (oid IN (SELECT unnest(indcollation::oid[]) FROM pg_index) OR current_setting('server_version_num')::int < 150000 AND \
    replace(lower(collname), '-', '') = (SELECT replace(lower(datcollate), '-', '') FROM pg_database WHERE datname = current_database()))";
const OWN_COLLATION: &str = "SELECT format('its own was %s, and is %s here', datcollversion, actual) \
    FROM pg_database, pg_database_collation_actual_version(oid) actual WHERE datname = current_database() AND datcollversion <> actual";

/// It leaves the processor to a new primary's first commits.
const HEAD_START: Duration = Duration::from_secs(5);
/// The image cannot change under a running agent, so only what was found is looked at again.
const AGAIN_AFTER: Duration = Duration::from_secs(20);

/// The queries for the collations that have changed in a database.
pub fn changed_collations(major: u32) -> impl Iterator<Item = &'static str> {
    [COLLATIONS].into_iter().chain((major >= 15).then_some(OWN_COLLATION))
}

type Findings = BTreeMap<Code, String>;

pub struct Audit {
    findings: watch::Receiver<Findings>,
    _task: Task,
}

impl Postgresql {
    pub(super) fn run_audit(&mut self, health: &Health) -> Findings {
        if !matches!(health, Health::Primary { .. }) || !self.settings.open || self.layout.borrowed.exists() {
            self.audit = None;
            return Findings::new();
        }
        let audit = self.audit.get_or_insert_with(|| {
            let (sender, findings) = watch::channel(Findings::new());
            Audit {
                findings,
                _task: Task::spawn(keep_auditing(self.layout.data_major().unwrap_or_default(), sender)),
            }
        });
        let mut findings = audit.findings.borrow().clone();
        if let Some((module, symbol)) = self.unloadable.last_key_value() {
            findings.insert(
                Code::ExtensionMissing,
                format!("{module} needs {symbol}, which this patch of PostgreSQL lacks"),
            );
        }
        findings
    }
}

async fn keep_auditing(major: u32, outcome: watch::Sender<Findings>) {
    sleep(HEAD_START).await;
    loop {
        match audit(major).await {
            Ok(findings) if findings.is_empty() => return drop(outcome.send_replace(findings)),
            Ok(findings) => drop(outcome.send_replace(findings)),
            Err(error) => {
                tracing::debug!(%error, "could not look at the databases' extensions and collations")
            }
        }
        sleep(AGAIN_AFTER).await;
    }
}

async fn audit(major: u32) -> Result<Findings> {
    let databases = Session::local(AGENT).await?.databases().await?;
    let (mut missing, mut changed) = (Vec::new(), Vec::new());
    for database in databases {
        let session = Session::at(SOCKET_DIR.as_ref(), AGENT, &database).await?;
        let mut names = session.column::<String>(MISSING_EXTENSIONS, &[]).await?;
        names.retain(|it| !SPILO_EXTENSIONS.contains(&it.as_str()));
        missing
            .extend(names.iter().map(|name| format!("{database} has {name}, which the server cannot load")));
        for query in changed_collations(major) {
            let changes = session.column::<String>(query, &[]).await?;
            changed.extend(changes.iter().map(|change| format!("{database} ({change})")));
        }
    }
    let found = [(Code::ExtensionMissing, missing), (Code::CollationChanged, changed)].into_iter();
    Ok(found.filter(|(_, lines)| !lines.is_empty()).map(|(code, lines)| (code, lines.join("; "))).collect())
}
