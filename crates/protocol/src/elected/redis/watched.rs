//! A server whose primary the Sentinels pick. It takes writes only while most of them name it.

use std::time::Duration;

use ballast_model::Role;

use crate::{
    LastPrimacy,
    elected::{
        Peer,
        redis::{Address, Info, Membership, SentinelView},
    },
};

/// By then the write Service no longer leads to a former primary.
const ROUTES_SETTLE: Duration = Duration::from_secs(3);

/// The answers of the Sentinels.
#[derive(Clone, Debug, Default)]
pub struct SentinelQuorum {
    /// Of those that answered, each with its address.
    pub views: Vec<(Address, SentinelView)>,
    /// How many there should be.
    pub size: u32,
    /// Why one did not answer.
    pub silence: Option<String>,
}

/// The settings that follow from the server's role, whatever its parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoleConfig {
    /// It takes no writes.
    pub is_fenced: bool,
    /// Sentinel is to pick it.
    pub is_preferred: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remediation {
    /// Only if a primary answers at this address.
    Follow(Address),
    Apply(RoleConfig),
    /// Become a primary that takes no writes, for the Sentinels to be pointed at.
    PromoteFenced,
    /// The server resumed as a primary while no Sentinel answered, and they have since told of a later epoch. If it went
    /// on answering, they could be pointed at it, and the replicas would copy its older data.
    Stop,
    SwitchOver {
        sentinel: Address,
        candidate: Address,
    },
}

/// What the agent remembers from one probe of a running server to the next.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    /// The epoch in which the Sentinels last named the server, while it is a primary.
    pub confirmed: Option<u64>,
    alone_since: Option<Duration>,
    demoted_at: Option<Duration>,
}

/// One probe. The server was asked before the Sentinels, so they know of any promotion that it shows.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub membership: Membership<'a>,
    pub info: &'a Info,
    pub sentinels: &'a SentinelQuorum,
    pub role_config: RoleConfig,
    pub last_primacy: Option<LastPrimacy>,
    pub now: Duration,
}

impl RoleConfig {
    pub const FENCED: Self = Self { is_fenced: true, is_preferred: false };
}

impl SentinelQuorum {
    fn epoch(&self) -> Option<u64> {
        self.views.iter().map(|(_, view)| view.epoch).max()
    }

    fn latest(&self) -> impl Iterator<Item = &SentinelView> {
        self.views.iter().map(|(_, view)| view).filter(|view| Some(view.epoch) == self.epoch())
    }

    /// A minority may have missed a failover.
    fn is_quorate(&self) -> bool {
        self.views.len() * 2 > self.size as usize
    }

    fn is_undecided(&self) -> bool {
        self.views.iter().any(|(_, view)| view.is_undecided)
    }

    fn names(&self, address: &Address) -> bool {
        self.is_quorate() && self.latest().all(|view| view.primary == *address)
    }

    /// Another member that the Sentinels name as primary, and can reach.
    pub fn other_primary(&self, membership: Membership) -> Option<Address> {
        let me = membership.address()?;
        let is_member = |address: &Address| {
            membership
                .address_book
                .own
                .members
                .values()
                .flat_map(|it| &it.endpoint)
                .any(|it| *address == it.into())
        };
        let is_in_dispute = self.is_undecided() || self.latest().any(|view| view.primary == me);
        let named = self.latest().find(|view| !view.is_down && is_member(&view.primary));
        named.filter(|_| !is_in_dispute).map(|view| view.primary.clone())
    }

    /// Whichever of them leads a failover has to know the replica.
    fn knows_replica(&self, address: &Address) -> bool {
        self.is_quorate() && self.views.iter().all(|(_, view)| view.replica(address).is_some())
    }

    /// Whether a stopped server may start as a primary. It is fenced until the Sentinels name it.
    pub fn lets_resume(&self, last_primacy: Option<LastPrimacy>, membership: Membership) -> bool {
        let is_latest =
            |it: LastPrimacy| it.stopped_cleanly && self.epoch().is_none_or(|epoch| epoch <= it.term);
        let is_sole = membership.assignment.members.len() == 1;
        membership.is_expected_primary()
            && (membership.is_candidate() || last_primacy.is_some_and(|it| is_sole || is_latest(it)))
    }

    /// `what` completes "the Sentinels have yet to name …".
    pub fn why_unnamed(&self, what: &str) -> String {
        match &self.silence {
            _ if self.is_quorate() => format!("the Sentinels have yet to name {what}"),
            Some(why) => format!("most Sentinels do not answer; {why}"),
            None => "most Sentinels have yet to start".to_owned(),
        }
    }
}

