//! How assignments are ordered.

use ballast_model::Epoch;
use serde::{Deserialize, Serialize};

/// An epoch, and the record that it belongs to. Every epoch of a rebuilt record is later than those of the lost one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordEpoch {
    /// When the record was created or last rebuilt, in Unix seconds.
    #[serde(rename = "made")]
    pub created: i64,
    pub epoch: Epoch,
}

/// Orders the assignments of a lineage. A member never goes back to a lower version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AssignmentVersion {
    #[serde(flatten)]
    pub record_epoch: RecordEpoch,
    pub revision: u64,
}
