//! An add-on's engine, which knows only the members and accounts that actions have told it of.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{
    Incarnation, MemberName, Role,
    addon::{Action, Hook},
};
use ballast_protocol::{
    GroupKind, Record,
    addon::{ActionKind, AddOnStatus, DesiredActions},
    elected::{Launch, Peer, PeerDetails, SelfElectingStep},
    leaderless::Availability,
    member::{Health, Outcome, Step},
};

use crate::{
    Sabotage, Tally, Violation,
    engine::Engine,
    world::{NODES, Server, World},
};

const TIME_TO_ELECT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct AddOn {
    desired: DesiredActions,
    has_roles: bool,
    members: BTreeMap<MemberName, Incarnation>,
    accounts: BTreeMap<String, String>,
    primary: Option<usize>,
    primary_seen_at: Duration,
    /// When each member last left.
    left_at: BTreeMap<MemberName, Duration>,
    pub wiped_at: Duration,
}

impl AddOn {
    pub fn kind(&self) -> GroupKind {
        GroupKind::AddOn {
            desired: self.desired.clone(),
            leaderless: (!self.has_roles).then_some(Availability::Majority),
        }
    }
}

impl World {
    pub fn run_addon(mut self) -> Result<Tally, Violation> {
        (self.engine, self.addon.has_roles) = (Engine::AddOn, self.rng.u8(..4) > 0);
        let switchover = (self.addon.has_roles && self.rng.u8(..4) > 0).then_some(Hook::Switchover);
        let hooks = [Hook::PostProvision, Hook::AccountProvision, Hook::MemberJoin, Hook::MemberLeave]
            .into_iter()
            .chain(switchover);
        self.addon.desired.actions = hooks.map(|hook| (hook, Action::default())).collect();
        self.trace(format_args!("roles: {}, {switchover:?}", self.addon.has_roles));
        self.change_account();
        self.suffer()?;
        self.recover()?;
        self.force_needlessly()?;
        Ok(self.tally)
    }

    pub fn change_account(&mut self) {
        let (name, digest) = (self.rng.choice(["app", "monitor"]).unwrap_or_default(), self.rng.u8(..4));
        self.addon.desired.accounts.insert(name.into(), (digest > 0).then(|| digest.to_string()));
        self.stored.edit(|_| ());
    }

    fn is_listed(&self, index: usize) -> bool {
        self.id(index).is_some_and(|it| self.addon.members.get(&it.name) == Some(&it.incarnation))
    }

    fn has_copy(&self) -> bool {
        (0..NODES).any(|it| self.is_listed(it))
    }

    fn serving_primary(&self) -> Option<usize> {
        self.addon.primary.filter(|it| self.runs(*it) && self.is_listed(*it))
    }

    pub fn run_addon_election(&mut self) {
        if self.serving_primary().is_some() {
            self.addon.primary_seen_at = self.now;
            self.tally.acknowledged += 1;
        } else if self.addon.has_roles && self.now >= self.addon.primary_seen_at + TIME_TO_ELECT {
            let candidates = Vec::from_iter((0..NODES).filter(|it| self.runs(*it) && self.is_listed(*it)));
            self.addon.primary = self.rng.choice(candidates);
            self.tally.promotions += u64::from(self.addon.primary.is_some());
        }
    }

    pub fn complete_addon_step(&mut self, index: usize, step: &Step) -> Option<Outcome> {
        match step {
            Step::Stop(_) => self.kill_server(index),
            Step::SelfElecting(SelfElectingStep::Launch) => {
                self.nodes[index].server = Server::Peer;
                self.boot(index);
                return Some(Outcome::Launched(Launch::Started));
            }
            _ if !self.runs(index) => return None,
            Step::Configure(it) => {
                return Some(Outcome::Configured(self.config_status(index, &it.parameters)));
            }
            _ => {}
        }
        Some(Outcome::Done)
    }

    /// Every action may be run twice, as the manual demands. One can also take effect and then fail.
    fn perform(&mut self, runner: usize, kind: &ActionKind) -> Option<()> {
        let is_led = self.serving_primary().is_some_and(|it| it == runner || self.connects(runner, it));
        let has_source = (0..NODES).any(|it| self.runs(it) && self.is_listed(it));
        let is_possible = match kind {
            ActionKind::Provision(_) => true,
            _ if self.addon.has_roles => is_led,
            ActionKind::Join(_) => has_source,
            _ => true,
        };
        if self.mishap(3) || !is_possible {
            return None;
        }
        match kind.clone() {
            ActionKind::Provision(members) if !self.has_copy() => {
                (self.addon.members, self.addon.accounts) = (members, BTreeMap::new());
            }
            ActionKind::Provision(members) => self.addon.members.extend(members),
            ActionKind::Join(member) => _ = self.addon.members.insert(member.name, member.incarnation),
            ActionKind::Leave(name) => {
                if self.addon.members.remove(&name).is_some() {
                    self.addon.left_at.insert(name, self.now);
                }
            }
            ActionKind::Account { name, digest: Some(digest) } => {
                _ = self.addon.accounts.insert(name, digest)
            }
            ActionKind::Account { name, digest: None } => _ = self.addon.accounts.remove(&name),
            ActionKind::Switchover { to, .. } => {
                self.addon.primary =
                    Some(self.index_of(&to).filter(|it| self.runs(*it) && self.is_listed(*it))?);
                self.tally.switchovers += 1;
            }
            ActionKind::Shard(_) | ActionKind::PreTerminate(_) => {
                unreachable!("the group is no shard, and is not deleted")
            }
        }
        self.trace(format_args!("m{runner} runs {kind:?}"));
        (!self.mishap(6)).then_some(())
    }

