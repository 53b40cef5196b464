//! MySQL's metrics, as mysqld_exporter names them.

use ballast_metrics::Readings;

use super::{BackupSource, Result};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('max_connections', 'read_only', 'super_read_only', \
                         'innodb_buffer_pool_size', 'open_files_limit', 'table_open_cache')";
/// The exporter's names are from before MySQL changed its words.
const OF_REPLICA: [(&str, &str); 3] = [
    ("Seconds_Behind_Source", "seconds_behind_master"),
    ("Replica_IO_Running", "slave_io_running"),
    ("Replica_SQL_Running", "slave_sql_running"),
];

fn number(text: &str) -> Option<f64> {
    match text {
        "ON" | "Yes" => Some(1.0),
        "OFF" | "No" | "Connecting" => Some(0.0),
        other => other.parse().ok(),
    }
}

impl BackupSource {
    pub(crate) async fn measure(&self, readings: &mut Readings) -> Result<()> {
        let session = self.login.session().await?;
        for (stem, query) in
            [("mysql_global_status", "SHOW GLOBAL STATUS"), ("mysql_global_variables", VARIABLES)]
        {
            for row in session.rows(query).await? {
                let name = row
                    .get::<String>("Variable_name")?
                    .to_lowercase()
                    .replace(|it: char| !it.is_ascii_alphanumeric(), "_");
                let Some(value) = number(&row.get::<String>("Value")?) else { continue };
                match name.split_once('_') {
                    Some(("com", command)) => {
                        readings.counter("mysql_global_status_commands_total", &[("command", command)], value)
                    }
                    Some(("handler", handler)) => {
                        readings.counter("mysql_global_status_handlers_total", &[("handler", handler)], value)
                    }
                    _ => readings.gauge(&format!("{stem}_{name}"), &[], value),
                }
            }
        }
        for row in session.rows("SHOW REPLICA STATUS").await? {
            let channel = row.get::<String>("Channel_Name")?;
            for (column, name) in OF_REPLICA {
                if let Some(value) = number(&row.get::<String>(column)?) {
                    readings.gauge(
                        &format!("mysql_slave_status_{name}"),
                        &[("channel_name", &channel)],
                        value,
                    );
                }
            }
        }
        Ok(())
    }
}
