//! A member of a standby cluster, which follows a server outside the group.

use std::time::Duration;

use ballast_model::Source;

use super::state::STALL;
use crate::{
    Assignment,
    appointed::AppointedStep,
    member::{
        Data, Member, Shutdown, Step,
        server::{Liveness, Server, SourceLink},
    },
};

impl Member {
    pub(crate) fn anticipate_following(&mut self, source: &Source, now: Duration) {
        self.appointed.forget_log();
        let link = SourceLink { source: source.clone(), streaming: false, worked_at: now };
        self.server.edit_standby(|standby| standby.source_link = Some(link));
    }

    /// A member that falls too far behind is never copied afresh, because its source may be gone for good.
    pub(crate) fn follow_source(&self, assignment: &Assignment, now: Duration) -> Option<Step> {
        let mut source = assignment.origin.source()?.clone();
        // A replication slot takes one consumer.
        source.slot.take_if(|_| assignment.primary() != Some(&self.id));
        match (&self.server, self.data) {
            (_, Data::Foreign) => None,
            (_, Data::None) => self.accounts.are_known.then_some(Step::Initialize),
            (Server::Stopped, _) => Some(Step::FollowSource(source)),
            (Server::Standby(standby), _) => match standby.liveness {
                Liveness::Unresponsive => Some(Step::Stop(Shutdown::Immediate)),
                Liveness::Starting => None,
                Liveness::Answering if !standby.open => Some(AppointedStep::Open.into()),
                Liveness::Answering => {
                    let works = standby.source_link.as_ref().is_some_and(|it| {
                        it.source == source && (it.streaming || now < it.worked_at + STALL)
                    });
                    self.configure().or((!works).then_some(Step::FollowSource(source)))
                }
            },
            _ => None,
        }
    }
}
