//! An online upgrade: new members import the group, and then take its place.
//!
//! Until the cut-over the new members are a group of their own, whose record lies within the old group's. Both are
//! decided by [`decide::decide`]. The old primary is closed, the new members drain it, and then their record replaces
//! the old one. That is a single write, so the group is at every moment wholly old or wholly new.
//!
//! The old volumes are then [superseded](Assignment::supersedes). Their members get empty ones and are copied afresh,
//! and the new members leave as in a scale-in.

mod lost_record;

use std::{collections::BTreeSet, time::Duration};

use ballast_model::{Blocker, Code, MemberName, Origin};
use jiff::Timestamp;

use super::{
    decide::{self, revised},
    health::health,
};
use crate::{
    Assignment, Cause, Decision, GroupPhase, GroupState, OnlineUpgrade, Record, View,
    appointed::{
        self, AppointedState, CutOver, DataVersion, DesiredUpgrade, ImportStage, ImportStatus, SourceStage,
        Upgrade, UpgradeFailure, UpgradeStage, UpgradeStatus,
        planner::{MOST_ATTEMPTS, import_progress, pause_poolers},
    },
    common::{switchover::note_change, trial},
};

/// Longer than the new primary tries for, and shorter than a pooler holds its clients.
const LONGEST_CUT_OVER: Duration = Duration::from_secs(15);
pub const BEGIN_AGAIN: &str = "The upgrade's new members hold only a copy. Set the version back, and raise it again once they are gone.";
const RELEASE: &str =
    "The copy is ready. To cut over now, take the hold or the maintenance windows out of the manifest.";
const WHILE_CLOSED: Duration = Duration::from_millis(500);

/// What a pass knows about new members, besides its view of the group.
pub struct NewMembers<'a> {
    /// The names that new members get, whether or not there are any.
    pub names: &'a BTreeSet<MemberName>,
    pub desired: Option<DesiredOnline>,
    /// Present while the stored record has an online upgrade. The group's own view then leaves the new members out.
    pub view: Option<&'a View>,
}

impl NewMembers<'_> {
    fn with_volumes<'a>(&'a self, of_group: &'a View) -> Vec<&'a MemberName> {
        let volumes = of_group.with_volumes.iter().chain(self.view.iter().flat_map(|it| &it.with_volumes));
        volumes.filter(|it| self.names.contains(it)).collect()
    }
}

/// The online upgrade that the spec asks for.
#[derive(Clone, Debug)]
pub struct DesiredOnline {
    pub upgrade: DesiredUpgrade,
    pub from_image: Option<String>,
    pub to_image: Option<String>,
    /// Why it cannot begin, for a reason that the protocol does not see.
    pub obstacle: Option<String>,
}

impl DesiredOnline {
    fn is_of(&self, upgrade: &OnlineUpgrade) -> bool {
        (&self.upgrade.to, &self.to_image) == (&upgrade.version, &upgrade.image)
    }

    fn blocker(&self, code: Code, evidence: impl std::fmt::Display, view: &View) -> Blocker {
        Blocker::new(code, &view.group, format!("to {}: {evidence}", self.upgrade.to))
    }
}

/// Whether the members that an upgrade has brought must stay, since not all of the usual ones hold the new data yet.
pub fn needs_new_members(assignment: &Assignment, usual: &[MemberName]) -> bool {
    let has_data = |name| assignment.counts_on(name) || assignment.primary_name() == Some(name);
    !usual.iter().all(has_data)
}

pub fn decide(stored: Option<&Record>, view: &View, new: &NewMembers) -> Decision {
    let (stored, mut decision) = lost_record::decide_for_group(stored, view);
    let Some(record) = decision.record.take() else { return decision };
    let is_concerned =
        new.desired.is_some() || record.assignment.as_source.is_some() || record.online_upgrade.is_some();
    decision.record = match record.assignment.state.clone() {
        _ if let Some(blocker) = lost_record::doubt(stored, &record, view, &new.with_volumes(view)) => {
            decision.blockers.push(blocker);
            None
        }
        GroupState::Appointed(state) if is_concerned => {
            let pass = Pass { stored, view, new };
            Some(pass.advance(record.with_state(state), &mut decision))
        }
        _ => Some(record),
    };
    decision
}

struct Pass<'a> {
    stored: Option<&'a Record>,
    view: &'a View,
    new: &'a NewMembers<'a>,
}

