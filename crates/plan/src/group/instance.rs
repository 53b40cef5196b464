//! Gathers what is known about each member's name.

use std::{collections::BTreeSet, net::IpAddr};

use ballast_api::{ClaimTemplate, Component, labels};
use ballast_model::{Blocker, MemberName};
use ballast_protocol::planner::online;
use ballast_render::{Owner, Renderer};
use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod};
use kube::ResourceExt;

use super::{Agent, NodeState, Observed, migration, offline_expansion};
use crate::ownership::is_ours;

/// It clashes with no instance template, whose name cannot begin with a hyphen. It fits after the longest name of a `postgresql`.
pub const TEMPORARY_SUFFIX: &str = "--t-0";

/// As an instance template's name, for the new members of an online upgrade. No manifest can give one that name.
pub const UPGRADE_TEMPLATE: &str = "-u";
/// Enough for every commit to be on two volumes after the cut-over.
pub const MOST_NEW_MEMBERS: u32 = 2;

/// The names that the new members of an online upgrade get.
pub fn new_member_names(component: &Component) -> BTreeSet<MemberName> {
    let stem = format!("{}-{UPGRADE_TEMPLATE}", component.name_any());
    (0..MOST_NEW_MEMBERS).map(|ordinal| format!("{stem}-{ordinal}").as_str().into()).collect()
}

/// A member's name, and the pod, claims and agent that are there under it.
pub struct Instance<'a> {
    pub name: MemberName,
    pub wanted: bool,
    pub pod: Option<&'a Pod>,
    /// One of the same name that is not this cluster's.
    pub other_pod: Option<&'a Pod>,
    pub data: Volume<'a>,
    pub extra: Vec<Volume<'a>>,
    pub node: Option<(&'a str, &'a NodeState)>,

    pub agent: Option<&'a Agent>,
    pub outdated: bool,
    pub restart_requested: bool,
    /// A volume of its cannot grow while this pod has it.
    pub must_unmount: bool,
}

pub struct Volume<'a> {
    pub template: &'a ClaimTemplate,
    pub claim: Option<&'a PersistentVolumeClaim>,
    /// One of the same name that is not this cluster's, or not yet.
    pub other_claim: Option<&'a PersistentVolumeClaim>,
}

impl Volume<'_> {
    pub fn has_deleted_claim(&self) -> bool {
        self.claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some())
    }

    pub fn is_mountable(&self) -> bool {
        self.claim.is_some() && !self.has_deleted_claim()
    }
}

impl<'a> Instance<'a> {
    /// Whether its pod has to change or go.
    pub fn is_due(&self) -> bool {
        self.outdated || self.restart_requested || self.must_unmount
    }

    /// The data's comes last.
    pub fn volumes(&self) -> impl DoubleEndedIterator<Item = &Volume<'a>> {
        self.extra.iter().chain([&self.data])
    }

    pub fn claims(&self) -> impl Iterator<Item = &'a PersistentVolumeClaim> {
        self.volumes().filter_map(|volume| volume.claim)
    }

    /// Fails with what is known against it.
    pub fn fits_new_volumes(&self) -> Result<(), String> {
        let used = self.agent.and_then(|it| it.last_report.report.used_bytes);
        self.volumes()
            .try_for_each(|it| it.claim.map_or(Ok(()), |claim| migration::fits(it.template, claim, used)))
    }

    pub fn is_to_migrate(&self) -> bool {
        self.volumes().any(|it| it.claim.is_some_and(|claim| migration::is_asked(it.template, claim)))
    }

    /// Whether a blocker is about its pod, or about one of its claims.
    pub fn is_subject_of(&self, blocker: &Blocker) -> bool {
        match blocker.object.split_once('/') {
            Some(("Pod", name)) => name == self.name.as_str(),
            Some(("PersistentVolumeClaim", name)) => self.claims().any(|claim| claim.name_any() == name),
            _ => false,
        }
    }

    /// The agent's own word comes first, because a pod's status can be long out of date.
    pub fn address(&self) -> Option<IpAddr> {
        self.agent.map(|agent| agent.address).or_else(|| self.attested_address())
    }

    /// As the kubelet gives it. An agent could name any address.
    pub fn attested_address(&self) -> Option<IpAddr> {
        self.pod?.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
    }

    /// The pod, unless it is being deleted.
    pub fn staying_pod(&self) -> Option<&'a Pod> {
        self.pod.filter(|pod| pod.metadata.deletion_timestamp.is_none())
    }

    pub fn is_ready(&self) -> bool {
        self.staying_pod().and_then(crate::pod::readiness) == Some(true)
    }

    /// By name, because a service mesh may put its own container first.
    pub fn container(&self, name: &str) -> Option<&'a ContainerStatus> {
        self.pod?
            .status
            .as_ref()?
            .container_statuses
            .as_ref()?
            .iter()
            .find(|container| container.name == name)
    }

    pub fn is_running(&self, container: &str) -> bool {
        self.container(container)
            .and_then(|status| status.state.as_ref())
            .is_some_and(|state| state.running.is_some())
    }

    /// A claim of its has been deleted, and only the pod keeps the volume from going.
    pub fn has_deleted_claim(&self) -> bool {
        self.volumes().any(Volume::has_deleted_claim)
    }

    /// Whether a volume exists under this name, whoever owns its claim.
    pub fn has_volume(&self) -> bool {
        self.data.claim.or(self.data.other_claim).is_some_and(may_hold_data)
    }
}

