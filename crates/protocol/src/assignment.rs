//! What a group's members are told. Every member gets the same assignment, and works out its own part in it.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{Decider, Epoch, Import, Incarnation, Lineage, MemberId, MemberName, Origin};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    AssignmentVersion, RecordEpoch, Settings,
    addon::{ActionState, AddOnState, Leadership},
    appointed::{
        AppointedPhase, AppointedState, ImportStage, SourceStage, StandbyPhase, StandbyState, Upgrade,
    },
    elected::{ElectedPhase, ElectedState},
    ensemble::{Ensemble, EnsembleState},
    leaderless::LeaderlessState,
};

/// The planner of one kind of group narrows `S` to that kind's state. The `format` module has the serialized form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment<S = GroupState> {
    /// Of the data that the group was bootstrapped with. It tells the group's volumes from any others.
    pub lineage: Lineage,
    pub version: AssignmentVersion,
    pub members: BTreeMap<MemberName, Incarnation>,
    pub settings: Settings,
    pub origin: Origin,
    pub upgrade: Option<Upgrade>,
    /// Present until the import that `origin` names is over.
    pub import: Option<ImportStage>,
    /// Present while new members import this group, in an online upgrade.
    pub as_source: Option<SourceStage>,
    pub paused: bool,
    /// How long a member may be silent before it counts as failed.
    pub suspect_after_ms: u32,
    pub state: S,
}

/// The part of an assignment that depends on the kind of group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupState {
    Bootstrapping(Bootstrap),
    Appointed(AppointedState),
    /// An appointed group that replicates from a server outside it, until it is promoted.
    Standby(StandbyState),
    Elected(ElectedState),
    Ensemble(EnsembleState),
    AddOn(AddOnState),
    Leaderless(LeaderlessState),
}

/// One member creates the group's first data. No member serves clients meanwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bootstrap {
    pub first_member: MemberId,
    pub decider: Decider,
}

/// What a group of any kind is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupPhase {
    #[serde(rename = "Founding")]
    Bootstrapping,
    #[serde(rename = "Held")]
    Serving,
    #[serde(rename = "Yielding")]
    SwitchingOver,
    #[serde(rename = "Vacant")]
    Electing,
    #[serde(rename = "Mirroring")]
    Standby,
    /// A standby cluster stops following its source, so that one member can become primary.
    #[serde(rename = "Parting")]
    Promoting,
}

impl<S> Assignment<S> {
    pub fn record_epoch(&self) -> RecordEpoch {
        self.version.record_epoch
    }

    pub fn epoch(&self) -> Epoch {
        self.version.record_epoch.epoch
    }

    /// Of the data that it has now. A major upgrade founds a new one, whose backups are kept apart.
    pub fn data_lineage(&self) -> &Lineage {
        self.upgrade.as_ref().map_or(&self.lineage, |it| &it.data().lineage)
    }

    /// Whether the members are stopping for a major upgrade, or staging it.
    pub fn is_upgrading(&self) -> bool {
        self.upgrade.as_ref().is_some_and(Upgrade::is_undecided)
    }

    /// Whether its data is still a copy of a source that takes the writes.
    pub fn is_importing(&self) -> bool {
        self.import.is_some_and(|it| it != ImportStage::Complete)
    }

    /// Whether its members are the new ones of an online upgrade that has not cut over.
    pub fn is_importing_for_upgrade(&self) -> bool {
        self.origin.import().is_some_and(Import::is_for_upgrade)
    }

    /// The time of the online upgrade's cut-over that its primary is to admit no clients for.
    pub fn closed_for(&self) -> Option<Timestamp> {
        match self.as_source? {
            SourceStage::Closed(at) => Some(at),
            SourceStage::Open => None,
        }
    }

    /// Whether an online upgrade has put this group's data in the place of the other's.
    pub fn supersedes<T>(&self, other: &Assignment<T>) -> bool {
        self.lineage != other.lineage
            && self.upgrade.as_ref().is_some_and(|it| it.from.lineage == *other.data_lineage())
    }

    pub fn suspect_after(&self) -> Duration {
        Duration::from_millis(self.suspect_after_ms.into())
    }

    pub fn is_member(&self, member: &MemberId) -> bool {
        self.members.get(&member.name) == Some(&member.incarnation)
    }

    pub fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.members
            .iter()
            .map(|(name, incarnation)| MemberId { name: name.clone(), incarnation: incarnation.clone() })
    }

    pub(crate) fn set_epoch(&mut self, epoch: Epoch) {
        self.version.record_epoch.epoch = epoch;
    }

    pub fn map_state<T>(self, change: impl FnOnce(S) -> T) -> Assignment<T> {
        let Self {
            lineage,
            version,
            members,
            settings,
            origin,
            upgrade,
            import,
            as_source,
            paused,
            suspect_after_ms,
            state,
        } = self;
        Assignment {
            lineage,
            version,
            members,
            settings,
            origin,
            upgrade,
            import,
            as_source,
            paused,
            suspect_after_ms,
            state: change(state),
        }
    }

    pub fn with_state<T>(self, state: T) -> Assignment<T> {
        self.map_state(|_| state)
    }
}

