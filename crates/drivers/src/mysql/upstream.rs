//! What a member asks of the primary before it follows or copies.

use ballast_member::Upstream;

use super::{
    Error, Mysql, Result, assignment, gtid::Gtids, history::Markers, primary, seats::Seat, session::Session,
    unexpected,
};
use crate::Context;

pub struct Visit {
    pub session: Session,
    pub seat: Seat,
    pub written: Gtids,
}

/// Whether the primary is meant to count this member's acknowledgements.
pub fn is_to_acknowledge(seat: &Seat, context: &Context) -> bool {
    let witnesses = context.assignment.as_ref().map(|it| &it.witnesses).filter(|it| !it.is_async());
    witnesses.is_some_and(|quorum| quorum.members.iter().any(|it| it.incarnation == seat.member))
}

impl Mysql {
    /// Fails unless this is the primary of the epoch. It alone says whether this member may acknowledge.
    pub(super) async fn visit(&mut self, upstream: &Upstream, context: &Context) -> Result<Visit> {
        let password = self.peer_secret(context)?.password;
        let mut seat =
            Seat { member: self.environment.incarnation.clone(), epoch: upstream.epoch, acknowledges: false };
        seat.acknowledges = is_to_acknowledge(&seat, context);
        let session = match Session::connect(upstream.address, &seat.account(), &password).await {
            // An unknown account is refused in one of several ways, so that nobody can tell it from a known one.
            Err(Error::Sql(_)) if seat.acknowledges => {
                seat.acknowledges = false;
                Session::connect(upstream.address, &seat.account(), &password).await?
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
        Ok(Visit { session, seat, written })
    }
}
