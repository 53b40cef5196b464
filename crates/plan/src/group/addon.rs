//! A group of an add-on: what it asks of the protocol, what its agents are told, and its last actions.

use std::{collections::BTreeMap, time::Duration};

use ballast_api::{AddOn, Component, Live, MemberStatus};
use ballast_model::{
    Blocker, Code, MemberName, Password,
    addon::{AddOnInputs, Hook},
};
use ballast_protocol::addon::{ActionKind, DesiredActions};
use ballast_protocol::elected::Peer;
use ballast_render::digest;
use kube::ResourceExt;

use super::{
    Group, Observed,
    credentials::{agents_secret, credentials, login},
};
use crate::init_accounts::{Rotation, is_being_set};

/// Beyond the actions' own deadlines. Then a deletion goes on without them.
const PRE_TERMINATE_PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_PRE_TERMINATE: Duration = Duration::from_secs(600);

fn addon<'a>(observed: &'a Observed) -> Option<&'a AddOn> {
    observed.component.spec.addon.as_deref()
}

fn is_init_account(observed: &Observed, name: &str) -> bool {
    observed.component.spec.init_accounts().any(|it| it.name == name)
}

/// Only an `initAccount` has one.
fn rotation(observed: &Observed, name: &str) -> Option<Rotation> {
    let component = observed.component;
    let account = component.spec.init_accounts().find(|it| it.name == name)?;
    Rotation::stored(agents_secret(observed, &component.name_any())?, account)
}

/// Every password that its containers may have been given.
pub fn passwords(group: &Group) -> Vec<Password> {
    let accounts = credentials(group.observed)
        .filter(|_| addon(group.observed).is_some())
        .into_iter()
        .flat_map(|it| it.accounts);
    let of_each = accounts.flat_map(|account| {
        let held = rotation(group.observed, &account.name).into_iter().flat_map(|it| [it.current, it.next]);
        held.chain([account.password])
    });
    of_each.collect()
}

pub fn desired_actions(observed: &Observed) -> Option<DesiredActions> {
    let (addon, mut accounts) = (addon(observed)?, BTreeMap::new());
    if let Some(credentials) = credentials(observed) {
        for account in credentials.accounts.iter().filter(|it| addon.statements.contains_key(&it.name)) {
            let wanted = if is_init_account(observed, &account.name) {
                // A change that was given up may have reached some members, so the old password is set again.
                let is_begun = is_being_set(observed.component, &account.name);
                rotation(observed, &account.name)
                    .filter(|it| it.is_under_way() || is_begun)
                    .map(|it| it.digest())
            } else {
                Some(digest(&(&credentials.replication, &account.password)))
            };
            accounts.extend(wanted.map(|digest| (account.name.clone(), Some(digest))));
        }
        let can_delete = |name: &String| addon.statements.get(name).is_some_and(|it| !it.delete.is_empty());
        accounts.extend(credentials.disabled.into_iter().filter(can_delete).map(|name| (name, None)));
    }
    let absent = observed
        .linked
        .iter()
        .filter(|it| !it.status.as_ref().is_some_and(|it| it.summary.is_true("Available")));
    Some(DesiredActions {
        actions: addon.program.actions.clone(),
        accounts,
        transition: addon.transition.clone(),
        is_shard: observed.component.spec.shard.is_some(),
        absent_neighbours: absent.map(|it| it.name_any()).collect(),
    })
}

/// Changes with whatever the result of a trial of its settings may rest on.
pub fn digest_of_program(observed: &Observed) -> String {
    addon(observed).map(|it| digest(&(&it.program.actions, &it.program.scripts))).unwrap_or_default()
}

/// Those that a deleted group has yet to do.
fn pre_terminate(group: &Group) -> Vec<Hook> {
    let component = group.observed.component;
    let actions = component
        .record()
        .and_then(|it| it.assignment.actions())
        .filter(|it| it.is_provisioned && group.is_deleting());
    let is_due = |hook: &Hook| actions.is_some_and(|it| !it.pre_terminate.contains(hook));
    component.spec.pre_terminate().filter(is_due).collect()
}

