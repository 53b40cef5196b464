//! Where the members of this group and of the linked ones are.

use std::{net::IpAddr, sync::Arc};

use ballast_api::Component;
use ballast_model::{Assignment, Circle, Contact, Endpoint, MemberName, Office, Roster};
use ballast_render::secret;
use kube::ResourceExt;

use super::{Group, orders::password, seat::Seat, services};

pub fn circle(group: &Group) -> Option<Circle> {
    let own = group.observed.component;
    let of_seat = |name: &MemberName| {
        let seat = group.seats.iter().find(|seat| seat.name == *name)?;
        Some((address(seat), endpoint(group, seat)))
    };
    let is_kin = |other: &&Arc<Component>| {
        own.spec.addon.is_none() && own.spec.pooler.is_none() && other.spec.pooler.is_none()
    };
    let linked = group.observed.linked.iter().filter(is_kin).filter_map(|other| {
        let of_status = |name: &MemberName| other.member(name).map(|it| (it.address, it.endpoint.clone()));
        roster(group, other, &other.record()?.assignment, of_status)
    });
    let record = shards(group).find_map(|component| component.spec.shard.as_ref()?.record.as_ref());
    Some(Circle {
        own: roster(group, own, group.assignment()?, of_seat)?,
        linked: linked.collect(),
        moves: record.map(|record| record.moves.clone()).unwrap_or_default(),
    })
}

fn roster(
    group: &Group,
    component: &Component,
    assignment: &Assignment,
    whereabouts: impl Fn(&MemberName) -> Option<(Option<IpAddr>, Option<Endpoint>)>,
) -> Option<Roster> {
    let name = component.name_any();
    let members = assignment.members.iter().map(|(name, incarnation)| {
        let (address, endpoint) = whereabouts(name).unwrap_or_default();
        (name.clone(), Contact { incarnation: incarnation.clone(), address, endpoint })
    });
    Some(Roster {
        known_as: component.spec.known_as.clone().unwrap_or(name.clone()),
        primary: assignment.rightful().clone(),
        size: component.spec.replicas,
        is_yielding: assignment.office == Office::Yielding,
        members: members.collect(),
        password: password(group, &secret::agent_secret_name(&name), secret::REPLICATION_PASSWORD)?,
        component: name,
    })
}

/// The agent's own word comes first: a pod's status can be long out of date.
pub fn address(seat: &Seat) -> Option<IpAddr> {
    seat.agent.map(|agent| agent.address).or_else(|| attested_address(seat))
}

/// As the kubelet gives it. An agent could name any.
pub fn attested_address(seat: &Seat) -> Option<IpAddr> {
    seat.pod?.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

pub fn endpoint(group: &Group, seat: &Seat) -> Option<Endpoint> {
    match services::announced(group, &seat.name) {
        Some(service) => services::endpoint(group, &service, seat.pod?),
        None => Some(Endpoint {
            host: address(seat)?.to_string(),
            ports: group.render.ports().map(|port| port.number).collect(),
        }),
    }
}

pub fn shards<'a>(group: &'a Group) -> impl Iterator<Item = &'a Component> {
    let all = [group.observed.component].into_iter().chain(group.observed.linked.iter().map(AsRef::as_ref));
    all.filter(|component| component.spec.shard.is_some())
}

/// A handover that drags on has a blocker of its own, and holds up no other.
pub fn neighbour_elects(group: &Group) -> bool {
    let mut records = group.observed.linked.iter().filter_map(|other| other.record());
    records.any(|record| {
        let is_recent = record
            .election
            .as_ref()
            .is_some_and(|it| group.view.since(it.since) < group.view.suspect_after());
        record.assignment.office == Office::Yielding && is_recent
    })
}
