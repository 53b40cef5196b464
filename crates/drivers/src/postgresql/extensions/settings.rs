//! The settings that a pod's extensions need.

use std::io;

use ballast_engines::extensions::{CRON, PRELOAD_PARAMETER, libraries};
use ballast_model::Extensions;

use super::{Installation, Unloadable};
use crate::postgresql::{layout::Layout, tuning::Values};

/// A library, a setting and its value.
const DEFAULTS: [(&str, &str, &str); 2] = [
    // A job would otherwise log in over the network, and has no password.
    (CRON, "cron.use_background_workers", "on"),
    ("timescaledb", "timescaledb.telemetry_level", "off"),
];

/// The libraries that this pod is to load, and can. To name one that is missing would keep the server from starting.
#[derive(Clone, Default)]
pub struct Preloaded(Vec<String>);

impl Preloaded {
    pub async fn find(extensions: &Extensions, layout: &Layout, unloadable: &Unloadable) -> io::Result<Self> {
        if extensions.libraries.is_empty() {
            return Ok(Self::default());
        }
        let folders = [Installation::of(&layout.postgres).await?.libraries, layout.extensions.copied("lib")];
        let is_there = |name: &&String| {
            let file = format!("{name}.so");
            folders.iter().any(|it| it.join(&file).exists()) && !unloadable.contains_key(&file)
        };
        Ok(Self(extensions.libraries.iter().filter(is_there).cloned().collect()))
    }

    pub fn add_to(&self, values: &mut Values) {
        for library in &self.0 {
            let list = values.entry(PRELOAD_PARAMETER.into()).or_default();
            if libraries(list).all(|it| it != library) {
                *list = format!("{list},{library}").trim_start_matches(',').to_owned();
            }
        }
        for (_, name, value) in DEFAULTS.iter().filter(|(library, ..)| self.0.iter().any(|it| it == library))
        {
            values.entry((*name).into()).or_insert((*value).into());
        }
    }
}

/// Scheduled jobs are clients, so none runs on a server that admits no clients, such as one that is being restored.
pub fn while_open(values: &mut Values, is_open: bool) {
    let has_cron = values.get(PRELOAD_PARAMETER).is_some_and(|list| libraries(list).any(|it| it == CRON));
    if has_cron && !is_open {
        values.insert("cron.launch_active_jobs".into(), "off".into());
    }
}

#[test]
fn a_pods_libraries_follow_the_parameters_and_none_is_named_twice() {
    let mut values = Values::from([(PRELOAD_PARAMETER.into(), "pg_stat_statements, pgaudit".into())]);
    Preloaded(vec![CRON.into(), "pgaudit".into(), CRON.into()]).add_to(&mut values);
    while_open(&mut values, false);
    assert_eq!(values[PRELOAD_PARAMETER], "pg_stat_statements, pgaudit,pg_cron");
    assert_eq!([&values["cron.use_background_workers"], &values["cron.launch_active_jobs"]], ["on", "off"]);
}
