//! Format 1 of assignments and of self-electing members' reports: one flat object for every kind of group.
//!
//! Records and volumes hold this form, and agents of the first release need each of its required fields. So a group
//! without a quorum is written with an empty one, and a group without a primary with its first member in that place.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Decider, Incarnation, Lineage, MemberId, MemberName, Origin, Role, Slots};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Assignment, AssignmentVersion, Bootstrap, GroupPhase, GroupState, RunId, Settings,
    addon::{ActionState, AddOnState, AddOnStatus, Leadership},
    appointed::{
        AppointedPhase, AppointedState, ImportStage, Quorum, SourceStage, StandbyPhase, StandbyState, Upgrade,
    },
    elected::{ElectedPhase, ElectedState, Peer, PeerDetails},
    ensemble::{Ensemble, EnsembleState, EnsembleStatus},
    leaderless::LeaderlessState,
};

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FlatAssignment {
    lineage: Lineage,
    #[serde(rename = "stamp")]
    version: AssignmentVersion,
    primary: MemberId,
    #[serde(rename = "office")]
    phase: GroupPhase,
    #[serde(rename = "witnesses")]
    quorum: Quorum,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    outgoing: Vec<Quorum>,
    members: BTreeMap<MemberName, Incarnation>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    leaseholders: BTreeSet<MemberId>,
    suspect_after_ms: u32,
    #[serde(default)]
    paused: bool,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    settings: Settings,
    #[serde(default, skip_serializing_if = "Decider::is_ballast")]
    decider: Decider,
    #[serde(rename = "heir", default, skip_serializing_if = "Option::is_none")]
    candidate: Option<FlatCandidate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ensemble: Option<Ensemble>,
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    origin: Origin,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    upgrade: Option<Upgrade>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    import: Option<ImportStage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    as_source: Option<SourceStage>,
    #[serde(rename = "agenda", default, skip_serializing_if = "Option::is_none")]
    actions: Option<Box<ActionState>>,
    /// The first release did not write it. The planner adds it, since it knows the kind from the Definition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    leaderless: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct FlatCandidate {
    member: MemberId,
    forced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
}

impl Assignment {
    /// Whether the two are one assignment. A program of the first release drops some fields when it stores or reports an
    /// assignment, so those do not count.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let as_released = |it: &Self| {
            let mut flat =
                FlatAssignment { leaderless: false, upgrade: None, as_source: None, ..it.flatten() };
            if let Some(candidate) = &mut flat.candidate {
                candidate.run = None;
            }
            if let Some(actions) = &mut flat.actions {
                (actions.in_doubt, actions.withdrawn) = Default::default();
            }
            flat
        };
        self == other || (self.version == other.version && as_released(self) == as_released(other))
    }

    fn flatten(&self) -> FlatAssignment {
        let (appointed, primary) = (self.appointed(), self.primary_or_first_member());
        let quorum = match &self.state {
            GroupState::Bootstrapping(_) => Quorum::alone(primary),
            GroupState::Appointed(state) => state.quorum.clone(),
            _ => Quorum { members: BTreeSet::new(), copies: 0 },
        };
        let candidate = self.elected().and_then(|state| match state.phase.clone() {
            ElectedPhase::Serving => None,
            ElectedPhase::SwitchingOver(member) => Some(FlatCandidate { member, forced: false, run: None }),
            ElectedPhase::Electing(member, run) => Some(FlatCandidate { member, forced: true, run }),
        });
        FlatAssignment {
            lineage: self.lineage.clone(),
            version: self.version,
            primary: primary.clone(),
            phase: self.phase(),
            quorum,
            outgoing: appointed.map(|state| state.outgoing.clone()).unwrap_or_default(),
            members: self.members.clone(),
            leaseholders: appointed.map(|state| state.leaseholders.clone()).unwrap_or_default(),
            suspect_after_ms: self.suspect_after_ms,
            paused: self.paused,
            settings: self.settings.clone(),
            decider: self.decider(),
            candidate,
            ensemble: self.ensemble().cloned(),
            origin: self.origin.clone(),
            upgrade: self.upgrade.clone(),
            import: self.import,
            as_source: self.as_source,
            actions: self.actions().cloned().map(Box::new),
            leaderless: self.primary().is_none(),
        }
    }
}

