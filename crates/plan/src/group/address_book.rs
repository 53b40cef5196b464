//! Where the members of this group and of the linked ones are.

use std::{net::IpAddr, sync::Arc};

use ballast_api::Component;
use ballast_model::{MemberName, Move};
use ballast_protocol::{AddressBook, Assignment, Contact, Endpoint, GroupMembers, GroupPhase};
use ballast_render::secret;
use kube::ResourceExt;

use super::{Group, Observed, credentials::agents_secret, instance::Instance, services};

pub fn address_book(group: &Group) -> Option<AddressBook> {
    let own = group.observed.component;
    let of_instance = |name: &MemberName| {
        let instance = group.instances.iter().find(|instance| instance.name == *name)?;
        Some((instance.address(), endpoint(group, instance)))
    };
    let is_kin = |other: &&Arc<Component>| {
        own.spec.addon.is_none() && own.spec.pooler.is_none() && other.spec.pooler.is_none()
    };
    let linked = group.observed.linked.iter().filter(is_kin).filter_map(|other| {
        let of_status = |name: &MemberName| other.member(name).map(|it| (it.address, it.endpoint.clone()));
        members_of(group, other, &other.record()?.assignment, of_status)
    });
    let (name, record) = (own.name_any(), group.record.as_ref()?);
    let others = planned_moves(group.observed).filter(|it| it.from.as_ref() != Some(&name));
    Some(AddressBook {
        own: members_of(group, own, &record.assignment, of_instance)?,
        linked: linked.collect(),
        moves: record.moves.iter().chain(others).cloned().collect(),
    })
}

fn members_of(
    group: &Group,
    component: &Component,
    assignment: &Assignment,
    whereabouts: impl Fn(&MemberName) -> Option<(Option<IpAddr>, Option<Endpoint>)>,
) -> Option<GroupMembers> {
    let name = component.name_any();
    let members = assignment.members.iter().map(|(name, incarnation)| {
        let (address, endpoint) = whereabouts(name).unwrap_or_default();
        (name.clone(), Contact { incarnation: incarnation.clone(), address, endpoint })
    });
    Some(GroupMembers {
        known_as: component.spec.known_as.clone().unwrap_or(name.clone()),
        primary: assignment.expected_primary().clone(),
        size: component.spec.replicas,
        is_switching_over: assignment.phase() == GroupPhase::SwitchingOver,
        members: members.collect(),
        password: secret::password(agents_secret(group.observed, &name)?, secret::REPLICATION_PASSWORD)?,
        component: name,
    })
}

pub fn endpoint(group: &Group, instance: &Instance) -> Option<Endpoint> {
    match services::announced(group, &instance.name) {
        Some(service) => services::endpoint(group, &service, instance.pod?),
        None => Some(Endpoint {
            host: instance.address()?.to_string(),
            ports: group.render.ports().map(|port| port.number).collect(),
        }),
    }
}

/// The moves in the sharding's record, which its first shard has.
pub fn planned_moves<'a>(observed: &'a Observed) -> impl Iterator<Item = &'a Move> {
    let record = shards(observed).find_map(|component| component.spec.shard.as_ref()?.record.as_ref());
    record.into_iter().flat_map(|record| &record.moves)
}

pub fn shards<'a>(observed: &'a Observed) -> impl Iterator<Item = &'a Component> {
    let all = [observed.component].into_iter().chain(observed.linked.iter().map(AsRef::as_ref));
    all.filter(|component| component.spec.shard.is_some())
}
