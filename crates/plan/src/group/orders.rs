//! What the agents are sent.

use ballast_model::protocol::{Account, Credentials, Orders};
use ballast_render::secret;
use kube::ResourceExt;

use super::Group;
use crate::ownership::is_ours;

pub fn orders(group: &Group) -> Option<Orders> {
    Some(Orders {
        assignment: group.assignment()?.clone(),
        credentials: credentials(group),
        addresses: group
            .seats
            .iter()
            .filter_map(|seat| Some((seat.name.clone(), seat.agent?.address)))
            .collect(),
    })
}

/// An account whose Secret is unusable is left as it is; the cluster planner reports that.
fn credentials(group: &Group) -> Option<Credentials> {
    let component = group.observed.component;
    let password = |name: &str, key| {
        let found = group
            .observed
            .secrets
            .iter()
            .find(|it| it.name_any() == name && is_ours(&it.metadata, &group.owner));
        secret::password(found?, key)
    };
    let accounts = component.spec.accounts.iter().filter_map(|account| {
        Some(Account {
            name: account.name.clone(),
            privilege: account.privilege,
            password: password(&account.secret, secret::PASSWORD)?,
        })
    });
    let replication =
        password(&secret::agent_secret_name(&component.name_any()), secret::REPLICATION_PASSWORD)?;
    Some(Credentials { replication, accounts: accounts.collect() })
}
