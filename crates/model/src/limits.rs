//! How large a message between an operator and an agent may be, and how a report stays within that.

use crate::{Report, State, Uptake, backup::JobState};

/// It can never rise: agents of every release close a connection that carries more.
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// How many backups a group's agents are told of at once. They take one at a time.
pub const MOST_JOBS: usize = 16;

/// Status shows less than this of any evidence.
const MOST_QUOTED_BYTES: usize = 2 << 10;
const MOST_ERRORS: usize = 8;
/// They go back out in orders, where the spec has the rest of the room.
const MOST_PERSISTED_BYTES: usize = 8 << 10;

impl Report {
    /// Cuts what it quotes from an engine, whose words may echo any amount of a user's input.
    pub fn abridge(&mut self) {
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
        if let Uptake::Refused(why) = &mut self.uptake {
            cut(why);
        }
        match &mut self.state {
            State::Joining(why) | State::Waiting(why) => cut(why),
            State::Peer(peer) => peer.waits_for.iter_mut().for_each(cut),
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
