//! A major upgrade in place, for an engine whose replicas cannot follow a primary of another major.
//!
//! The primary stops as for a switchover. Every member then *stages* the new major's data beside the old, which stays
//! usable. The record commits to the new data only when all have it, and either outcome ends in an election. So no
//! member is ever alone with the new data, and a fault at any moment leaves a group that can elect.

use ballast_model::{Lineage, Position, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The latest attempt at a major upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgrade {
    pub from: DataVersion,
    /// Its lineage is new, and so tells this attempt from any other.
    pub to: DataVersion,
    pub stage: UpgradeStage,
}

/// A group's data on one side of an upgrade. No log and no backup leads from one side to the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataVersion {
    pub version: Version,
    /// The one that the manifest named, in an online upgrade. That may change nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    pub lineage: Lineage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpgradeStage {
    /// The primary shuts down while the replicas still follow it, so that they get its whole log.
    Stopping,
    /// The primary converts its data, and the replicas take over the result.
    Staging,
    /// The new data is the group's. Its statistics and extensions have yet to be updated.
    Committed,
    Finished,
    Aborted,
}

impl Upgrade {
    /// Whether its outcome is still open. Nobody serves meanwhile.
    pub fn is_undecided(&self) -> bool {
        matches!(self.stage, UpgradeStage::Stopping | UpgradeStage::Staging)
    }

    pub fn is_committed(&self) -> bool {
        matches!(self.stage, UpgradeStage::Committed | UpgradeStage::Finished)
    }

    /// The side that the group is on.
    pub fn data(&self) -> &DataVersion {
        if self.is_committed() { &self.to } else { &self.from }
    }
}

/// The upgrade that the spec asks for.
#[derive(Clone, Debug)]
pub struct DesiredUpgrade {
    pub from: Version,
    pub to: Version,
    /// Of the manifest. An upgrade that has failed is tried again when this changes.
    pub generation: i64,
    pub is_backed_up: bool,
}

/// Why the attempts under one generation of the manifest were aborted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeFailure {
    pub generation: i64,
    pub evidence: String,
    pub attempts_left: u8,
}

/// The new major's data on a member's volume, while the old is still in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    pub lineage: Lineage,
    /// Where its log ends. Absent until it is whole.
    pub end: Option<Position>,
}

/// A member's part in an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpgradeStatus {
    /// A primary has found nothing against the upgrade.
    Passed,
    /// What a primary has found against the upgrade, or against finishing it, in the engine's words.
    Obstructed(String),
    Staged(Lineage),
    /// A primary has updated the statistics and the extensions of this data.
    Finished(Lineage),
    /// A primary has no client left, and admits none until the cut-over of this time is called off.
    Closed(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpgradeStep {
    /// On a primary: turn clients away, and let the consumers of changes catch up. On a replica: replay all of the log.
    Quiesce,
    /// Stage the data of a primary that has stopped.
    Convert(Upgrade),
    /// Stage what the primary has converted, on top of this replica's own tables.
    Receive(Upgrade),
    /// Put the staged data in the place of the old.
    Switch,
    /// Remove the staged data, and leave the old usable.
    Revert,
    /// On a primary: end every client's session, and admit no more, for the online upgrade's cut-over of this time.
    Close(Timestamp),
}

impl UpgradeStep {
    const QUIESCE: &str = "get ready to stop for the upgrade";
    const STAGE: &str = "upgrade its data";

    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Quiesce => Self::QUIESCE,
            Self::Convert(_) | Self::Receive(_) => Self::STAGE,
            Self::Close(_) => "turn its clients away",
            Self::Switch => "move to the upgraded data",
            Self::Revert => "go back to the data from before the upgrade",
        }
    }

    /// Whether the failed action was the upgrade's own work, which would most likely fail again.
    pub(crate) fn is_to_blame_for(action: &str) -> bool {
        [Self::QUIESCE, Self::STAGE].contains(&action)
    }
}
