//! What the agents are sent.

use ballast_api::{AccountSpec, labels};
use ballast_model::{
    Password, Privilege, Sizes, User,
    backup::{Duties, Passphrase},
    pod,
    protocol::{Account, Credentials, Orders},
};
use ballast_render::{digest, secret};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{Group, circle::circle, diagnosis::asked_size, pooling, seat::Seat};
use crate::ownership::is_ours;

pub fn orders(group: &Group) -> Option<Orders> {
    let seats = || group.seats.iter();
    Some(Orders {
        assignment: group.assignment()?.clone(),
        credentials: credentials(group),
        circle: circle(group),
        tls: own_secret(group, &secret::agent_secret_name(&group.observed.component.name_any()))
            .and_then(|it| secret::tls(it, pod::SERVER_FILES)),
        backend: pooling::backend(group),
        duties: duties(group),
        brief: super::addon::brief(group).map(Box::new),
        persisted: group.serving_primary().and_then(|it| group.view.live(it)?.persisted.clone()),
        addresses: seats().filter_map(|seat| Some((seat.name.clone(), seat.agent?.address))).collect(),
        sizes: seats().filter_map(|seat| Some((seat.name.clone(), sizes(group, seat)?))).collect(),
    })
}

fn duties(group: &Group) -> Duties {
    let component = group.observed.component;
    let seeds = component
        .spec
        .requests
        .rebuild
        .iter()
        .filter_map(|(name, it)| Some((name.clone(), it.seed.clone()?)));
    let copies = own_secret(group, &secret::agent_secret_name(&component.name_any()));
    let labels = copies
        .and_then(|it| it.data.as_ref())
        .into_iter()
        .flatten()
        .map(|it| it.0)
        .filter(|it| it.starts_with(Passphrase::PREFIX));
    Duties {
        archive: component.archive(),
        flush: group.observed.flush,
        jobs: group.observed.jobs.clone(),
        seeds: seeds.collect(),
        passphrases: labels
            .filter_map(|label| Some((label.clone(), secret::password(copies?, label)?)))
            .collect(),
    }
}

/// What the pod has, which during a rollout is not what the spec says.
pub fn sizes(group: &Group, seat: &Seat) -> Option<Sizes> {
    let memory_bytes =
        seat.pod?.annotations().get(labels::MEMORY_BYTES)?.parse().ok().filter(|bytes| *bytes > 0);
    let volumes = seat.volumes().filter(|it| group.render.holds_data(it.template));
    Some(Sizes { memory_bytes, volume_bytes: volumes.map(|it| asked_size(it.claim?)?.bytes()).min()?? })
}

pub fn own_secret<'a>(group: &'a Group, name: &str) -> Option<&'a Secret> {
    group
        .observed
        .secrets
        .iter()
        .find(|it| it.name_any() == name && is_ours(&it.metadata, &group.owner))
        .map(AsRef::as_ref)
}

pub fn password(group: &Group, name: &str, key: &str) -> Option<Password> {
    secret::password(own_secret(group, name)?, key)
}

/// The user and the password in an account's Secret. Only a Secret that is not Ballast's can name another user.
pub fn login(group: &Group, component: &str, account: &AccountSpec) -> Option<(String, Password)> {
    if let Some(own) = own_secret(group, &account.secret) {
        return Some((account.name.clone(), secret::password(own, secret::PASSWORD)?));
    }
    let copies = own_secret(group, &secret::agent_secret_name(component))?;
    let user = secret::text(copies, &secret::copied_key(account, secret::USERNAME))?;
    Some((user.to_owned(), secret::password(copies, &secret::copied_key(account, secret::PASSWORD))?))
}

/// An account whose Secret is unusable is left as it is; the cluster planner reports that.
pub fn credentials(group: &Group) -> Option<Credentials> {
    let (component, spec) = (&group.observed.component.name_any(), &group.observed.component.spec);
    let (disabled, enabled): (Vec<_>, Vec<_>) = spec.accounts.iter().partition(|account| account.disabled);
    let (mut accounts, mut provisions) = (Vec::new(), spec.provisions.clone());
    for (account, (user, password)) in
        enabled.into_iter().filter_map(|it| Some((it, login(group, component, it)?)))
    {
        let is_deputy = user != account.name && account.privilege == Privilege::Declared;
        provisions.users.extend(
            is_deputy.then(|| User { member_of: vec![account.name.clone()], ..User::new(&user, true) }),
        );
        accounts.push(Account {
            name: if is_deputy { user } else { account.name.clone() },
            privilege: account.privilege,
            password,
        });
    }
    let for_agents = |key| password(group, &secret::agent_secret_name(component), key);
    Some(Credentials {
        replication: for_agents(secret::REPLICATION_PASSWORD)?,
        source_password: for_agents(secret::SOURCE_PASSWORD),
        edition: digest(&(&provisions, accounts.iter().map(|it| &it.name).collect::<Vec<_>>())),
        accounts,
        provisions,
        overlap: std::time::Duration::from_secs(spec.password_overlap_seconds.into()),
        disabled: disabled.into_iter().map(|account| account.name.clone()).collect(),
    })
}
