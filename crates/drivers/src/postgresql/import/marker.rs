//! How far an import is. It is kept in the comment on the replicator's role, so that a later primary knows too.

use std::collections::BTreeMap;

use ballast_model::Epoch;
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::{fence::Fence, source::Databases};
use crate::postgresql::{Result, accounts::REPLICATOR, session::Session};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Marker {
    /// Present once every database has been copied.
    pub copy: Option<Copy>,
    /// Present from before the source is fenced until after it is open again.
    pub fence: Option<Fence>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    /// A later primary may lack changes that the source's slots have let go of.
    pub epoch: Epoch,
    /// A later primary of the source has no slots, or may lack changes that were sent.
    pub source_timeline: String,
    pub databases: Databases,
    /// Of each database's schema.
    pub digests: BTreeMap<String, String>,
    pub is_compared: bool,
}

impl Marker {
    pub async fn read(session: &Session) -> Result<Self> {
        let comment: Option<String> =
            session.value("SELECT shobj_description(to_regrole($1), 'pg_authid')", &[REPLICATOR]).await?;
        Ok(comment
            .map(|it| serde_json::from_str(&it))
            .transpose()
            .map_err(std::io::Error::from)?
            .unwrap_or_default())
    }

    /// Returns once the quorum holds it, and so all that was committed before it.
    pub async fn write(&self, session: &Session) -> Result<()> {
        let text = escape_literal(&serde_json::to_string(self).map_err(std::io::Error::from)?);
        session
            .execute_patiently(&format!(
                "SET LOCAL synchronous_commit = on; COMMENT ON ROLE {REPLICATOR} IS {text}"
            ))
            .await
    }
}

/// Which server this is, and which of its histories.
pub async fn timeline(source: &Session) -> Result<String> {
    source.value("SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()", &[]).await
}
