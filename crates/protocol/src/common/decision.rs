//! What one pass of a planner comes to.

use std::time::Duration;

use ballast_model::{Blocker, MemberName};

use crate::{Record, View};

/// Neither the answer to a ping nor its absence starts a pass, so the planner has to look again by itself.
pub const WHILE_PROBING: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Decision {
    /// The record as it should now be. Nothing may act on it until it is stored.
    pub record: Option<Record>,
    pub blockers: Vec<Blocker>,
    /// The agents to ping.
    pub probe: Vec<MemberName>,
    /// Decide again after this long, even if no report arrives.
    pub recheck: Option<Duration>,
}

impl Decision {
    /// Pings the agents whose reports may predate the record.
    pub(crate) fn refresh_reports(&mut self, view: &View) {
        self.probe.extend(
            view.reports.keys().filter(|name| view.live(name).is_some() && !view.is_fresh(name)).cloned(),
        );
        if !self.probe.is_empty() {
            self.recheck_within(WHILE_PROBING);
        }
    }

    pub(crate) fn recheck_within(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }
}