impl Assignment {
    /// Until this holds, no member has served a client.
    pub fn is_bootstrapped(&self) -> bool {
        !matches!(self.state, GroupState::Bootstrapping(_))
    }

    pub fn phase(&self) -> GroupPhase {
        match &self.state {
            GroupState::Bootstrapping(_) => GroupPhase::Bootstrapping,
            GroupState::Appointed(state) => match state.phase {
                AppointedPhase::Serving => GroupPhase::Serving,
                AppointedPhase::SwitchingOver => GroupPhase::SwitchingOver,
                AppointedPhase::Electing => GroupPhase::Electing,
            },
            GroupState::Standby(state) => match state.phase {
                StandbyPhase::Following => GroupPhase::Standby,
                StandbyPhase::Promoting => GroupPhase::Promoting,
            },
            _ => match self.elected().map(|state| &state.phase) {
                Some(ElectedPhase::SwitchingOver(_)) => GroupPhase::SwitchingOver,
                Some(ElectedPhase::Electing(..)) => GroupPhase::Electing,
                Some(ElectedPhase::Serving) | None => GroupPhase::Serving,
            },
        }
    }

    pub fn decider(&self) -> Decider {
        match &self.state {
            GroupState::Bootstrapping(bootstrap) => bootstrap.decider,
            GroupState::Appointed(_) | GroupState::Standby(_) => Decider::Ballast,
            GroupState::Elected(_)
            | GroupState::Ensemble(_)
            | GroupState::AddOn(_)
            | GroupState::Leaderless(_) => Decider::Engine,
        }
    }

    /// The member that the write Service leads to, last led to, or first will. A leaderless group has none.
    pub fn primary(&self) -> Option<&MemberId> {
        match &self.state {
            GroupState::Leaderless(_)
            | GroupState::AddOn(AddOnState { leadership: Leadership::Leaderless(_), .. }) => None,
            _ => Some(self.primary_or_first_member()),
        }
    }

    /// For the fields of format 1 that must name a member even in a leaderless group.
    pub fn primary_or_first_member(&self) -> &MemberId {
        match &self.state {
            GroupState::Bootstrapping(Bootstrap { first_member, .. })
            | GroupState::Leaderless(LeaderlessState { first_member })
            | GroupState::AddOn(AddOnState {
                leadership: Leadership::Leaderless(LeaderlessState { first_member }),
                ..
            }) => first_member,
            GroupState::Appointed(state) => &state.primary,
            GroupState::Standby(state) => &state.leader,
            GroupState::Elected(state)
            | GroupState::Ensemble(EnsembleState { leadership: state, .. })
            | GroupState::AddOn(AddOnState { leadership: Leadership::Elected(state), .. }) => &state.primary,
        }
    }

    /// As `primary_or_first member`, unless another member is nominated to take over.
    pub fn expected_primary(&self) -> &MemberId {
        self.elected().map_or(self.primary_or_first_member(), ElectedState::expected_primary)
    }

    pub fn primary_name(&self) -> Option<&MemberName> {
        self.primary().map(|primary| &primary.name)
    }

    pub fn appointed(&self) -> Option<&AppointedState> {
        match &self.state {
            GroupState::Appointed(state) => Some(state),
            _ => None,
        }
    }

    /// Who is primary, in any kind of group whose engine elects one.
    pub fn elected(&self) -> Option<&ElectedState> {
        match &self.state {
            GroupState::Elected(state)
            | GroupState::Ensemble(EnsembleState { leadership: state, .. })
            | GroupState::AddOn(AddOnState { leadership: Leadership::Elected(state), .. }) => Some(state),
            _ => None,
        }
    }

    pub fn ensemble(&self) -> Option<&Ensemble> {
        match &self.state {
            GroupState::Ensemble(state) => Some(&state.ensemble),
            _ => None,
        }
    }

    pub fn actions(&self) -> Option<&ActionState> {
        match &self.state {
            GroupState::AddOn(state) => Some(&state.actions),
            _ => None,
        }
    }

    /// Whether commits may be counting on the volume under this name. A first member's is the only one with data.
    pub fn counts_on(&self, name: &MemberName) -> bool {
        match &self.state {
            GroupState::Bootstrapping(bootstrap) => bootstrap.first_member.name == *name,
            GroupState::Appointed(state) => state.quorum_members().any(|member| member.name == *name),
            _ => false,
        }
    }
}
