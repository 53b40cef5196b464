//! What the Sentinels' answers come to, and what a server should do about it.

use ballast_model::{Office, Reign};

use crate::redis::{Charter, client::Address, config::Stance, info::Info, sentinel::verdict::Verdict};

/// The Sentinels that answered, each by its address.
#[derive(Clone, Debug, Default)]
pub struct Ruling {
    pub verdicts: Vec<(Address, Verdict)>,
    /// How many there should be.
    pub bench: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Only if a primary answers at this address.
    Follow(Address),
    Take(Stance),
    /// Become a primary that takes no writes, for the Sentinels to be pointed at.
    Stand,
    HandOver {
        sentinel: Address,
        heir: Address,
    },
}

impl Ruling {
    pub fn epoch(&self) -> Option<u64> {
        self.verdicts.iter().map(|(_, verdict)| verdict.epoch).max()
    }

    fn latest(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().map(|(_, verdict)| verdict).filter(|verdict| Some(verdict.epoch) == self.epoch())
    }

    /// A minority may have missed a failover.
    pub fn is_quorate(&self) -> bool {
        self.verdicts.len() * 2 > self.bench as usize
    }

    fn is_undecided(&self) -> bool {
        self.verdicts.iter().any(|(_, verdict)| verdict.is_undecided)
    }

    pub fn names(&self, address: &Address) -> bool {
        self.is_quorate() && self.latest().all(|verdict| verdict.primary == *address)
    }

    /// Another member that they name, and can reach.
    pub fn other(&self, me: &Address, charter: Charter) -> Option<Address> {
        let is_member = |address: &Address| {
            charter.circle.own.members.values().flat_map(|it| &it.endpoint).any(|it| *address == it.into())
        };
        let is_open = self.is_undecided() || self.latest().any(|verdict| verdict.primary == *me);
        let named = self.latest().find(|verdict| !verdict.is_down && is_member(&verdict.primary));
        named.filter(|_| !is_open).map(|verdict| verdict.primary.clone())
    }

    /// Whichever of them leads a failover has to know the replica.
    pub fn knows_replica(&self, address: &Address) -> bool {
        self.is_quorate() && self.verdicts.iter().all(|(_, verdict)| verdict.replica(address).is_some())
    }

    /// Whether a server that is stopped may start as a primary. It takes no writes until they name it.
    pub fn lets_resume(&self, reign: Option<Reign>, charter: Charter) -> bool {
        let is_unsurpassed = |reign: Reign| self.epoch().is_none_or(|epoch| epoch <= reign.term);
        let is_sole = charter.assignment.members.len() == 1;
        charter.is_rightful()
            && (charter.is_heir() || reign.is_some_and(|it| is_sole || (it.is_whole && is_unsurpassed(it))))
    }
}

pub struct Sight<'a> {
    pub charter: Charter<'a>,
    pub me: &'a Address,
    pub info: &'a Info,
    pub ruling: &'a Ruling,
    pub stance: Stance,
    /// For a good while it has heard neither most Sentinels nor every replica.
    pub is_isolated: bool,
}

pub fn chore(sight: &Sight) -> Option<Chore> {
    let Sight { charter, me, info, ruling, stance, is_isolated } = *sight;
    let (office, is_primary) = (charter.assignment.office, info.primary.is_none());
    if let Some(other) = ruling.other(me, charter).filter(|other| info.primary.as_ref() != Some(other)) {
        return Some(Chore::Follow(other));
    }
    if !is_primary
        && !info.is_linked
        && office == Office::Vacant
        && charter.is_heir()
        && !ruling.is_undecided()
    {
        return Some(Chore::Stand);
    }
    let is_confirmed = ruling.names(me) && !ruling.is_undecided();
    let wanted = Stance {
        is_fenced: is_primary && (is_isolated || (stance.is_fenced && !is_confirmed)),
        is_favourite: charter.is_heir(),
    };
    if wanted != stance {
        return Some(Chore::Take(wanted));
    }
    let heir =
        charter.assignment.heir.as_ref().filter(|_| is_primary && is_confirmed && !charter.is_heir())?;
    let heir = Address::from(charter.circle.own.contact(&heir.member.incarnation)?.endpoint.as_ref()?);
    let would_pick = |verdict: &Verdict| {
        let best = |priority| {
            verdict
                .replicas
                .iter()
                .all(|it| it.address == heir || !it.is_up || !(1..=priority).contains(&it.priority))
        };
        !verdict.is_failing_over && verdict.replica(&heir).is_some_and(|it| best(it.priority))
    };
    let (sentinel, _) = ruling.verdicts.iter().find(|(_, verdict)| would_pick(verdict))?;
    (office == Office::Yielding).then(|| Chore::HandOver { sentinel: sentinel.clone(), heir })
}
