//! One database on both servers, and what its subscription does not carry: sequences and materialized views.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, timeout};

use super::source::{Source, local};
use crate::postgresql::{Error, Result, session::Session};

/// A worker that fails is started again at once, so one that lasts this long is well.
const WORKER_PATIENCE: Duration = Duration::from_secs(15);

const QUICK_REFRESH: Duration = Duration::from_millis(500);

/// The source tells a worker where its log ends only if the last record there was not for that worker.
const HAS_APPLIED: &str = "SELECT EXISTS (SELECT FROM pg_stat_subscription LEFT JOIN pg_replication_origin_status ON external_id = 'pg_' || subid \
    WHERE subname = $1 AND relid IS NULL AND greatest(latest_end_lsn, remote_lsn) >= $2::pg_lsn)";
const READ_SEQUENCES: &str = "SELECT coalesce(string_agg(format(\
    'SELECT format(''SELECT setval(to_regclass(%%L), %%s, %%L);'', %L, last_value, is_called) FROM %s;', oid::regclass, oid::regclass), '' ORDER BY oid), '') \
    FROM pg_class WHERE relkind = 'S' AND relpersistence <> 't'";
/// Each refresh writes the view's row in the catalog again.
const VIEWS: &str = "SELECT format('REFRESH MATERIALIZED VIEW %s WITH %s DATA', oid::regclass, CASE WHEN NOT relispopulated THEN 'NO' END), xmin::text \
    FROM pg_class WHERE relkind = 'm' ORDER BY oid";

/// The version of each materialized view, by the statement that refreshes it.
pub type Views = BTreeMap<String, String>;

pub struct Link {
    pub database: String,
    pub slot: String,
    pub source: Session,
    pub target: Session,
    /// The statements that last set the copy's sequences.
    sequences: String,
    views: Views,
    /// The last refresh of a view was seen to end soon.
    is_refresh_quick: bool,
}

impl Link {
    /// `views` are those that the copy is known to have.
    pub async fn open(source: &Source, database: &str, slot: String, views: Views) -> Result<Self> {
        let (source, target) = tokio::try_join!(source.session(database), local(database))?;
        Ok(Self {
            database: database.into(),
            slot,
            source,
            target,
            sequences: String::new(),
            views,
            is_refresh_quick: false,
        })
    }

    pub async fn has_slot(&self) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT FROM pg_replication_slots it WHERE slot_name = $1 AND to_jsonb(it) ->> 'wal_status' IS DISTINCT FROM 'lost')";
        self.source.value(query, &[&self.slot]).await
    }

    /// Returns once all that the source has flushed by now is applied.
    pub async fn catch_up(&self) -> Result<()> {
        self.apply_up_to(&self.source.value::<String>("SELECT pg_current_wal_flush_lsn()::text", &[]).await?)
            .await
    }

    pub async fn apply_up_to(&self, position: &str) -> Result<()> {
        let worker = async || {
            self.target
                .value::<Option<i32>>(
                    "SELECT min(pid) FROM pg_stat_subscription WHERE subname = $1",
                    &[&self.slot],
                )
                .await
        };
        let mut before = None;
        loop {
            if let Ok(outcome) =
                timeout(WORKER_PATIENCE, self.target.until(HAS_APPLIED, &[&self.slot, position])).await
            {
                return outcome;
            }
            let now = worker().await?;
            if now.is_none() || before.replace(now).is_some_and(|it| it != now) {
                return Err(Error::Subscription(self.database.clone()));
            }
        }
    }

    /// Clients wait during a cut-over, so that must not begin with a long refresh.
    pub async fn check_views(&self) -> Result<()> {
        let is_due = views(&self.source)
            .await?
            .iter()
            .any(|(refresh, version)| self.views.get(refresh) != Some(version));
        match is_due && !self.is_refresh_quick {
            true => Err(Error::Unexpected(format!(
                "a materialized view in {} has just been refreshed",
                self.database
            ))),
            false => Ok(()),
        }
    }

    pub async fn mirror(&mut self) -> Result<()> {
        let reading: String = self.source.value(READ_SEQUENCES, &[]).await?;
        let rows = self.source.simple_rows(&reading).await?;
        let sequences: String = rows.iter().filter_map(|row| row.get(0)).collect();
        if sequences != self.sequences {
            self.target.execute(&sequences).await?;
            self.sequences = sequences;
        }
        for (refresh, version) in views(&self.source).await? {
            if self.views.get(&refresh) != Some(&version) {
                // The copy must have all the rows that the source computed it from.
                self.catch_up().await?;
                self.is_refresh_quick = false;
                let started = Instant::now();
                self.target.execute_patiently(&refresh).await?;
                self.is_refresh_quick = started.elapsed() < QUICK_REFRESH;
                self.views.insert(refresh, version);
            }
        }
        Ok(())
    }
}

/// In the order of their creation.
pub async fn views(source: &Session) -> Result<Vec<(String, String)>> {
    source.rows(VIEWS, &[]).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// For a source that cannot be asked: rows may have come that are newer than the last look at their sequences.
pub async fn advance_sequences_past_rows(target: &Session) -> Result<()> {
    let statements = "SELECT format('SELECT setval(%L, max(%I)) FROM %s HAVING max(%2$I) >= (SELECT last_value FROM %1$s)', seqrelid::regclass, attname, attrelid::regclass) \
         FROM pg_sequence JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid AND refclassid = classid \
         JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) \
         WHERE seqincrement > 0 AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)";
    target.execute(&target.column::<String>(statements, &[]).await?.join(";")).await
}
