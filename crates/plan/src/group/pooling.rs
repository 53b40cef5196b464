//! Between a pooler and its database: where it leads, when it holds its clients, and the port that it borrows.

use std::{net::IpAddr, time::Duration};

use ballast_api::Component;
use ballast_model::{Lookup, Role};
use ballast_protocol::Link;
use ballast_protocol::{Cause, MemberState, messages::Backend};
use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;

use super::{Group, Observed, Work, credentials::login, instance::Instance};
use crate::{Action, Kind, Object};

/// After a failover, the operator's own pings need this long to show whether a pooler on the same node is gone too.
const UNTIL_PINGED: Duration = Duration::from_secs(10);

/// For a database.
pub fn pauses(observed: &Observed) -> Vec<Option<Timestamp>> {
    let open = observed.poolers.iter().filter(|last| last.link != Link::Closed);
    open.filter_map(|last| match &last.report.state {
        MemberState::Peer(peer) => Some(peer.pooler_pause()),
        _ => None,
    })
    .collect()
}

/// For a pooler. It goes straight to the primary's pod, because a Service follows a handover later than the record.
pub fn backend(group: &Group) -> Option<Backend> {
    let role = group.observed.component.spec.pooler.as_ref()?;
    let database = database(group)?;
    let (record, lookup) = (database.record()?, database.spec.provisions.lookup.clone()?);
    let account = database.spec.accounts.iter().find(|it| it.name == lookup.user)?;
    let (host, has_tls) = match &role.through {
        Some(service) => {
            let all_have_tls =
                database.status.as_ref()?.members.iter().all(|it| it.has_tls || it.pod_uid.is_none());
            (format!("{service}.{}.svc", group.owner.namespace), all_have_tls && database.spec.tls.is_some())
        }
        None => database
            .member(record.assignment.primary_name()?)
            .and_then(|it| Some((it.address?.to_string(), it.has_tls)))?,
    };
    let (user, password) = login(group.observed, &role.of, account)?;
    let members = database.status.iter().flat_map(|it| &it.members);
    let replicas =
        members.filter(|it| role.through.is_some() && it.ready && it.role == Some(Role::Secondary));
    Some(Backend {
        replicas: replicas.filter_map(|it| it.address).collect(),
        port: group.observed.catalogue.definition_of(&database.spec)?.ports.first()?.number,
        is_primary: role.through.is_none(),
        password,
        pooler_pause: record.pooler_pause.filter(|_| role.through.is_none()),
        host,
        has_tls,
        lookup: Lookup { user, ..lookup },
    })
}

fn database<'a>(group: &'a Group) -> Option<&'a Component> {
    let role = group.observed.component.spec.pooler.as_ref()?;
    group.observed.linked.iter().find(|it| it.name_any() == role.of).map(|it| &**it)
}

/// The node of the database's primary, if that has only just fallen silent.
fn silent_node<'a>(group: &'a Group) -> Option<&'a str> {
    let database = database(group)?;
    let record = database.record()?;
    let (cause, primary) = match &record.election {
        Some(election) => (election.cause, record.assignment.primary_name()?),
        None => record
            .primary_changes
            .last()
            .filter(|it| group.view.since(it.at) < UNTIL_PINGED)
            .map(|it| (it.cause, &it.from))?,
    };
    database.member(primary).filter(|_| cause == Cause::Unreachable)?.node.as_deref()
}

/// The poolers that answer, if others seem lost. Kubernetes calls a lost node's pods ready for most of a minute, and a
/// client that connects to one of them hangs for two.
pub fn survivors<'a>(group: &'a Group) -> Option<Vec<&'a Instance<'a>>> {
    group.observed.component.spec.pooler.as_ref()?;
    let silent = silent_node(group);
    let (answering, lost): (Vec<_>, Vec<_>) =
        group.instances.iter().filter(|instance| instance.is_ready()).partition(|instance| {
            // An agent that was never heard may only have yet to find a new operator.
            let is_silent = instance.agent.is_some() && group.view.live(&instance.name).is_none();
            !is_silent && instance.node.is_none_or(|(node, _)| Some(node) != silent)
        });
    (!answering.is_empty() && !lost.is_empty()).then_some(answering)
}

pub fn converge(group: &Group, work: &mut Work) {
    let Some(service) = group.observed.component.spec.pooler.as_ref().and_then(|it| it.also_at.as_ref())
    else {
        return;
    };
    let instances = survivors(group)
        .unwrap_or_else(|| group.instances.iter().filter(|instance| instance.is_ready()).collect());
    let addresses: Vec<IpAddr> = instances.into_iter().filter_map(Instance::attested_address).collect();
    let wanted = group.render.slice(service, &addresses);
    let listed = |slice: &EndpointSlice| {
        slice.endpoints.iter().flat_map(|it| it.addresses.clone()).collect::<Vec<_>>()
    };
    work.actions.extend(match group.observed.slice.as_deref() {
        None => (!addresses.is_empty()).then(|| Action::Create(Object::Slice(wanted.into()))),
        // An empty one would not say which family of addresses it is for.
        Some(found) if addresses.is_empty() => Action::delete(Kind::EndpointSlice, &found.metadata),
        Some(found) => (listed(found) != listed(&wanted)).then(|| {
            Action::Replace(Object::Slice(
                EndpointSlice { endpoints: wanted.endpoints, ..found.clone() }.into(),
            ))
        }),
    });
}
