//! What a person has asked of a group, by an annotation or an OpsRequest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use ballast_model::{Epoch, MemberName, backup::Restore};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::appointed::CutOver;

/// Each request names the epoch, time or object that it is about, so one that is left in place does nothing later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    pub paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switchover: Option<PromotionRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_promotion: Option<PromotionRequest>,
    /// Rebuild the record from the volumes, if it is from before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild_record: Option<Timestamp>,
    /// The UIDs of pods to replace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restart: BTreeSet<String>,
    /// Pods from before this time are replaced too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rebuild: BTreeMap<MemberName, Rebuild>,
    /// It counts only for a record from before its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_over: Option<CutOver>,
}

impl Requests {
    /// Adds what an OpsRequest asks for.
    pub fn include(&mut self, other: &Self) {
        self.switchover = other.switchover.clone().or(self.switchover.take());
        self.restart.extend(other.restart.iter().cloned());
        self.rebuild.extend(other.rebuild.clone());
    }

    /// The member whose promotion is forced in this epoch.
    pub(crate) fn forced_in(&self, epoch: Epoch) -> Option<&MemberName> {
        self.force_promotion
            .as_ref()
            .filter(|promotion| promotion.epoch == epoch)
            .map(|promotion| &promotion.member)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebuild {
    /// The UID of the claim to delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// Where the new volume is to be made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The backup to fill the new volume from, instead of the primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<Restore>,
}

/// Asks that `member` take over from the primary of `epoch`. Written `member@epoch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PromotionRequest {
    pub member: MemberName,
    pub epoch: Epoch,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a pod's name and the current epoch, such as \"pg-postgresql-1@3\"")]
pub struct MalformedPromotionRequest;

impl FromStr for PromotionRequest {
    type Err = MalformedPromotionRequest;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (member, epoch) = text.split_once('@').ok_or(MalformedPromotionRequest)?;
        Ok(Self {
            member: member.into(),
            epoch: Epoch(epoch.parse().map_err(|_| MalformedPromotionRequest)?),
        })
    }
}

impl fmt::Display for PromotionRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.member, self.epoch)
    }
}