    pub fn addon_health(&mut self, index: usize) -> Option<Health> {
        let (name, done) = (
            &self.nodes[index].name,
            self.nodes[index].volume.as_ref().filter(|_| self.runs(index))?.receipt,
        );
        // An action's variables come from the operator, and are not kept on the volume.
        let agent = self.nodes[index].agent.as_ref().filter(|it| it.has_credentials);
        let pending = agent.and_then(|it| it.member.assignment()?.actions()?.pending.clone());
        let mut status = AddOnStatus { done, ..AddOnStatus::default() };
        if let Some(pending) = pending.filter(|it| it.is_due_on(name, done)) {
            if self.perform(index, &pending.kind).is_some() || self.is_without(Sabotage::ActionOutcome) {
                (self.nodes[index].volume.as_mut()?.receipt, status.done) =
                    (Some(pending.id), Some(pending.id));
                self.tally.actions += 1;
            } else {
                status.failures.insert(pending.kind.hook(), "it went wrong".into());
            }
        }
        let (leads, is_listed) = (self.serving_primary() == Some(index), self.is_listed(index));
        let peer = Peer {
            role: (self.addon.has_roles && is_listed).then_some(if leads {
                Role::Primary
            } else {
                Role::Secondary
            }),
            is_working: is_listed || !self.addon.has_roles,
            is_electable: is_listed,
            details: Some(PeerDetails::AddOn(status.into())),
            ..Peer::default()
        };
        let has_followers = leads && self.kind().can_switch_over() && self.addon.members.len() > 1;
        Some(Health::Peer { peer, has_followers, needs_reconcile: false })
    }

    /// A member's pod goes once it has left the record, so by then the engine must not count on it. Only a join that
    /// was withdrawn and then ran late may be undone afterwards.
    pub fn check_dismissals(&self, before: Option<&Record>) -> Result<(), Violation> {
        let Some((before, after)) = before.zip(self.stored.record.as_ref()) else { return Ok(()) };
        let mut dismissed =
            before.assignment.members.keys().filter(|it| !after.assignment.members.contains_key(*it));
        let left_after_the_wipe =
            |name| self.addon.left_at.get(name).is_some_and(|at| *at > self.addon.wiped_at);
        let is_given_up = self.tally.forced > 0;
        if let Some(name) =
            dismissed.clone().find(|it| left_after_the_wipe(*it) && !self.has_copy() && !is_given_up)
        {
            return Err(Violation::Misapplied(format!("{name} is dismissed, and had the last copy")));
        }
        let withdrawn = before.assignment.actions().into_iter().flat_map(|it| &it.withdrawn);
        let may_have_run_late = |name| {
            withdrawn.clone().any(|it| matches!(&it.kind, ActionKind::Join(member) if member.name == name))
        };
        match dismissed.find(|it| self.addon.members.contains_key(*it) && !may_have_run_late((*it).clone())) {
            Some(name) => {
                Err(Violation::Misapplied(format!("{name} is dismissed, and the engine still lists it")))
            }
            None => Ok(()),
        }
    }

    pub fn why_addon_not_whole(&self, record: &Record) -> Option<&'static str> {
        let (addon, wanted) = (&self.addon, self.stored.spec.wanted());
        let primary = self.serving_primary().map(|it| &self.nodes[it].name);
        match () {
            () if addon.has_roles && (primary.is_none() || primary != record.assignment.primary_name()) => {
                Some("the record names nobody who leads")
            }
            () if !wanted.clone().all(|it| self.runs(it) && self.is_listed(it)) => {
                Some("a member has not joined")
            }
            () if addon.members.len() != wanted.len() => Some("a member has not left"),
            () if addon
                .desired
                .accounts
                .iter()
                .any(|(name, digest)| addon.accounts.get(name) != digest.as_ref()) =>
            {
                Some("an account is not as asked for")
            }
            () if record.assignment.actions().is_none_or(|it| it.pending.is_some()) => {
                Some("an action is pending")
            }
            () => None,
        }
    }
}
