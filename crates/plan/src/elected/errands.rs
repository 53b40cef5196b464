//! Which of an add-on's actions is due, and on which members. There is one at a time, and it is recorded before it
//! runs and again once it has worked.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{
    Assignment, Blocker, Cause, Code, MemberId, MemberName, Office, Peer, Stamp,
    addon::{Action, Agenda, Conduct, Deed, Errand, Hook, Passage, Readiness, Target},
};

use super::peers;
use crate::protocol::{Decision, Standing, View, list};

/// A switchover that has worked, and changed nothing, is asked for again after this long.
const SWITCHOVER_AGAIN: Duration = Duration::from_secs(10);

/// What a group's add-on and spec ask for.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    pub actions: BTreeMap<Hook, Action>,
    /// A digest of each account's password, and none for one that is disabled.
    pub accounts: BTreeMap<String, Option<String>>,
    pub passage: Option<Passage>,
    /// Those of the cluster's other groups that do not serve.
    pub absent_neighbours: Vec<String>,
}

#[derive(Clone, Copy)]
struct Group<'a> {
    assignment: &'a Assignment,
    agenda: &'a Agenda,
    calls: &'a Calls,
    view: &'a View,
}

/// Call it while the stamp is still the stored one. `farewells` are the hooks of a group that is being deleted.
pub fn advance(
    assignment: &mut Assignment,
    view: &View,
    farewells: Option<&[Hook]>,
    decision: &mut Decision,
) {
    let Some(calls) = &view.family.addon else { return };
    let mut agenda = *assignment.agenda.take().unwrap_or_default();
    if farewells.is_none() {
        agenda.farewells.clear();
    }
    let has_done = |errand: &Errand, name: &MemberName| {
        conduct(assignment, view, name).is_some_and(|it| it.done == Some(errand.stamp))
    };
    let may_end = |errand: &Errand| {
        !matches!(errand.deed, Deed::Switchover { .. }) || view.since(errand.since) > SWITCHOVER_AGAIN
    };
    if let Some(errand) =
        agenda.errand.take_if(|it| it.runners.iter().all(|name| has_done(it, name)) && may_end(it))
    {
        agenda.note_done(errand.deed);
    }
    agenda.errand = loop {
        let group = Group { assignment, agenda: &agenda, calls, view };
        let Some(deed) = group.due(farewells) else { break None };
        match calls.actions.get(&deed.hook()) {
            Some(action) => break group.order(deed, action, decision),
            None => agenda.note_done(deed),
        }
    };
    let (group, primary) = (Group { assignment, agenda: &agenda, calls, view }, &assignment.primary.name);
    let is_held_up =
        view.family.never_hands_over && !group.should_stay(primary) && !group.is_primary_dispensable();
    if is_held_up && agenda.joined.contains_key(primary) && farewells.is_none() {
        let evidence = "it is to be removed, and no member that stays has caught up";
        decision.blockers.push(Blocker::on_pod(Code::SwitchoverWaiting, primary, evidence));
    }
    assignment.agenda = Some(agenda.into());
}

pub fn conduct<'a>(assignment: &'a Assignment, view: &'a View, name: &MemberName) -> Option<&'a Conduct> {
    peers(assignment, view).find(|(member, _)| member.name == *name)?.1.conduct.as_deref()
}

/// The join or leave that is under way, and whether it has failed so far.
pub fn change_of_members<'a>(assignment: &'a Assignment, view: &View) -> Option<(&'a MemberName, bool)> {
    let errand @ Errand { deed, .. } = assignment.agenda.as_ref()?.errand.as_ref()?;
    let subject = deed.subject().filter(|_| matches!(deed, Deed::Join(_) | Deed::Leave(_)))?;
    Some((subject, has_failed(assignment, view, errand)))
}

fn has_failed(assignment: &Assignment, view: &View, errand: &Errand) -> bool {
    let mut conducts = errand.runners.iter().filter_map(|name| conduct(assignment, view, name));
    conducts.any(|it| it.failures.contains_key(&errand.deed.hook()))
}

/// Whether the engine may still count on this member.
pub fn has_joined(assignment: &Assignment, name: &MemberName) -> bool {
    assignment.agenda.as_ref().is_some_and(|it| {
        it.joined.contains_key(name) || it.errand.as_ref().is_some_and(|it| it.deed.subject() == Some(name))
    })
}

