//! Each engine's metrics, under the names that its usual exporter gives them.

use std::time::Duration;

use ballast_metrics::Readings;
use tokio::time::timeout;

use crate::BackupSource;

/// Half of what Prometheus usually waits.
const DEADLINE: Duration = Duration::from_secs(5);

impl BackupSource {
    /// Returns whether the server answered. etcd serves its own.
    pub async fn measure(&self, readings: &mut Readings) -> bool {
        let work = async {
            match self {
                Self::Postgresql(backup_source) => backup_source.measure(readings).await.is_ok(),
                Self::Mysql(backup_source) => backup_source.measure(readings).await.is_ok(),
                Self::Redis(backup_source) => backup_source.measure(readings).await.is_ok(),
                Self::ZooKeeper(backup_source) => backup_source.measure(readings).await.is_ok(),
                Self::Etcd(_) => true,
            }
        };
        timeout(DEADLINE, work).await.unwrap_or(false)
    }
}
