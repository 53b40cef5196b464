//! An import: the primary copies a running source by logical replication, and follows it until a cut-over.
//!
//! The primary admits no client until the record says [`ImportStage::Complete`]. The record says that only after the
//! primary has reported that the source takes no more writes, and that its own quorum holds all of them. The primary
//! may begin its copy again only while the stage is `Following`, so such a report stays true while it counts.

use ballast_model::Progress;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportStage {
    /// The primary copies the source, compares the copy with it, and keeps up with it.
    Following,
    CuttingOver(CutOver),
    /// The data is the group's own. What the import has put on the source has yet to be removed.
    Complete,
    /// The group is being deleted, and leaves the source as it found it.
    Cancelled,
}

/// A request to end an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CutOver {
    /// When it is due. The time also identifies the request.
    pub at: Timestamp,
    /// The source is not asked, and whatever it has not sent is lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
}

/// Each attempt turns the source's clients away, so a request gets only one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CutOverFailure {
    pub request: CutOver,
    pub evidence: String,
}

/// How far a primary is with its import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum ImportStatus {
    Obstructed(String),
    Copying(Progress),
    Comparing,
    /// It takes this long for a change on the source to be applied.
    Following {
        lag_seconds: u64,
    },
    /// The source takes no more writes, and the quorum holds all that it took.
    Drained(CutOver),
    CutOverFailed(CutOverFailure),
    /// Nothing of the import is left on the source.
    Released,
}

/// What a group does for the new members that import it in an online upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceStage {
    /// It serves, and lets them read everything.
    Open,
    /// It admits no clients, for the cut-over of this time.
    Closed(Timestamp),
}