/// The actions for which a deleted group's pods stay, if there is a member to run them and time left.
pub fn awaited_pre_terminate(group: &Group) -> Option<Vec<Hook>> {
    let (hooks, actions) = (pre_terminate(group), &addon(group.observed)?.program.actions);
    let deadlines = group
        .observed
        .component
        .spec
        .pre_terminate()
        .filter_map(|it| actions.get(&it))
        .map(|it| Duration::from_secs(it.timeout_seconds.into()));
    let patience = (PRE_TERMINATE_PATIENCE + deadlines.sum::<Duration>()).min(LONGEST_PRE_TERMINATE);
    let has_time =
        group.view.since(group.observed.component.metadata.deletion_timestamp.as_ref()?.0) < patience;
    let can_run = group.instances.iter().any(|instance| {
        instance.staying_pod().is_some() && instance.is_running(&group.render.definition.container)
    });
    (!hooks.is_empty() && has_time && can_run).then_some(hooks)
}

pub fn skipped_pre_terminate(group: &Group) -> Option<Blocker> {
    let hook = pre_terminate(group).first().copied().filter(|_| awaited_pre_terminate(group).is_none())?;
    let stored = group.observed.component.status.iter().flat_map(|it| &it.summary.blockers);
    // Its last failure is no longer heard of once the pods go.
    match stored.into_iter().find(|it| matches!(it.code, Code::ActionSkipped | Code::ActionFailed)) {
        Some(said) if said.code == Code::ActionSkipped => Some(said.clone()),
        failure => {
            let why = failure.map_or("no member could run it in time", |it| &it.evidence);
            Some(Blocker::new(
                Code::ActionSkipped,
                &group.view.group,
                format!("it is deleted without {}: {why}", hook.name()),
            ))
        }
    }
}

pub fn addon_inputs(group: &Group) -> Option<AddOnInputs> {
    let (addon, assignment) = (addon(group.observed)?, group.assignment()?);
    let having = |role: &String| {
        // Of two that claim to be primary, only one is believed.
        let may_have_it = |name: &MemberName| {
            addon.program.roles.first() != Some(role) || assignment.primary_name() == Some(name)
        };
        let has_it = |name: &&MemberName| {
            may_have_it(name)
                && group
                    .view
                    .peer(name, assignment)
                    .and_then(Peer::addon)
                    .is_some_and(|it| it.role.as_ref() == Some(role))
        };
        Vec::from_iter(assignment.members.keys().filter(has_it))
    };
    let live = addon.live.iter().filter_map(|(name, live)| {
        let value = match live {
            Live::Password(account) => password(group, account, |it| it.current)?,
            Live::Names(role) => joined(having(role)),
            Live::Hosts(role) => joined(having(role).into_iter().map(|it| host(group, it))),
        };
        Some((name.clone(), Password::new(value)))
    });
    let of_pending = assignment
        .actions()
        .into_iter()
        .flat_map(|it| &it.pending)
        .flat_map(|it| variables(group, addon, &it.kind));
    Some(AddOnInputs {
        program: addon.program.clone(),
        variables: live.collect(),
        pending_variables: of_pending
            .map(|(name, value)| (format!("KB_{name}"), Password::new(value)))
            .collect(),
    })
}

/// `pick` chooses between the two that an `initAccount` has.
fn password(group: &Group, account: &str, pick: fn(Rotation) -> Password) -> Option<String> {
    if let Some(rotation) = rotation(group.observed, account) {
        return Some(pick(rotation).expose().into());
    }
    let component = group.observed.component;
    let account = component.spec.accounts.iter().find(|it| it.name == account)?;
    Some(login(group.observed, &component.name_any(), account)?.1.expose().into())
}

fn joined(all: impl IntoIterator<Item = impl ToString>) -> String {
    all.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(",")
}