impl<'a> Group<'a> {
    fn should_stay(&self, name: &MemberName) -> bool {
        self.view.wanted.contains(name) && self.view.departing.get(name) != Some(&Cause::MemberRebuilt)
    }

    /// One that cannot hand over may simply go, once a member that stays has caught up.
    fn is_primary_dispensable(&self) -> bool {
        let has_heir =
            || Standing::of(self.assignment, self.view).current.iter().any(|name| self.should_stay(name));
        self.view.family.is_leaderless || (self.view.family.never_hands_over && has_heir())
    }

    fn due(&self, farewells: Option<&[Hook]>) -> Option<Deed> {
        let Self { assignment, agenda, calls, .. } = *self;
        if let Some(hooks) = farewells {
            return hooks.iter().copied().find(|it| !agenda.farewells.contains(it)).map(Deed::Farewell);
        }
        let staying = || assignment.member_ids().filter(|it| self.should_stay(&it.name));
        if !agenda.is_provisioned {
            return Some(Deed::Provision(staying().map(|it| (it.name, it.incarnation)).collect()));
        }
        if let Some(heir) = assignment.heir.as_ref().filter(|_| assignment.office == Office::Yielding) {
            let deed =
                Deed::Switchover { from: assignment.primary.name.clone(), to: heir.member.name.clone() };
            return calls.actions.contains_key(&Hook::Switchover).then_some(deed);
        }
        // It may have changed a password already, and the other actions get that only once it has ended.
        if let Some(errand @ Errand { deed: Deed::Account { name, digest }, .. }) = &agenda.errand
            && calls.accounts.get(name) == Some(digest)
            && calls.actions.contains_key(&Hook::AccountProvision)
            && errand.runners.iter().all(|name| conduct(assignment, self.view, name).is_some())
            && !has_failed(assignment, self.view, errand)
        {
            return Some(errand.deed.clone());
        }
        // A join that was begun may have worked unseen, so it is undone like any other.
        let abandoned = agenda.errand.iter().filter_map(|it| match &it.deed {
            Deed::Join(member) => Some(&member.name).filter(|name| !self.should_stay(name)),
            Deed::Leave(name) => Some(name),
            _ => None,
        });
        let replaced =
            agenda.joined.iter().filter(|(name, id)| assignment.members.get(name) != Some(id)).map(|it| it.0);
        let may_go = |name: &&MemberName| **name != assignment.primary.name || self.is_primary_dispensable();
        let leaving = || {
            agenda
                .joined
                .keys()
                .filter(|name| !self.should_stay(name))
                .rfind(may_go)
                .cloned()
                .map(Deed::Leave)
        };
        // One whose server does not run holds up no other work.
        let joining = || {
            self.servers()
                .map(|it| it.0)
                .find(|it| self.should_stay(&it.name) && !agenda.joined.contains_key(&it.name))
                .map(Deed::Join)
        };
        let account = || {
            let (name, digest) =
                calls.accounts.iter().find(|(name, digest)| agenda.accounts.get(*name) != digest.as_ref())?;
            Some(Deed::Account { name: name.clone(), digest: digest.clone() })
        };
        let passage = || calls.passage.clone().filter(|_| calls.passage != agenda.passage).map(Deed::Pass);
        // An action that fails for good must not keep the members from being mended, so those go first.
        abandoned
            .chain(replaced)
            .next()
            .cloned()
            .map(Deed::Leave)
            .or_else(joining)
            .or_else(leaving)
            .or_else(account)
            .or_else(passage)
    }

