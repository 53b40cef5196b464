//! ZooKeeper's metrics, named as its own Prometheus provider names them: as in `mntr`, except for a prefix.

use std::{collections::BTreeMap, io};

use ballast_metrics::Readings;

use super::{BackupSource, client};

impl BackupSource {
    pub(crate) async fn measure(&self, readings: &mut Readings) -> io::Result<()> {
        let answer = client::say("mntr").await?;
        let fields = answer.lines().filter_map(|line| line.strip_prefix("zk_")?.split_once('\t'));
        // The others are named after users' nodes.
        let is_own = |name: &str| {
            name.bytes().all(|it| it.is_ascii_lowercase() || it == b'_') && !name.ends_with("_per_namespace")
        };
        for (name, text) in BTreeMap::from_iter(fields).into_iter().filter(|it| is_own(it.0)) {
            text.parse().into_iter().for_each(|value| readings.gauge(name, &[], value));
        }
        Ok(())
    }
}