fn host(group: &Group, member: &MemberName) -> String {
    format!(
        "{member}.{}.{}.svc",
        group.observed.component.spec.naming.headless_service, group.owner.namespace
    )
}

/// Without the `KB_` that each name begins with.
fn variables(group: &Group, addon: &AddOn, kind: &ActionKind) -> Vec<(String, String)> {
    let component = group.observed.component;
    let pod = |stem: &str, member: &MemberName| {
        vec![(format!("{stem}_NAME"), member.to_string()), (format!("{stem}_FQDN"), host(group, member))]
    };
    match kind {
        ActionKind::Provision(_) | ActionKind::PreTerminate(_) => cluster_variables(group),
        ActionKind::Join(member) => pod("JOIN_MEMBER_POD", &member.name),
        ActionKind::Leave(name) => pod("LEAVE_MEMBER_POD", name),
        ActionKind::Switchover { from, to } => {
            let role = vec![("SWITCHOVER_ROLE".into(), component.spec.naming.primary_role.clone())];
            [pod("SWITCHOVER_CURRENT", from), pod("SWITCHOVER_CANDIDATE", to), role].concat()
        }
        ActionKind::Account { name, digest } => {
            let statements = addon.statements.get(name).cloned().unwrap_or_default();
            let exists = is_init_account(group.observed, name)
                || group
                    .assignment()
                    .and_then(|it| it.actions())
                    .is_some_and(|it| it.accounts.contains_key(name));
            let statement = match digest {
                None => statements.delete,
                Some(_) if exists && !statements.update.is_empty() => statements.update,
                Some(_) => statements.create,
            };
            let values = [
                ("NAME", name.clone()),
                ("PASSWORD", password(group, name, |it| it.next).unwrap_or_default()),
                ("STATEMENT", statement),
            ];
            values.map(|(name, value)| (format!("ACCOUNT_{name}"), value)).into()
        }
        ActionKind::Shard(_) if kind.hook() == Hook::ShardAdd => {
            vec![("ADD_SHARD_NAME".into(), component.name_any())]
        }
        ActionKind::Shard(_) if kind.hook() == Hook::ShardRemove => {
            vec![("REMOVE_SHARD_NAME".into(), component.name_any())]
        }
        ActionKind::Shard(_) => cluster_variables(group),
    }
}

/// The pods and the components of the whole cluster.
fn cluster_variables(group: &Group) -> Vec<(String, String)> {
    let own = group.observed.component;
    let mut all: Vec<&Component> = group.observed.linked.iter().map(AsRef::as_ref).chain([own]).collect();
    all.sort_by_key(|it| it.name_any());
    type Fact = fn(&MemberStatus) -> Option<String>;
    let facts: [(&str, Fact); 4] = [
        ("NAME", |it| Some(it.name.to_string())),
        ("IP", |it| Some(it.address?.to_string())),
        ("HOST_NAME", |it| it.node.clone()),
        ("HOST_IP", |it| it.node_address.clone()),
    ];
    let mut variables = Vec::new();
    for (stem, components) in [("CLUSTER", &all[..]), ("CLUSTER_COMPONENT", &[own])] {
        let members = || components.iter().flat_map(|it| &it.status).flat_map(|it| &it.members);
        variables.extend(facts.map(|(name, fact)| {
            (format!("{stem}_POD_{name}_LIST"), joined(members().map(|it| fact(it).unwrap_or_default())))
        }));
    }
    let is_going = |it: &Component| it.metadata.deletion_timestamp.is_some();
    let names = |is_meant: &dyn Fn(&Component) -> bool| {
        joined(all.iter().filter(|it| is_meant(it)).map(|it| &it.spec.short_name))
    };
    let lists = [
        ("LIST", names(&|_| true)),
        ("DELETING_LIST", names(&is_going)),
        ("UNDELETED_LIST", names(&|it| !is_going(it))),
        ("IS_SCALING_IN", own.spec.is_leaving().to_string()),
    ];
    variables.extend(lists.map(|(name, value)| (format!("CLUSTER_COMPONENT_{name}"), value)));
    variables
}
