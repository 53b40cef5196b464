//! How a report stays within the size of a message.

use ballast_model::backup::JobState;

use crate::{
    ConfigStatus, MemberState, Report,
    appointed::{ImportStatus, UpgradeStatus},
};

/// Status shows less than this of any evidence.
const MOST_QUOTED_BYTES: usize = 2 << 10;
const MOST_ERRORS: usize = 8;
/// They go back out in orders, where the spec has the rest of the room.
const MOST_PERSISTED_BYTES: usize = 8 << 10;

impl Report {
    /// Cuts what it quotes from an engine, whose words may echo any amount of a user's input.
    pub fn truncate(&mut self) {
        let cut = |text: &mut String| text.truncate(text.floor_char_boundary(MOST_QUOTED_BYTES));
        self.failure.iter_mut().for_each(|failure| cut(&mut failure.evidence));
        self.backups.archive_failure.iter_mut().for_each(cut);
        self.blockers.values_mut().for_each(cut);
        if let Some(persisted) = &mut self.persisted {
            let mut room = MOST_PERSISTED_BYTES;
            persisted.retain(|name, value| {
                room.checked_sub(name.len() + value.len()).map(|left| room = left).is_some()
            });
        }
        if let ConfigStatus::Refused(why) = &mut self.config_status {
            cut(why);
        }
        if let Some(UpgradeStatus::Obstructed(why)) = &mut self.upgrade {
            cut(why);
        }
        match &mut self.import {
            Some(ImportStatus::Obstructed(why)) => cut(why),
            Some(ImportStatus::CutOverFailed(failure)) => cut(&mut failure.evidence),
            _ => {}
        }
        match &mut self.state {
            MemberState::Joining(why) | MemberState::Waiting(why) => cut(why),
            MemberState::Peer(peer) => peer.waits_for.iter_mut().for_each(cut),
            _ => {}
        }
        if let Some(provisioning) = &mut self.provisioning {
            provisioning.errors.truncate(MOST_ERRORS);
            provisioning.errors.iter_mut().for_each(cut);
        }
        if let Some(slots) = &mut self.logical_slots {
            slots.lost = std::mem::take(&mut slots.lost).into_iter().take(MOST_ERRORS).collect();
            slots.copying.values_mut().for_each(cut);
        }
        if let Some(inspection) = &mut self.inspection {
            inspection.objections.iter_mut().for_each(|(_, why)| cut(why));
            inspection.remarks.iter_mut().for_each(cut);
        }
        for job in self.backups.jobs.values_mut() {
            match &mut job.state {
                JobState::Failed(why) => cut(why),
                JobState::Running(transfer) => transfer.obstacle.iter_mut().for_each(cut),
                JobState::Done(_) => {}
            }
        }
    }
}
