//! Which of an add-on's actions is due. Only one runs at a time.

use std::{mem, time::Duration};

use ballast_model::{
    Blocker, Code, MemberName,
    addon::{Action, Hook},
};

use super::{
    copies,
    health::{has_failed, health, status_of},
    runners::runners,
};
use crate::{
    Assignment, AssignmentVersion, Decision, GroupHealth, GroupKind, View,
    addon::{ActionKind, ActionState, AddOnState, AddOnStatus, DesiredActions, Leadership, PendingAction},
    elected::ElectedState,
};

/// A switchover action that has succeeded, and changed nothing, is run again after this long.
const SWITCHOVER_AGAIN: Duration = Duration::from_secs(10);

struct Group<'a> {
    assignment: &'a Assignment<AddOnState>,
    desired: &'a DesiredActions,
    health: GroupHealth,
    view: &'a View,
}

/// `pre_terminate` has the actions that are left to a group that is being deleted.
pub fn advance(
    assignment: &Assignment<AddOnState>,
    view: &View,
    pre_terminate: Option<&[Hook]>,
    decision: &mut Decision,
) -> ActionState {
    let mut state = ActionState::clone(&assignment.state.actions);
    let GroupKind::AddOn { desired, .. } = &view.kind else { return state };
    let group =
        Group { assignment, desired, health: health(assignment, &assignment.state.leadership, view), view };
    if pre_terminate.is_none() {
        state.pre_terminate.clear();
    }
    if let Some(pending) = state.pending.take_if(|pending| group.is_done(pending)) {
        state.note_done(pending.kind);
    }
    state.forget_withdrawn(|action| action.runners.iter().all(|name| !group.may_run(name, action)));
    state
        .in_doubt
        .retain(|it| !matches!(it, ActionKind::Account { name, .. } if !desired.accounts.contains_key(name)));
    // A primary that serves is plainly a member, and an engine may refuse to let it join itself.
    if let Some(primary) = &group.health.primary
        && view.should_stay(primary)
        && group.is_joined(primary, &state)
    {
        state.confirm_member(primary);
    }
    let next = loop {
        let due = match pre_terminate {
            Some(hooks) => hooks
                .iter()
                .copied()
                .find(|it| !state.pre_terminate.contains(it))
                .map(ActionKind::PreTerminate),
            None => group.due(&state),
        };
        let Some(kind) = due else { break None };
        if let ActionKind::Join(member) = &kind
            && !state.unfinished().any(|it| *it == kind)
            && !copies::may_join(member, assignment, &state, view)
        {
            let evidence = format!("{} waits for a member that has the data", kind.describe());
            decision.blockers.push(Blocker::new(Code::ActionRunning, &view.group, evidence));
            break None;
        }
        match desired.actions.get(&kind.hook()) {
            Some(action) => break group.order(kind, action, state.pending.as_ref(), decision),
            None => {
                // If the pending action stayed, it would make this one due again.
                state.pending.take_if(|it| it.kind == kind || it.kind.overlaps(&kind));
                state.note_done(kind)
            }
        }
    };
    if let Some(earlier) = mem::replace(&mut state.pending, next)
        && state.pending.as_ref().is_none_or(|it| it.id != earlier.id)
    {
        state.note_withdrawn(earlier);
    }
    if let Some(primary) =
        group.primary().filter(|it| state.joined.contains_key(it) && pre_terminate.is_none())
        && !view.kind.can_switch_over()
        && !view.should_stay(primary)
        && !group.may_leave(primary, &state)
    {
        let evidence = "it is to be removed, and no member that stays has caught up";
        decision.blockers.push(Blocker::on_pod(Code::SwitchoverWaiting, primary, evidence));
    }
    state
}