    fn servers(&self) -> impl Iterator<Item = (MemberId, &'a Peer)> + use<'a> {
        peers(self.assignment, self.view)
    }

    /// An errand stays as it is for as long as its deed is due and its members can do it.
    fn order(&self, deed: Deed, action: &Action, decision: &mut Decision) -> Option<Errand> {
        let (hook, earlier) = (deed.hook(), self.agenda.errand.as_ref().filter(|it| it.deed == deed));
        let runners = match self.runners(&deed, action, earlier) {
            Ok(runners) => runners,
            Err(why) => {
                decision.blockers.push(Blocker::new(
                    Code::ActionRunning,
                    &self.view.group,
                    format!("{} waits for {why}", describe(&deed)),
                ));
                return self
                    .agenda
                    .errand
                    .clone()
                    .filter(|it| it.deed == deed || matches!(it.deed, Deed::Join(_)));
            }
        };
        let stamp = Stamp { revision: self.assignment.stamp.revision + 1, ..self.assignment.stamp };
        let errand = earlier.filter(|it| it.runners == runners).cloned().unwrap_or(Errand {
            deed,
            runners,
            stamp,
            since: self.view.now,
        });
        for name in &errand.runners {
            decision.blockers.push(
                match conduct(self.assignment, self.view, name).and_then(|it| it.failures.get(&hook)) {
                    Some(evidence) => Blocker::on_pod(
                        Code::ActionFailed,
                        name,
                        format!("{}: {evidence}", describe(&errand.deed)),
                    ),
                    None => Blocker::on_pod(
                        Code::ActionRunning,
                        name,
                        format!("{} is running", describe(&errand.deed)),
                    ),
                },
            );
        }
        Some(errand)
    }

    /// Fails with what it waits for.
    fn runners(
        &self,
        deed: &Deed,
        action: &Action,
        earlier: Option<&Errand>,
    ) -> Result<BTreeSet<MemberName>, String> {
        let (view, standing) = (self.view, Standing::of(self.assignment, self.view));
        let lacking = |is_fit: fn(&Peer) -> bool| {
            let unfit = view
                .wanted
                .iter()
                .filter(|name| !self.servers().any(|(member, peer)| member.name == **name && is_fit(peer)));
            Some(unfit.collect::<Vec<_>>()).filter(|it| !it.is_empty()).map(list)
        };
        let needs_all = action.needs >= Readiness::RuntimeReady || action.target == Target::All;
        if let Some(names) = lacking(|_| true).filter(|_| needs_all) {
            return Err(format!("the servers of {names}"));
        }
        if let Some(names) = lacking(|it| it.is_working)
            .filter(|_| action.needs >= Readiness::ComponentReady && earlier.is_none())
        {
            return Err(format!("the probes of {names} to pass, as its preCondition is {:?}", action.needs));
        }
        if action.needs == Readiness::ClusterReady && !self.calls.absent_neighbours.is_empty() {
            return Err(format!("{} to serve", list(&self.calls.absent_neighbours)));
        }
        let is_led = standing.primary.is_some() || view.family.is_leaderless;
        if !is_led && !matches!(deed, Deed::Provision(_) | Deed::Farewell(_) | Deed::Switchover { .. }) {
            return Err("a primary".into());
        }
        let is_fit = |(member, peer): &(MemberId, &Peer)| match &action.target {
            Target::Role(role) => peer.conduct.as_ref().is_some_and(|it| it.role.as_ref() == Some(role)),
            Target::Ordinal(ordinal) => member.name.as_str().ends_with(&format!("-{ordinal}")),
            Target::Usual | Target::Any | Target::All => true,
        };
        let fit = self.servers().filter(is_fit);
        if action.target == Target::All {
            return Ok(fit.map(|it| it.0.name).collect());
        }
        let rank = |(member, _): &(MemberId, &Peer)| {
            let is_subject = action.target == Target::Usual && deed.subject() == Some(&member.name);
            let has_begun = earlier.is_some_and(|it| it.runners.contains(&member.name));
            let is_primary =
                standing.primary.as_ref() == Some(&member.name) && !matches!(deed, Deed::Provision(_));
            (!is_subject, !is_primary, !has_begun, !view.wanted.contains(&member.name))
        };
        let why = || match &action.target {
            Target::Role(role) => format!("a member whose role is {role}"),
            Target::Ordinal(ordinal) => format!("the server of member {ordinal}"),
            Target::Usual | Target::Any | Target::All => "a member's server".into(),
        };
        fit.min_by_key(rank).map(|it| [it.0.name].into()).ok_or_else(why)
    }
}

fn describe(deed: &Deed) -> String {
    match (deed, deed.subject()) {
        (Deed::Account { name, .. }, _) => format!("{} of {name}", deed.hook().name()),
        (_, Some(member)) => format!("{} of {member}", deed.hook().name()),
        _ => deed.hook().name().into(),
    }
}
