//! How a schedule must end: the group is whole, or it has lost volumes and says what a person can do.

use std::time::Duration;

use ballast_api::labels::FORCE_PROMOTION;
use ballast_model::{Blocker, Code};
use ballast_protocol::PromotionRequest;

use crate::{Violation, engine::Engine, world::World};

/// Far longer than any back-off, lease or damping.
pub const TIME_TO_RECOVER: Duration = Duration::from_secs(180);
/// By then an operator has either heard of a change, or knows the member to be silent.
pub const NEWS_TRAVELS: Duration = Duration::from_secs(3);
/// Longer than the time to suspicion, so that a group that would go on changing does.
const STAYS_WHOLE_FOR: Duration = Duration::from_secs(3);
/// Half of a pod's grace period, so that the server has the other half to stop in.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);
const MOST_REMEDIES: u64 = 20;

/// What faults have destroyed for good.
#[derive(Default)]
pub struct Losses {
    pub of_data: bool,
    pub of_record: bool,
}

impl World {
    pub fn recover(&mut self) -> Result<(), Violation> {
        let forced_before = self.tally.forced;
        let (mut give_up, mut whole_since, mut excused) = (self.now + TIME_TO_RECOVER, None, 0);
        loop {
            self.round()?;
            let Some(why) = self.why_not_whole() else {
                let (since, version, acknowledged) =
                    *whole_since.get_or_insert((self.now, self.stored.version, self.tally.acknowledged));
                let has_written = self.tally.acknowledged > acknowledged || self.kind().is_leaderless();
                if version != self.stored.version {
                    whole_since = None;
                } else if self.now > since + STAYS_WHOLE_FOR && has_written {
                    return Ok(());
                }
                if self.now > give_up + STAYS_WHOLE_FOR * 2 {
                    return Err(Violation::Stuck(
                        "it is whole, but takes no writes or keeps changing its record".into(),
                    ));
                }
                continue;
            };
            whole_since = None;
            excused = if self.is_excusably_stuck() { excused + 1 } else { 0 };
            if excused > 20 {
                if self.tally.forced > forced_before + MOST_REMEDIES {
                    let blockers = &self.operators[0].blockers;
                    return Err(Violation::Stuck(format!("the remedy does not work: {blockers:?}")));
                } else if !self.follow_remedy() {
                    return if self.engine == Engine::Ensemble {
                        self.check_copies_are_named()
                    } else {
                        Ok(())
                    };
                }
                (give_up, excused) = (give_up.max(self.now + STAYS_WHOLE_FOR * 10), 0);
            }
            if self.now > give_up {
                return Err(Violation::Stuck(format!(
                    "{why}; the blockers are {:?}",
                    self.operators[0].blockers
                )));
            }
        }
    }

    /// A promotion that is forced while the group is whole must lose nothing, and must not stay in effect.
    pub fn force_needlessly(&mut self) -> Result<(), Violation> {
        let epoch_of = |world: &Self| world.stored.record.as_ref().map(|it| it.assignment.epoch());
        let is_whole = self.why_not_whole().is_none() && self.is_undisturbed();
        let is_due = is_whole && !self.kind().is_leaderless() && self.rng.u8(..8) == 0;
        let Some(epoch) = epoch_of(self).filter(|_| is_due) else { return Ok(()) };
        let member = self.nodes[self.rng.usize(self.stored.spec.wanted())].name.clone();
        self.trace(format_args!("FORCE {member} needlessly"));
        self.stored.edit(|spec| spec.requests.force_promotion = Some(PromotionRequest { member, epoch }));
        self.recover()?;
        // An appointed group ends its epoch by a switchover, and says so if it has nobody to hand over to.
        let is_excused = self.stored.spec.replicas == 1
            && self.operators[0].blockers.iter().any(|it| it.object == FORCE_PROMOTION);
        match epoch_of(self) == Some(epoch) && !is_excused {
            true => Err(Violation::Misapplied("a forced promotion stays in effect".into())),
            false => Ok(()),
        }
    }

    /// The group planner, which is not run here, names a pod that has no agent. It also names one that is being deleted,
    /// but that explains a wait only for as long as the agent may take to leave.
    pub fn check_explained(&mut self) -> Result<(), Violation> {
        let mut deletions = self.nodes.iter().filter_map(|it| it.agent.as_ref()?.deleted_at);
        let is_mute = self.calm
            && self.operators[0].blockers.is_empty()
            && self.stored.spec.wanted().all(|it| self.nodes[it].agent.is_some())
            && deletions.all(|at| self.now > at + TIME_TO_LEAVE);
        let why = is_mute.then(|| self.why_not_whole()).flatten().filter(|_| self.is_undisturbed());
        let since = why.map(|_| self.unexplained_since.unwrap_or(self.now));
        self.unexplained_since = since;
        match why.filter(|_| since.is_some_and(|since| self.now > since + NEWS_TRAVELS)) {
            Some(why) => Err(Violation::Stuck(format!("{why}, and no blocker says so"))),
            None => Ok(()),
        }
    }

    /// Waiting for a person is right only if a volume was lost, and only if the blocker says so.
    fn is_excusably_stuck(&self) -> bool {
        let needs_person = |code| {
            matches!(code, Code::WitnessMissing | Code::DataLost | Code::ForeignData | Code::QuorumLost)
        };
        (self.losses.of_data || self.is_cut_over_in_doubt())
            && self.is_undisturbed()
            && self.operators[0].blockers.iter().any(|blocker| needs_person(blocker.code))
    }

    fn is_undisturbed(&self) -> bool {
        let node_ends = self.nodes.iter().flat_map(|node| {
            [
                node.down_until,
                node.frozen_until,
                node.agent.as_ref().map(|it| it.frozen_until).unwrap_or_default(),
            ]
        });
        let ends = node_ends.chain(self.network.cut_until.into_iter().flatten()).chain([
            self.api_down_until,
            self.voters.away_until,
            self.voters.slots_from,
        ]);
        ends.chain(self.operators.iter().map(|operator| operator.stale_until)).all(|end| end < self.now)
    }

    /// Forces the promotion that the blocker offers. Returns false if it offers none.
    pub fn follow_remedy(&mut self) -> bool {
        let Some(promotion) = offered_promotion(&self.operators[0].blockers) else {
            return self.follow_upgrade_remedy();
        };

        self.trace(format_args!("FORCE {promotion}"));
        self.promise.waive();
        self.tally.forced += 1;
        self.stored.edit(|spec| spec.requests.force_promotion = Some(promotion));
        true
    }
}

/// The promotion that a remedy's command would force.
fn offered_promotion(blockers: &[Blocker]) -> Option<PromotionRequest> {
    let mut commands = blockers.iter().flat_map(Blocker::commands);
    commands.find_map(|command| command.split_once(FORCE_PROMOTION)?.1.strip_prefix('=')?.parse().ok())
}