impl Group<'_> {
    fn leadership(&self) -> Option<&ElectedState> {
        if let Leadership::Elected(state) = &self.assignment.state.leadership { Some(state) } else { None }
    }

    fn primary(&self) -> Option<&MemberName> {
        self.leadership().map(|state| &state.primary.name)
    }

    fn status_of(&self, name: &MemberName) -> Option<&AddOnStatus> {
        status_of(name, self.assignment, self.view)
    }

    fn is_joined(&self, name: &MemberName, state: &ActionState) -> bool {
        self.assignment.member_ids().any(|it| it.name == *name && state.is_joined(&it))
    }

    fn is_done(&self, pending: &PendingAction) -> bool {
        let is_awaited = matches!(pending.kind, ActionKind::Switchover { .. })
            && self.view.since(pending.since) <= SWITCHOVER_AGAIN;
        !is_awaited
            && pending
                .runners
                .iter()
                .all(|name| self.status_of(name).is_some_and(|it| it.done == Some(pending.id)))
    }

    /// Whether a member may hold an assignment that orders this action, or may yet be sent one.
    fn may_run(&self, name: &MemberName, action: &PendingAction) -> bool {
        let held = self.view.live(name).and_then(|it| it.assignment.as_ref());
        let has_later = held.is_some_and(|it| {
            it.version > action.id && it.actions().and_then(|it| it.pending.as_ref()) != Some(action)
        });
        self.assignment.members.contains_key(name) && !has_later
    }

    /// A primary switches over first. One that cannot may simply go, once a member that stays has caught up.
    fn may_leave(&self, name: &MemberName, state: &ActionState) -> bool {
        let has_candidate = self.health.current.iter().any(|name| self.view.should_stay(name));
        let joined = copies::joined(self.assignment, state, self.view);
        let leaves_a_copy =
            !copies::has_data(state, self.view) || joined.iter().any(|it| self.view.should_stay(&it.name));
        leaves_a_copy
            && (self.primary() != Some(name) || (!self.view.kind.can_switch_over() && has_candidate))
    }

    fn due(&self, state: &ActionState) -> Option<ActionKind> {
        let Self { assignment, desired, view, .. } = *self;
        if !state.is_provisioned {
            let staying = assignment.member_ids().filter(|it| view.should_stay(&it.name));
            return Some(ActionKind::Provision(staying.map(|it| (it.name, it.incarnation)).collect()));
        }
        // Without a member that has the data, a join would make an empty member count as a copy. One that was begun
        // may have worked, though.
        if copies::has_data(state, view) && copies::joined(assignment, state, view).is_empty() {
            let is_join =
                |it: &&ActionKind| matches!(it, ActionKind::Join(member) if assignment.is_member(member));
            return state.unfinished().find(is_join).cloned();
        }
        if let Some(leadership) = self.leadership()
            && let Some(candidate) = leadership.switchover_target()
        {
            let kind =
                ActionKind::Switchover { from: leadership.primary.name.clone(), to: candidate.name.clone() };
            return view.kind.can_switch_over().then_some(kind);
        }
        // The pending action may have changed a password already, and other actions get the new one only once it has ended.
        if let Some(pending @ PendingAction { kind: ActionKind::Account { name, digest }, .. }) =
            &state.pending
            && desired.accounts.get(name) == Some(digest)
            && desired.actions.contains_key(&Hook::AccountProvision)
            && pending.runners.iter().all(|name| self.status_of(name).is_some())
            && !has_failed(pending, assignment, view)
        {
            return Some(pending.kind.clone());
        }
        let is_in_doubt = |account: &String| {
            state.unfinished().any(|it| matches!(it, ActionKind::Account { name, .. } if name == account))
        };
        let account = || {
            let (name, digest) = desired
                .accounts
                .iter()
                .find(|(name, digest)| state.accounts.get(*name) != digest.as_ref() || is_in_doubt(name))?;
            Some(ActionKind::Account { name: name.clone(), digest: digest.clone() })
        };
        let transition = || {
            desired
                .transition
                .clone()
                .filter(|_| desired.transition != state.transition)
                .map(ActionKind::Shard)
        };
        // An action that fails for good must not keep the members from being mended, so those go first.
        self.change_of_members(state).or_else(account).or_else(transition)
    }

    fn change_of_members(&self, state: &ActionState) -> Option<ActionKind> {
        let Self { assignment, view, .. } = *self;
        // A change that was begun may have worked unseen, so it is either finished or undone.
        let abandoned = state.unfinished().filter_map(|it| match it {
            ActionKind::Join(member) => {
                let must_go = !view.should_stay(&member.name) && self.may_leave(&member.name, state);
                (must_go || !assignment.is_member(member)).then_some(&member.name)
            }
            ActionKind::Leave(name) => {
                let is_pending = state.pending.as_ref().is_some_and(|pending| pending.kind == *it);
                ((is_pending && self.may_leave(name, state)) || !self.is_joined(name, state)).then_some(name)
            }
            _ => None,
        });

        let replaced =
            state.joined.iter().filter(|(name, id)| assignment.members.get(name) != Some(id)).map(|it| it.0);
        // A member whose server does not run holds up no other work.
        let joining = || {
            view.peers(assignment).map(|it| it.0).find(|it| {
                view.should_stay(&it.name) && (!state.is_joined(it) || state.is_changing(&it.name))
            })
        };
        let leaving =
            || state.joined.keys().rfind(|name| !view.should_stay(name) && self.may_leave(name, state));
        (abandoned.chain(replaced).next().cloned().map(ActionKind::Leave))
            .or_else(|| joining().map(ActionKind::Join))
            .or_else(|| leaving().cloned().map(ActionKind::Leave))
    }

    /// The pending action stays as it is for as long as it is due and its members can run it.
    fn order(
        &self,
        kind: ActionKind,
        action: &Action,
        pending: Option<&PendingAction>,
        decision: &mut Decision,
    ) -> Option<PendingAction> {
        let Self { assignment, desired, view, .. } = *self;
        let (hook, title, earlier) = (kind.hook(), kind.describe(), pending.filter(|it| it.kind == kind));
        let runners = match runners(&kind, action, earlier, assignment, desired, &self.health, view) {
            Ok(runners) => runners,
            Err(why) => {
                decision.blockers.push(Blocker::new(
                    Code::ActionRunning,
                    &view.group,
                    format!("{title} waits for {why}"),
                ));
                return earlier.cloned();
            }
        };
        decision.blockers.extend(runners.iter().map(|name| {
            match self.status_of(name).and_then(|it| it.failures.get(&hook)) {
                Some(evidence) => Blocker::on_pod(Code::ActionFailed, name, format!("{title}: {evidence}")),
                None => Blocker::on_pod(Code::ActionRunning, name, format!("{title} is running")),
            }
        }));
        let id = AssignmentVersion { revision: assignment.version.revision + 1, ..assignment.version };
        Some(earlier.filter(|it| it.runners == runners).cloned().unwrap_or(PendingAction {
            kind,
            runners,
            id,
            since: view.now,
        }))
    }
}
