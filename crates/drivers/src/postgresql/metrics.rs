//! PostgreSQL's metrics, as postgres_exporter names them.

use ballast_metrics::Readings;

use super::{BackupSource, Result};

/// Each column that is a number becomes `<stem>_<column>`, and each that is text a label.
struct Source {
    stem: &'static str,
    counts: bool,
    query: &'static str,
}

const SOURCES: [Source; 10] = [
    Source {
        stem: "pg_stat_database",
        counts: true,
        query: "SELECT datid::text, datname::text, xact_commit::float8, xact_rollback::float8, blks_read::float8, blks_hit::float8, \
                tup_returned::float8, tup_fetched::float8, tup_inserted::float8, tup_updated::float8, tup_deleted::float8, \
                conflicts::float8, temp_files::float8, temp_bytes::float8, deadlocks::float8 FROM pg_stat_database WHERE datid > 0",
    },
    Source {
        stem: "pg_stat_database",
        counts: false,
        query: "SELECT datid::text, datname::text, numbackends::float8 FROM pg_stat_database WHERE datid > 0",
    },
    Source {
        stem: "pg_stat_activity",
        counts: false,
        query: "SELECT datname::text, state, count(*)::float8, coalesce(max(extract(epoch FROM now() - xact_start)), 0)::float8 AS max_tx_duration \
                FROM pg_stat_activity WHERE backend_type = 'client backend' AND datname IS NOT NULL AND state IS NOT NULL GROUP BY 1, 2",
    },
    Source {
        stem: "pg_locks",
        counts: false,
        query: "SELECT datname::text, lower(mode) AS mode, count(*)::float8 FROM pg_locks JOIN pg_database d ON d.oid = database GROUP BY 1, 2",
    },
    Source {
        stem: "pg_settings",
        counts: false,
        query: "SELECT current_setting('max_connections')::float8 AS max_connections, \
                pg_size_bytes(current_setting('shared_buffers'))::float8 AS shared_buffers_bytes",
    },
    Source {
        stem: "pg_replication",
        counts: false,
        query: "SELECT pg_is_in_recovery()::int::float8 AS is_replica, CASE WHEN pg_is_in_recovery() AND pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn() \
                THEN coalesce(extract(epoch FROM now() - pg_last_xact_replay_timestamp()), 0) ELSE 0 END::float8 AS lag_seconds",
    },
    Source {
        stem: "pg_replication_slots",
        counts: false,
        query: "SELECT slot_name::text, active::int::float8, coalesce(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() \
                ELSE pg_current_wal_lsn() END - restart_lsn, 0)::float8 AS pg_wal_lsn_diff FROM pg_replication_slots",
    },
    Source {
        stem: "pg",
        counts: false,
        query: "SELECT extract(epoch FROM pg_postmaster_start_time())::float8 AS postmaster_start_time_seconds, \
                sum(size)::float8 AS wal_size_bytes FROM pg_ls_waldir()",
    },
    Source {
        stem: "pg_database_wraparound",
        counts: false,
        query: "SELECT datname::text, age(datfrozenxid)::float8 AS age_datfrozenxid_seconds FROM pg_database WHERE datallowconn",
    },
    // Last, since it reads every folder, and so is the one to run out of time.
    Source {
        stem: "pg_database",
        counts: false,
        query: "SELECT datname::text, coalesce(pg_database_size(oid), 0)::float8 AS size_bytes FROM pg_database WHERE datallowconn",
    },
];

impl BackupSource {
    pub(crate) async fn measure(&self, readings: &mut Readings) -> Result<()> {
        let session = self.session().await?;
        for Source { stem, counts, query } in SOURCES {
            for row in session.rows(query, &[]).await? {
                let columns = || row.columns().iter().map(|it| it.name());
                let labels: Vec<(&str, &str)> =
                    columns().filter_map(|name| Some((name, row.try_get(name).ok()?))).collect();
                for (name, value) in
                    columns().filter_map(|name| Some((format!("{stem}_{name}"), row.try_get(name).ok()?)))
                {
                    if counts {
                        readings.counter(&name, &labels, value)
                    } else {
                        readings.gauge(&name, &labels, value)
                    }
                }
            }
        }
        Ok(())
    }
}
