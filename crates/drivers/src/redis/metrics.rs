//! Redis's metrics, as redis_exporter names them.

use ballast_metrics::Readings;

use super::{BackupSource, Result, client::Client};

/// Fields of `INFO`, each with its metric's name. One that ends in `_total` is a counter.
const NAMES: [(&str, &str); 22] = [
    ("uptime_in_seconds", "uptime_in_seconds"),
    ("connected_clients", "connected_clients"),
    ("blocked_clients", "blocked_clients"),
    ("maxclients", "max_clients"),
    ("used_memory", "memory_used_bytes"),
    ("used_memory_rss", "memory_used_rss_bytes"),
    ("maxmemory", "memory_max_bytes"),
    ("mem_fragmentation_ratio", "mem_fragmentation_ratio"),
    ("loading", "loading_dump_file"),
    ("rdb_changes_since_last_save", "rdb_changes_since_last_save"),
    ("rdb_last_save_time", "rdb_last_save_timestamp_seconds"),
    ("connected_slaves", "connected_slaves"),
    ("master_repl_offset", "master_repl_offset"),
    ("total_connections_received", "connections_received_total"),
    ("total_commands_processed", "commands_processed_total"),
    ("total_net_input_bytes", "net_input_bytes_total"),
    ("total_net_output_bytes", "net_output_bytes_total"),
    ("rejected_connections", "rejected_connections_total"),
    ("expired_keys", "expired_keys_total"),
    ("evicted_keys", "evicted_keys_total"),
    ("keyspace_hits", "keyspace_hits_total"),
    ("keyspace_misses", "keyspace_misses_total"),
];

impl BackupSource {
    pub(crate) async fn measure(&self, readings: &mut Readings) -> Result<()> {
        let client = Client::local(&self.layout.socket(), &self.password).await?;
        read(&client.ask::<String>(&["INFO", "all"]).await?, readings);
        Ok(())
    }
}

fn read(info: &str, readings: &mut Readings) {
    for (field, text) in info.lines().filter_map(|line| line.split_once(':')) {
        let part = |name: &str| {
            text.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse::<f64>().ok())
        };
        match (NAMES.iter().find(|it| it.0 == field).zip(text.parse().ok()), field.strip_prefix("cmdstat_")) {
            (Some(((_, name), value)), _) if name.ends_with("_total") => {
                readings.counter(&format!("redis_{name}"), &[], value)
            }
            (Some(((_, name), value)), _) => readings.gauge(&format!("redis_{name}"), &[], value),
            (_, Some(command)) => {
                let labels = [("cmd", command)];
                readings.counter("redis_commands_total", &labels, part("calls").unwrap_or(0.0));
                readings.counter(
                    "redis_commands_duration_seconds_total",
                    &labels,
                    part("usec").unwrap_or(0.0) / 1e6,
                );
            }
            _ if field == "master_link_status" => readings.flag("redis_master_link_up", &[], text == "up"),
            _ if field == "role" => readings.flag("redis_instance_info", &[("role", text)], true),
            _ => {
                if let Some((keys, expiring)) =
                    part("keys").zip(part("expires")).filter(|_| field.starts_with("db"))
                {
                    readings.gauge("redis_db_keys", &[("db", field)], keys);
                    readings.gauge("redis_db_keys_expiring", &[("db", field)], expiring);
                }
            }
        }
    }
}