impl Watch {
    /// Takes a probe in, and returns what to do about it.
    pub fn observe(&mut self, observation: Observation) -> Option<Remediation> {
        let Observation { membership, info, sentinels, now, .. } = observation;
        let me = membership.address()?;
        // A replica that the server does not hear may be on the Sentinels' side of a partition, and be elected.
        let heard = info.replicas.iter().filter(|it| it.is_heard()).count();
        let is_alone = !sentinels.is_quorate() && heard + 1 < membership.assignment.members.len();
        self.alone_since = is_alone.then(|| self.alone_since.unwrap_or(now));
        if info.primary.is_some() && self.confirmed.take().is_some() {
            self.demoted_at = Some(now);
        } else if info.primary.is_none() && sentinels.names(&me) {
            self.confirmed = sentinels.epoch();
        }
        let is_isolated =
            self.alone_since.is_some_and(|since| now > since + membership.assignment.suspect_after());
        if self.confirmed.is_none() && has_resumed_wrongly(observation, &me) {
            return Some(Remediation::Stop);
        }
        remediation(observation, &me, is_isolated)
    }

    /// Whether the server was primary until lately, and should now close the connections that the write Service led to it.
    pub fn must_evict(&self, now: Duration) -> bool {
        self.demoted_at.is_some_and(|at| now > at + ROUTES_SETTLE)
    }

    pub fn evicted(&mut self) {
        self.demoted_at = None;
    }

    /// `has_synced` says that the server has had a primary's whole data since it started.
    pub fn peer(
        &self,
        Observation { membership, info, sentinels, role_config, .. }: Observation,
        has_synced: bool,
    ) -> Peer {
        if info.primary.is_none() {
            let is_working = self.confirmed.is_some() && !role_config.is_fenced;
            return Peer {
                role: self.confirmed.map(|_| Role::Primary),
                term: self.confirmed.unwrap_or(0),
                is_working,
                waits_for: (!is_working || !sentinels.is_quorate())
                    .then(|| sentinels.why_unnamed("it as primary")),
                ..Peer::default()
            };
        }
        let is_known = membership.address().is_some_and(|me| sentinels.knows_replica(&me));
        Peer {
            role: has_synced.then_some(Role::Secondary),
            is_working: info.is_linked,
            is_electable: has_synced && (is_known || !info.is_linked || !sentinels.is_quorate()),
            waits_for: info
                .sync_progress()
                .or_else(|| (!is_known).then(|| sentinels.why_unnamed("it as a replica"))),
            ..Peer::default()
        }
    }
}

fn has_resumed_wrongly(observation: Observation, me: &Address) -> bool {
    let Observation { membership, info, sentinels, last_primacy, .. } = observation;

    info.primary.is_none()
        && sentinels.latest().all(|view| view.primary != *me)
        && last_primacy.is_some_and(|it| Some(it.term) < sentinels.epoch())
        && !sentinels.lets_resume(last_primacy, membership)
}

fn remediation(observation: Observation, me: &Address, is_isolated: bool) -> Option<Remediation> {
    let Observation { membership, info, sentinels, role_config, .. } = observation;
    let is_primary = info.primary.is_none();
    if let Some(other) =
        sentinels.other_primary(membership).filter(|other| info.primary.as_ref() != Some(other))
    {
        return Some(Remediation::Follow(other));
    }
    if !is_primary && !info.is_linked && membership.is_nominee() && !sentinels.is_undecided() {
        return Some(Remediation::PromoteFenced);
    }
    let is_confirmed = sentinels.names(me) && !sentinels.is_undecided();
    let wanted = RoleConfig {
        is_fenced: is_primary && (is_isolated || (role_config.is_fenced && !is_confirmed)),
        is_preferred: membership.is_candidate(),
    };
    if wanted != role_config {
        return Some(Remediation::Apply(wanted));
    }
    let target = membership
        .leadership()?
        .switchover_target()
        .filter(|_| is_primary && is_confirmed && !membership.is_candidate())?;
    let candidate =
        Address::from(membership.address_book.own.contact(&target.incarnation)?.endpoint.as_ref()?);
    let (sentinel, _) = sentinels.views.iter().find(|(_, view)| view.would_pick(&candidate))?;
    Some(Remediation::SwitchOver { sentinel: sentinel.clone(), candidate })
}
