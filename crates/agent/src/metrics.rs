//! A member's metrics: the engine's, and what only its agent knows.

use std::time::{Duration, Instant};

use ballast_drivers::BackupSource;
use ballast_metrics::Readings;
use ballast_model::{Engine, Role};
use ballast_protocol::{MemberState, Report, messages::Diagnostics};
use tokio::sync::{Mutex, watch::Receiver};

use crate::input::Space;

/// Anybody may ask, and must not be able to keep the server busy.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Gauges {
    pub engine: Engine,
    pub is_ready: Receiver<bool>,
    pub diagnostics: Receiver<Diagnostics>,
    pub report: Receiver<Report>,
    pub backup_source: Receiver<Option<BackupSource>>,
    pub space: Receiver<Option<Space>>,
    pub last: Mutex<Option<(Instant, String)>>,
}

impl Gauges {
    pub async fn text(&self) -> String {
        let mut last = self.last.lock().await;
        if let Some((_, text)) = last.as_ref().filter(|it| it.0.elapsed() < FRESH_FOR) {
            return text.clone();
        }
        let (mut readings, backup_source) = (Readings::default(), self.backup_source.borrow().clone());
        let is_up = match backup_source {
            Some(backup_source) => backup_source.measure(&mut readings).await,
            None => false,
        };
        let up = match self.engine {
            Engine::Postgresql => Some("pg_up"),
            Engine::Mysql => Some("mysql_up"),
            Engine::Redis | Engine::RedisCluster | Engine::RedisSentinel => Some("redis_up"),
            Engine::Etcd | Engine::ZooKeeper | Engine::PgBouncer | Engine::Declared => None,
        };
        up.inspect(|name| readings.flag(name, &[], is_up));
        self.own(&mut readings);
        last.insert((Instant::now(), readings.text())).1.clone()
    }

    fn own(&self, readings: &mut Readings) {
        let role = match &self.report.borrow().state {
            MemberState::Primary(_) => Some(Role::Primary),
            MemberState::Standby { .. } => Some(Role::Secondary),
            MemberState::Peer(peer) => peer.role,
            _ => None,
        };
        for (name, each) in [("primary", Role::Primary), ("secondary", Role::Secondary)] {
            readings.flag("ballast_member_role", &[("role", name)], role == Some(each));
        }
        readings.flag(
            "ballast_member_info",
            &[("engine", self.engine.name()), ("agent_version", env!("CARGO_PKG_VERSION"))],
            true,
        );
        readings.flag("ballast_member_ready", &[], *self.is_ready.borrow());
        for (replica, bytes) in &self.diagnostics.borrow().lag_bytes {
            readings.gauge(
                "ballast_member_replica_lag_bytes",
                &[("replica", replica.as_str())],
                *bytes as f64,
            );
        }
        if let Some(space) = *self.space.borrow() {
            readings.gauge("ballast_member_volume_free_bytes", &[], space.free_bytes as f64);
            readings.gauge("ballast_member_volume_size_bytes", &[], space.total_bytes as f64);
        }
    }
}
