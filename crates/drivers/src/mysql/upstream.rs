//! What a member asks of the primary before it follows or copies.

use ballast_protocol::appointed::Upstream;

use super::{
    Error, Mysql, Result, assignment, gtid::Gtids, history::Markers, primary,
    replication_accounts::ReplicationAccount, session::Session, unexpected,
};
use crate::Context;

pub struct UpstreamSession {
    pub session: Session,
    pub replication_account: ReplicationAccount,
    pub written: Gtids,
}

/// Whether the primary is meant to count this member's acknowledgements.
pub fn is_to_acknowledge(replication_account: &ReplicationAccount, context: &Context) -> bool {
    let quorum =
        context.assignment.as_ref().and_then(|it| Some(&it.appointed()?.quorum)).filter(|it| !it.is_async());
    quorum.is_some_and(|quorum| quorum.members.iter().any(|it| it.incarnation == replication_account.member))
}

impl Mysql {
    /// Fails unless this is the primary of the epoch. It alone says whether this member may acknowledge.
    pub(super) async fn visit(&mut self, upstream: &Upstream, context: &Context) -> Result<UpstreamSession> {
        let password = self.peer_secret(context)?.password;
        let mut replication_account = ReplicationAccount {
            member: self.environment.incarnation.clone(),
            epoch: upstream.epoch,
            acknowledges: false,
        };
        replication_account.acknowledges = is_to_acknowledge(&replication_account, context);
        let session =
            match Session::connect(upstream.address, &replication_account.account(), &password).await {
                // An unknown account is refused in one of several ways, so that nobody can tell it from a known one.
                Err(Error::Sql(_)) if replication_account.acknowledges => {
                    replication_account.acknowledges = false;
                    Session::connect(upstream.address, &replication_account.account(), &password).await?
                }
                outcome => outcome?,
            };
        let written = primary::written(&session).await?;
        let latest = Markers::of(&assignment(context)?.lineage).latest(&written);
        if latest.is_none_or(|marker| marker.epoch != upstream.epoch) {
            return Err(unexpected(format!(
                "the GTIDs of {} lack epoch {}",
                upstream.primary.name, upstream.epoch
            )));
        }
        Ok(UpstreamSession { session, replication_account, written })
    }
}