impl Pass<'_> {
    /// `record` is what the old group's own planner has decided.
    fn advance(&self, mut record: Record<AppointedState>, decision: &mut Decision) -> Record {
        let desired = self.new.desired.as_ref();
        let under_way = record
            .online_upgrade
            .take()
            .filter(|it| desired.is_some_and(|desired| desired.is_of(it)) && !self.has_stranger(it));
        match (desired, under_way) {
            (Some(desired), Some(upgrade)) => {
                if let Some(new) = self.proceed(&mut record, *upgrade, desired, decision) {
                    return self.commit(record, new, desired);
                }
            }
            (Some(desired), None) if record.assignment.as_source.is_none() => {
                decision.blockers.push(self.begin(&mut record, desired));
            }
            _ => record.assignment.as_source = None,
        }
        let record = record.map_state(GroupState::Appointed);
        match self.stored.filter(|it| it.assignment.version == record.assignment.version) {
            Some(stored) => revised(stored, record),
            None => record,
        }
    }

    /// Whether a new member has taken other orders, as from an operator whose cache was behind. Beginning again loses only a copy.
    fn has_stranger(&self, upgrade: &OnlineUpgrade) -> bool {
        let own = upgrade.record.as_ref().map(|it| &it.assignment.lineage);
        let mut held =
            self.new.names.iter().filter_map(|name| self.new.view?.live(name)?.assignment.as_ref());
        held.any(|it| Some(&it.lineage) != own)
    }

    fn begin(&self, record: &mut Record<AppointedState>, desired: &DesiredOnline) -> Blocker {
        let view = self.view;
        let is_there = |name: &&MemberName| {
            view.with_volumes.contains(name) || record.assignment.members.contains_key(name)
        };
        let left = Vec::from_iter(self.new.names.iter().filter(is_there));
        let (code, evidence) = match &desired.obstacle {
            Some(why) => (Code::UpgradeRefused, why.clone()),
            None if !left.is_empty() || self.new.view.is_some() => {
                (Code::Upgrading, "it waits for the members of an earlier upgrade to go".to_owned())
            }
            None if view.requests.paused => (Code::Upgrading, "it waits for the pause to end".to_owned()),
            None => {
                let (version, image) = (desired.upgrade.to.clone(), desired.to_image.clone());
                record.online_upgrade =
                    Some(OnlineUpgrade { version, image, record: None, failure: None }.into());
                record.assignment.as_source = Some(SourceStage::Open);
                (Code::Upgrading, "its new members are being made".to_owned())
            }
        };
        desired.blocker(code, evidence, view)
    }

    /// Returns the new members' record once they have cut over. Until then it puts the upgrade back into `record`.
    fn proceed(
        &self,
        record: &mut Record<AppointedState>,
        mut upgrade: OnlineUpgrade,
        desired: &DesiredOnline,
        decision: &mut Decision,
    ) -> Option<Record> {
        upgrade.failure.take_if(|it| it.generation != desired.upgrade.generation);
        if let Some(new_view) = self.new.view {
            let interruption = self.interruption(record, &upgrade, new_view);
            let cut_over = self.cut_over(record).filter(|_| interruption.is_none());
            upgrade.record = self.decide_new(record, upgrade.record.as_ref(), (new_view, cut_over), decision);
            // A record that was rebuilt from the new volumes may show that they have cut over already.
            let has_cut_over = |new: &Assignment| {
                new.import == Some(ImportStage::Complete) || new.supersedes(&record.assignment)
            };
            if let Some(new) = upgrade.record.take_if(|it| has_cut_over(&it.assignment)) {
                return Some(new);
            }
            let failure = upgrade.record.as_ref().and_then(|it| it.cut_over_failure.as_ref());
            match interruption.or(failure.map(|it| it.evidence.clone())) {
                _ if record.assignment.closed_for().is_none() => {
                    self.prepare(record, &upgrade, desired, new_view, decision)
                }
                Some(evidence) => {
                    let attempts_left =
                        upgrade.failure.map_or(MOST_ATTEMPTS, |it| it.attempts_left).saturating_sub(1);
                    upgrade.failure = Some(UpgradeFailure {
                        generation: desired.upgrade.generation,
                        evidence,
                        attempts_left,
                    });
                    record.assignment.as_source = Some(SourceStage::Open);
                    decision.blockers.push(desired.blocker(
                        Code::Upgrading,
                        "the cut-over is called off",
                        self.view,
                    ));
                }
                None => {
                    self.keep_pooler_pause(record);
                    decision.blockers.push(desired.blocker(
                        Code::Upgrading,
                        "writes wait for the cut-over",
                        self.view,
                    ));
                    decision.recheck_within(WHILE_CLOSED);
                }
            }
        }
        record.online_upgrade = Some(upgrade.into());
        None
    }

    /// The old group's planner ends a pause that is not for a switchover of its own.
    fn keep_pooler_pause(&self, record: &mut Record<AppointedState>) {
        record.pooler_pause = self.stored.and_then(|it| it.pooler_pause);
    }

    /// Why a cut-over that is under way must be called off.
    fn interruption(
        &self,
        record: &Record<AppointedState>,
        upgrade: &OnlineUpgrade,
        new_view: &View,
    ) -> Option<String> {
        let since = record.assignment.closed_for()?;
        let is_new_well =
            upgrade.record.as_ref().is_some_and(|it| health(&it.assignment, new_view).is_serving);
        Some(match () {
            () if record.election.is_some() => "the old primary changed during the cut-over".into(),
            () if !is_new_well => "the new primary failed during the cut-over".into(),
            () if self.view.since(since) > LONGEST_CUT_OVER => {
                format!("the cut-over took over {LONGEST_CUT_OVER:?}")
            }
            () => return None,
        })
    }

    /// The request for the new members, once the old primary has turned its clients away.
    fn cut_over(&self, record: &Record<AppointedState>) -> Option<CutOver> {
        let (assignment, at): (_, Timestamp) = (&record.assignment, record.assignment.closed_for()?);
        let report = self.view.current(&assignment.state.primary, assignment)?;
        (report.upgrade == Some(UpgradeStatus::Closed(at))).then_some(CutOver { at, is_forced: false })
    }

    fn decide_new(
        &self,
        old: &Record<AppointedState>,
        stored: Option<&Record>,
        (view, cut_over): (&View, Option<CutOver>),
        decision: &mut Decision,
    ) -> Option<Record> {
        let mut view = view.clone();
        view.requests.cut_over = cut_over;
        let Decision { record, blockers, probe, recheck } = decide::decide(stored, &view);
        let is_of_import = |code| {
            matches!(
                code,
                Code::Importing | Code::AwaitingCutOver | Code::CutOverFailed | Code::ImportRefused
            )
        };
        // The usual remedies are for the only copy of the data, and no request reaches the new members.
        let needs_person = |it: &Blocker| {
            matches!(it.code, Code::WitnessMissing | Code::DataLost | Code::ForeignData)
                || it.commands().next().is_some()
        };
        let reworded = |it: Blocker| if needs_person(&it) { it.with_remedy(BEGIN_AGAIN) } else { it };
        decision.blockers.extend(blockers.into_iter().filter(|it| !is_of_import(it.code)).map(reworded));
        decision.probe.extend(probe);
        recheck.into_iter().for_each(|it| decision.recheck_within(it));

        // Annotations name epochs, and one that was left in place must not come into force again.
        let (mut record, least) = (record?, old.assignment.epoch());
        let is_behind = record.assignment.epoch() <= least
            && record.assignment.import == Some(ImportStage::Following)
            && record.assignment.phase() == GroupPhase::Serving
            && !view.requests.paused;
        let Some(state) = record.assignment.appointed().cloned().filter(|_| is_behind) else {
            return Some(record);
        };
        record.assignment.set_epoch(least);
        record.assignment.version.revision += 1;
        Some(appointed::planner::skip_epoch(record.with_state(state), Cause::MajorUpgrade, &view))
    }

    /// Pauses the poolers and then closes the old primary, once nothing else is awaited.
    fn prepare(
        &self,
        record: &mut Record<AppointedState>,
        upgrade: &OnlineUpgrade,
        desired: &DesiredOnline,
        new_view: &View,
        decision: &mut Decision,
    ) {
        let view = self.view;
        let (code, evidence) = self.obstacle(record, upgrade, desired, new_view).unwrap_or_else(|| {
            self.keep_pooler_pause(record);
            if pause_poolers(record, Cause::MajorUpgrade, view, decision) {
                record.assignment.as_source = Some(SourceStage::Closed(view.now));
            }
            (Code::Upgrading, "it is about to cut over".into())
        });
        let blocker = desired.blocker(code, evidence, view);
        decision.blockers.push(if code == Code::RolloutHeld {
            blocker.with_remedy(RELEASE)
        } else {
            blocker
        });
    }

    /// The first thing that the cut-over waits for. The backup comes last, so that it is recent.
    fn obstacle(
        &self,
        record: &Record<AppointedState>,
        upgrade: &OnlineUpgrade,
        desired: &DesiredOnline,
        new_view: &View,
    ) -> Option<(Code, String)> {
        let waits = |what: &str| Some((Code::Upgrading, format!("it waits for {what}")));
        let Some((new, state)) =
            upgrade.record.as_ref().and_then(|it| Some((&it.assignment, it.assignment.appointed()?)))
        else {
            return waits("its new members to start");
        };
        let (old, view) = (record.assignment.clone().map_state(GroupState::Appointed), self.view);
        let report = new_view.current(&state.primary, new);
        let is_in_step =
            report.is_some_and(|it| it.assignment.as_ref().is_some_and(|held| held.version == new.version));
        let new_health = health(new, new_view);
        let has_joined = |name| {
            new_health.is_primary(name)
                || (new_health.current.contains(name) && !new_health.joining.contains(name))
        };
        let has_settings =
            |name| upgrade.record.as_ref().is_some_and(|it| trial::has_settings(name, it, new_view));
        match (&upgrade.failure, report.and_then(|it| it.import.as_ref())) {
            (Some(failure), _) if failure.attempts_left == 0 => {
                Some((Code::UpgradeFailed, failure.evidence.clone()))
            }
            (_, Some(ImportStatus::Obstructed(why))) => Some((Code::UpgradeRefused, why.clone())),
            (_, status) if status != Some(&ImportStatus::Following { lag_seconds: 0 }) => {
                Some((Code::Upgrading, import_progress(status)))
            }
            _ if !is_in_step
                || !new_view.wanted.iter().all(has_joined)
                || new_health.pending_change.is_some() =>
            {
                waits("its new members to be well and caught up")
            }
            _ if !new_view.wanted.iter().all(has_settings) || !new_view.settings.outdated.is_empty() => {
                waits("its new members to take on the spec")
            }
            _ if !health(&old, view).is_serving || record.pooler_pause.is_some() || view.requests.paused => {
                waits("the old primary to serve undisturbed")
            }
            _ if view
                .live(&record.assignment.state.primary.name)
                .is_some_and(|it| it.backups.archive_failure.is_some()) =>
            {
                waits("the archive, which cannot be added to afterwards")
            }
            _ if view.settings.is_held => {
                Some((Code::RolloutHeld, "the update strategy holds the cut-over back".into()))
            }
            _ if view.settings.spares_primary => {
                Some((Code::RolloutHeld, "it waits for the next maintenance window".into()))
            }
            _ if !desired.upgrade.is_backed_up => Some((Code::BackingUp, "it waits for a backup".into())),
            _ => None,
        }
    }

    /// The poolers stay paused until the new primary has opened.
    fn commit(&self, old: Record<AppointedState>, new: Record, desired: &DesiredOnline) -> Record {
        let pooler_pause = self.stored.and_then(|it| it.pooler_pause);
        let mut record = Record { primary_changes: old.primary_changes, pooler_pause, ..new };
        let (assignment, DesiredUpgrade { from, to, .. }) = (&mut record.assignment, desired.upgrade.clone());
        assignment.upgrade = Some(Upgrade {
            from: DataVersion {
                version: from,
                image: desired.from_image.clone(),
                lineage: old.assignment.data_lineage().clone(),
            },
            to: DataVersion {
                version: to,
                image: desired.to_image.clone(),
                lineage: assignment.lineage.clone(),
            },
            stage: UpgradeStage::Finished,
        });
        (assignment.import, assignment.origin) = (None, Origin::Empty);
        assignment.version.revision += 1;
        let (primary, election) =
            (assignment.primary_or_first_member().name.clone(), record.election.clone());
        note_change(&mut record, old.assignment.state.primary.name, &primary, Cause::MajorUpgrade, self.view);
        Record { election, ..record }
    }
}
