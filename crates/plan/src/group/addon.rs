//! A group of an add-on: what it asks of the protocol, what its agents are told, and its last actions.

use std::{collections::BTreeMap, time::Duration};

use ballast_api::{AddOn, Component, Live, MemberStatus};
use ballast_model::{
    Blocker, Code, MemberName, Password,
    addon::{Brief, Deed, Hook},
};
use ballast_render::{digest, secret};
use kube::ResourceExt;

use super::{Group, orders};
use crate::{
    elected::errands,
    init_accounts::{Rotation, is_being_set},
    protocol::Calls,
};

/// Beyond the actions' own deadlines. Then a deletion goes on without them.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_FAREWELL: Duration = Duration::from_secs(600);

fn addon<'a>(group: &'a Group) -> Option<&'a AddOn> {
    group.observed.component.spec.addon.as_deref()
}

fn is_init_account(group: &Group, name: &str) -> bool {
    group.observed.component.spec.init_accounts().any(|it| it.name == name)
}

/// Only an `initAccount` has one.
fn rotation(group: &Group, name: &str) -> Option<Rotation> {
    let component = group.observed.component;
    let account = component.spec.init_accounts().find(|it| it.name == name)?;
    Rotation::stored(orders::own_secret(group, &secret::agent_secret_name(&component.name_any()))?, account)
}

/// Every password that its containers may have been given.
pub fn passwords(group: &Group) -> Vec<Password> {
    let accounts =
        orders::credentials(group).filter(|_| addon(group).is_some()).into_iter().flat_map(|it| it.accounts);
    let of_each = accounts.flat_map(|account| {
        let held = rotation(group, &account.name).into_iter().flat_map(|it| [it.current, it.next]);
        held.chain([account.password])
    });
    of_each.collect()
}

pub fn calls(group: &Group) -> Option<Calls> {
    let (addon, mut accounts) = (addon(group)?, BTreeMap::new());
    if let Some(credentials) = orders::credentials(group) {
        for account in credentials.accounts.iter().filter(|it| addon.statements.contains_key(&it.name)) {
            let wanted = if is_init_account(group, &account.name) {
                // A change that was given up may have reached some members, so the old password is set again.
                let is_begun = is_being_set(group.observed.component, &account.name);
                rotation(group, &account.name)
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
    let absent = group
        .observed
        .linked
        .iter()
        .filter(|it| !it.status.as_ref().is_some_and(|it| it.summary.is_true("Available")));
    Some(Calls {
        actions: addon.program.actions.clone(),
        accounts,
        passage: addon.passage.clone(),
        absent_neighbours: absent.map(|it| it.name_any()).collect(),
    })
}

/// Changes with whatever a verdict on its settings may rest on.
pub fn edition(group: &Group) -> String {
    addon(group).map(|it| digest(&(&it.program.actions, &it.program.scripts))).unwrap_or_default()
}

/// Those that a deleted group has yet to do.
fn farewells(group: &Group) -> Vec<Hook> {
    let component = group.observed.component;
    let agenda = component
        .record()
        .and_then(|it| it.assignment.agenda.as_ref())
        .filter(|it| it.is_provisioned && group.is_deleting());
    let is_due = |hook: &Hook| agenda.is_some_and(|it| !it.farewells.contains(hook));
    component.spec.farewells().filter(is_due).collect()
}

/// The actions for which a deleted group's pods stay, if there is a member to run them and time left.
pub fn awaited_farewells(group: &Group) -> Option<Vec<Hook>> {
    let (hooks, actions) = (farewells(group), &addon(group)?.program.actions);
    let deadlines = group
        .observed
        .component
        .spec
        .farewells()
        .filter_map(|it| actions.get(&it))
        .map(|it| Duration::from_secs(it.timeout_seconds.into()));
    let patience = (FAREWELL_PATIENCE + deadlines.sum::<Duration>()).min(LONGEST_FAREWELL);
    let has_time =
        group.view.since(group.observed.component.metadata.deletion_timestamp.as_ref()?.0) < patience;
    let can_run = group
        .seats
        .iter()
        .any(|seat| seat.staying_pod().is_some() && seat.is_running(&group.render.definition.container));
    (!hooks.is_empty() && has_time && can_run).then_some(hooks)
}

pub fn skipped_farewell(group: &Group) -> Option<Blocker> {
    let hook = farewells(group).first().copied().filter(|_| awaited_farewells(group).is_none())?;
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

pub fn brief(group: &Group) -> Option<Brief> {
    let (addon, assignment) = (addon(group)?, group.assignment()?);
    let having = |role: &String| {
        // Of two that claim to be primary, only one is believed.
        let may_have_it =
            |name: &MemberName| addon.program.roles.first() != Some(role) || *name == assignment.primary.name;
        let has_it = |name: &&MemberName| {
            may_have_it(name)
                && errands::conduct(assignment, &group.view, name)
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
    let of_errand =
        assignment.agenda.iter().flat_map(|it| &it.errand).flat_map(|it| variables(group, addon, &it.deed));
    Some(Brief {
        program: addon.program.clone(),
        variables: live.collect(),
        errand_variables: of_errand
            .map(|(name, value)| (format!("KB_{name}"), Password::new(value)))
            .collect(),
    })
}

/// `pick` chooses between the two that an `initAccount` has.
fn password(group: &Group, account: &str, pick: fn(Rotation) -> Password) -> Option<String> {
    if let Some(rotation) = rotation(group, account) {
        return Some(pick(rotation).expose().into());
    }
    let component = group.observed.component;
    let account = component.spec.accounts.iter().find(|it| it.name == account)?;
    Some(orders::login(group, &component.name_any(), account)?.1.expose().into())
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
fn variables(group: &Group, addon: &AddOn, deed: &Deed) -> Vec<(String, String)> {
    let component = group.observed.component;
    let pod = |stem: &str, member: &MemberName| {
        vec![(format!("{stem}_NAME"), member.to_string()), (format!("{stem}_FQDN"), host(group, member))]
    };
    match deed {
        Deed::Provision(_) | Deed::Farewell(_) => census(group),
        Deed::Join(member) => pod("JOIN_MEMBER_POD", &member.name),
        Deed::Leave(name) => pod("LEAVE_MEMBER_POD", name),
        Deed::Switchover { from, to } => {
            let role = vec![("SWITCHOVER_ROLE".into(), component.spec.naming.primary_role.clone())];
            [pod("SWITCHOVER_CURRENT", from), pod("SWITCHOVER_CANDIDATE", to), role].concat()
        }
        Deed::Account { name, digest } => {
            let statements = addon.statements.get(name).cloned().unwrap_or_default();
            let exists = is_init_account(group, name)
                || group
                    .assignment()
                    .and_then(|it| it.agenda.as_ref())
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
        Deed::Pass(_) if deed.hook() == Hook::ShardAdd => {
            vec![("ADD_SHARD_NAME".into(), component.name_any())]
        }
        Deed::Pass(_) if deed.hook() == Hook::ShardRemove => {
            vec![("REMOVE_SHARD_NAME".into(), component.name_any())]
        }
        Deed::Pass(_) => census(group),
    }
}

/// The pods and the components of the whole cluster.
fn census(group: &Group) -> Vec<(String, String)> {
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