/// A claim that is still pending may be about to get a snapshot's data, or an existing volume.
pub fn may_hold_data(claim: &PersistentVolumeClaim) -> bool {
    let has_source = |spec: &PersistentVolumeClaimSpec| {
        spec.data_source.is_some() || spec.data_source_ref.is_some() || spec.selector.is_some()
    };
    is_bound(claim) || claim.spec.as_ref().is_some_and(has_source)
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_ref().is_some_and(|name| !name.is_empty()))
}

/// The name of the member that a small group has more while its volumes are migrated, so that it is never without a copy.
fn temporary_member(render: &Renderer) -> Option<MemberName> {
    let (spec, own_name) = (&render.component.spec, render.component.name_any());
    (spec.decider.is_ballast() && spec.replicas <= 2)
        .then(|| format!("{own_name}{TEMPORARY_SUFFIX}").as_str().into())
}

/// It stays until the last volume that was replaced has its data again.
fn needs_temporary(render: &Renderer, all: &[Instance], name: &MemberName) -> bool {
    let mut members = all.iter().filter(|it| it.wanted);
    let is_there = all.iter().any(|it| it.name == *name && it.staying_pod().is_some());
    let is_back =
        |it: &Instance| render.component.member(&it.name).is_some_and(|it| it.ready) && it.is_ready();
    members.any(|it| {
        (it.is_to_migrate() && (is_there || it.fits_new_volumes().is_ok())) || (is_there && !is_back(it))
    })
}

/// In the order of their ordinals.
pub fn instances<'a>(observed: &'a Observed, render: &Renderer, owner: &Owner) -> Vec<Instance<'a>> {
    let component = observed.component;
    let (own_name, wanted) = (component.name_any(), component.spec.members(&component.name_any()));
    let recorded = component.record().into_iter().flat_map(|record| record.assignment.members.keys());
    let found = observed.pods.iter().map(|pod| (pod.name_any(), pod.labels()));
    let found = found.chain(
        observed
            .claims
            .iter()
            .filter_map(|claim| Some((render.claim_member(&claim.name_any())?.to_owned(), claim.labels()))),
    );
    let found = found.filter(|(name, has)| {
        has.get(labels::COMPONENT).map_or(render.could_name(name), |it| *it == own_name)
    });
    let all = wanted.iter().chain(recorded).cloned().chain(found.map(|(name, _)| name.as_str().into()));
    let names: BTreeSet<(usize, MemberName)> =
        all.map(|name: MemberName| (name.as_str().len(), name)).collect();
    let restart_before = component.spec.requests.restart_before.filter(|time| *time <= observed.now);
    let instance = |(_, name): (usize, MemberName)| {
        let any_pod = observed.pods.iter().find(|pod| pod.name_any() == name.as_str()).map(AsRef::as_ref);
        let volume = |template: &'a ClaimTemplate| {
            let any = observed
                .claims
                .iter()
                .map(AsRef::as_ref)
                .find(|it: &&PersistentVolumeClaim| it.name_any() == template.name_for(&name));
            let claim = any.filter(|claim| is_ours(&claim.metadata, owner));
            Volume { template, claim, other_claim: any.filter(|_| claim.is_none()) }
        };
        let shape = component.spec.shape(&own_name, &name);
        let pod = any_pod.filter(|pod: &&Pod| is_ours(&pod.metadata, owner));

        let node = pod.and_then(|pod| observed.nodes.get_key_value(pod.spec.as_ref()?.node_name.as_ref()?));
        let (data, extra) = (volume(shape.data_claim), Vec::from_iter(shape.extra_claims.iter().map(volume)));
        let is_in_the_way =
            |claim| pod.is_some_and(|pod| offline_expansion::is_in_the_way(pod, claim, observed.now));
        let must_unmount = extra.iter().chain([&data]).filter_map(|it| it.claim).any(is_in_the_way);
        Instance {
            wanted: wanted.contains(&name),
            must_unmount,
            restart_requested: pod
                .and_then(ResourceExt::uid)
                .is_some_and(|uid| component.spec.requests.restart.contains(&uid))
                || pod
                    .and_then(ResourceExt::creation_timestamp)
                    .zip(restart_before)
                    .is_some_and(|(made, limit)| made.0.as_second() < limit.as_second()),
            other_pod: any_pod.filter(|_| pod.is_none()),
            data,
            extra,
            node: node.map(|(name, state)| (name.as_str(), state)),
            agent: pod.and_then(|pod| observed.agents.get(&pod.uid()?)),
            outdated: pod.is_some_and(|pod| {
                pod.labels().get(labels::INPUTS) != Some(&render.inputs_digest(&name))
                    || pod.annotations().contains_key(labels::RESIZING)
            }),
            name,
            pod,
        }
    };
    let mut all: Vec<Instance> = names.into_iter().map(&instance).collect();
    if let Some(assignment) = component.record().map(|it| &it.assignment).filter(|it| it.upgrade.is_some()) {
        // Their leaving takes a switchover.
        let must_stay = online::needs_new_members(assignment, &wanted)
            || !component.spec.rollout.may_disturb_primary(observed.now);
        let new_names = new_member_names(component);
        let has_primary = assignment.primary_name().is_some_and(|it| new_names.contains(it));
        for new in all
            .iter_mut()
            .filter(|it| new_names.contains(&it.name) && assignment.members.contains_key(&it.name))
        {
            new.wanted |= must_stay && has_primary;
        }
    }
    if let Some(name) = temporary_member(render).filter(|it| needs_temporary(render, &all, it)) {
        all.retain(|it| it.name != name);
        all.push(Instance { wanted: true, ..instance((0, name)) });
    }
    all
}
