//! What the supervisor tells the tasks that hold connections, and the watchdog.

use std::{collections::BTreeMap, io, net::IpAddr};

use ballast_drivers::BackupSource;
use ballast_model::{MemberName, backup::Activity};
use ballast_protocol::{
    Failure, Report,
    appointed::{OperatorRequest, Watchdog},
    member::Member,
    messages::{Diagnostics, Heartbeat},
};
use tokio::sync::watch::Sender;

use crate::{clock, input::Space, peers::Watched, watchdog};

pub struct Outputs {
    pub report: Sender<Report>,
    pub ready: Sender<bool>,
    pub heartbeat: Sender<Option<Heartbeat>>,
    pub operator_request: Sender<Option<OperatorRequest>>,
    pub watched: Sender<Option<Watched>>,
    pub diagnostics: Sender<Diagnostics>,
    pub backup_source: Sender<Option<BackupSource>>,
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
        report.truncate();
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
                record_epoch: assignment.record_epoch(),
                hint: addresses.get(&primary.name).copied(),
            });
        update(&self.watched, watched);
        let heartbeat = member.heartbeat(now);
        let gist = |heartbeat: &Option<Heartbeat>| {
            heartbeat.as_ref().map(|heartbeat| (heartbeat.lease_request.record_epoch, heartbeat.promoted))
        };
        if is_tick || gist(&heartbeat) != gist(&self.heartbeat.borrow()) {
            self.diagnostics.send_modify(|diagnostics| diagnostics.lag_bytes = member.lag());
            self.heartbeat.send_replace(heartbeat);
            self.operator_request.send_replace(member.operator_request(now));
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
