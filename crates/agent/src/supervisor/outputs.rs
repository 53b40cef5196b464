//! What the supervisor tells the tasks that hold connections, and the watchdog.

use ballast_drivers::Tap;
use std::{collections::BTreeMap, io, net::IpAddr};

use ballast_member::{Member, Plea, Watchdog};
use ballast_model::backup::Activity;
use ballast_model::{
    Failure, MemberName, Report,
    protocol::{Beat, Vitals},
};
use tokio::sync::watch::Sender;

use crate::{clock, disk::Space, peers::Watched, watchdog};

pub struct Outputs {
    pub report: Sender<Report>,
    pub ready: Sender<bool>,
    pub beat: Sender<Option<Beat>>,
    pub plea: Sender<Option<Plea>>,
    pub watched: Sender<Option<Watched>>,
    pub vitals: Sender<Vitals>,
    pub tap: Sender<Option<Tap>>,
    pub space: Sender<Option<Space>>,
    pub watchdog: Option<Watchdog>,
}

impl Outputs {
    /// Changes go out at once, and what merely renews goes out on ticks. Returns whether the report changed.
    pub fn publish(
        &mut self,
        member: &Member,
        addresses: &BTreeMap<MemberName, IpAddr>,
        volume_failure: Option<&Failure>,
        backups: Activity,
        is_tick: bool,
    ) -> io::Result<bool> {
        let now = clock::now();
        let mut report = member.report(now);
        report.failure = volume_failure.cloned().or(report.failure);
        report.backups = backups;
        report.abridge();
        let report_changed = update(&self.report, report);
        if let Some(order) =
            member.watchdog(now).filter(|order| (is_tick || report_changed) && self.watchdog != Some(*order))
        {
            watchdog::tell(order)?;
            self.watchdog = Some(order);
        }
        update(&self.ready, member.is_ready(now));
        let watched =
            member.watched_primary().zip(member.assignment()).map(|(primary, assignment)| Watched {
                primary: primary.clone(),
                term: assignment.term(),
                hint: addresses.get(&primary.name).copied(),
            });
        update(&self.watched, watched);
        let beat = member.beat(now);
        let gist = |beat: &Option<Beat>| beat.as_ref().map(|beat| (beat.claim.term, beat.promoted));
        if is_tick || gist(&beat) != gist(&self.beat.borrow()) {
            self.vitals.send_modify(|vitals| vitals.lag_bytes = member.lag());
            self.beat.send_replace(beat);
            self.plea.send_replace(member.plea(now));
        }
        Ok(report_changed)
    }
}

fn update<T: PartialEq>(sender: &Sender<T>, value: T) -> bool {
    sender.send_if_modified(|current| {
        let changed = *current != value;
        *current = value;
        changed
    })
}