impl Serialize for Assignment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.flatten().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Assignment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let flat = FlatAssignment::deserialize(deserializer)?;
        let state = flat.state();
        let FlatAssignment {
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
            ..
        } = flat;
        Ok(Self {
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
        })
    }
}

impl FlatAssignment {
    fn state(&self) -> GroupState {
        let primary = || self.primary.clone();
        let standby = |phase| GroupState::Standby(StandbyState { leader: primary(), phase });
        let appointed = |phase| {
            let (quorum, outgoing, leaseholders) =
                (self.quorum.clone(), self.outgoing.clone(), self.leaseholders.clone());
            GroupState::Appointed(AppointedState {
                primary: primary(),
                phase,
                quorum,
                outgoing,
                leaseholders,
            })
        };
        match (self.phase, self.decider) {
            (GroupPhase::Bootstrapping, decider) => {
                GroupState::Bootstrapping(Bootstrap { first_member: primary(), decider })
            }
            (_, Decider::Engine) => self.self_electing_state(),
            (GroupPhase::Serving, _) => appointed(AppointedPhase::Serving),
            (GroupPhase::SwitchingOver, _) => appointed(AppointedPhase::SwitchingOver),
            (GroupPhase::Electing, _) => appointed(AppointedPhase::Electing),
            (GroupPhase::Standby, _) => standby(StandbyPhase::Following),
            (GroupPhase::Promoting, _) => standby(StandbyPhase::Promoting),
        }
    }

    fn self_electing_state(&self) -> GroupState {
        let phase = match &self.candidate {
            None => ElectedPhase::Serving,
            Some(FlatCandidate { member, forced: false, .. }) => ElectedPhase::SwitchingOver(member.clone()),
            Some(FlatCandidate { member, forced: true, run }) => ElectedPhase::Electing(member.clone(), *run),
        };
        let leadership = match self.leaderless {
            true => Leadership::Leaderless(LeaderlessState { first_member: self.primary.clone() }),
            false => Leadership::Elected(ElectedState { primary: self.primary.clone(), phase }),
        };
        match (leadership, self.ensemble.clone(), self.actions.clone()) {
            (leadership, _, Some(actions)) => GroupState::AddOn(AddOnState { leadership, actions }),
            (Leadership::Elected(leadership), Some(ensemble), None) => {
                GroupState::Ensemble(EnsembleState { leadership, ensemble })
            }
            (Leadership::Elected(state), None, None) => GroupState::Elected(state),
            (Leadership::Leaderless(state), _, None) => GroupState::Leaderless(state),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct FlatPeer {
    role: Option<Role>,
    term: u64,
    is_working: bool,
    is_electable: bool,
    slots: Option<Slots>,
    waits_for: Option<String>,
    #[serde(rename = "sitting", skip_serializing_if = "Option::is_none")]
    ensemble: Option<EnsembleStatus>,
    #[serde(rename = "hushed", skip_serializing_if = "Option::is_none")]
    pooler_pause: Option<Timestamp>,
    #[serde(rename = "conduct", skip_serializing_if = "Option::is_none")]
    addon: Option<AddOnStatus>,
}

impl Serialize for Peer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let flat = FlatPeer {
            role: self.role,
            term: self.term,
            is_working: self.is_working,
            is_electable: self.is_electable,
            slots: self.slots().cloned(),
            waits_for: self.waits_for.clone(),
            ensemble: self.ensemble().cloned(),
            pooler_pause: self.pooler_pause(),
            addon: self.addon().cloned(),
        };
        flat.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Peer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let FlatPeer {
            role,
            term,
            is_working,
            is_electable,
            slots,
            waits_for,
            ensemble,
            pooler_pause,
            addon,
        } = FlatPeer::deserialize(deserializer)?;
        let details = (slots.map(PeerDetails::ShardPrimary))
            .or(ensemble.map(|status| PeerDetails::Ensemble(status.into())))
            .or(pooler_pause.map(PeerDetails::PausedPooler))
            .or(addon.map(|status| PeerDetails::AddOn(status.into())));
        Ok(Self { role, term, is_working, is_electable, waits_for, details })
    }
}
