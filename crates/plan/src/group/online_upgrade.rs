//! The pods and claims of an [online upgrade](ballast_protocol::planner::online).
//!
//! The new members are planned as if they were a Component of their own, which imports the old primary and has no
//! Services. That Component exists only within a pass.

use ballast_api::{BootstrapSpec, Component, ComponentSpec, ComponentStatus, InstanceTemplate, Rollout};
use ballast_model::{Blocker, Capability, Code, Import, ImportPurpose, Origin, Source};
use ballast_protocol::{Requests, appointed::DesiredUpgrade, list, planner::online::DesiredOnline};
use kube::ResourceExt;

use super::{
    Group, Observed, Work, claims, diagnosis,
    instance::{MOST_NEW_MEMBERS, UPGRADE_TEMPLATE, new_member_names},
    workload,
};
use crate::{Action, Kind};

/// Present while the stored record has an online upgrade that the spec still asks for.
pub fn new_component(observed: &Observed) -> Option<Component> {
    let old = observed.component;
    let record = old.record().filter(|_| !observed.is_winding_down())?;
    let (upgrade, spec) = record.online_upgrade.as_ref().zip(old.spec.upgraded_online())?;
    let host = format!(
        "{}.{}.{}.svc",
        record.assignment.primary_name()?,
        spec.naming.headless_service,
        old.namespace()?
    );
    let port = observed.catalogue.definition_of(&spec)?.ports.first()?.number;
    let source = Source { host, port, user: ballast_engines::postgresql::REPLICATOR.into(), slot: None };
    let import = Import { source, purpose: ImportPurpose::Upgrade, options: Default::default() };
    let members = InstanceTemplate {
        name: UPGRADE_TEMPLATE.into(),
        replicas: spec.replicas.min(MOST_NEW_MEMBERS),
        ordinals: Vec::new(),
        labels: Default::default(),
        annotations: Default::default(),
        pod: spec.pod.clone(),
        data_claim: spec.data_claim.clone(),
        extra_claims: spec.extra_claims.clone(),
    };
    let spec = ComponentSpec {
        replicas: members.replicas,
        instances: vec![members],
        bootstrap: BootstrapSpec {
            origin: Origin::Import(import.into()),
            parameters: record.assignment.settings.accepted.clone(),
            ..BootstrapSpec::default()
        },
        requests: Requests { paused: spec.requests.paused, ..Requests::default() },
        rollout: Rollout::default(),
        archive: None,
        ..spec
    };
    let status = ComponentStatus { record: upgrade.record.clone(), ..old.status.clone()? };
    Some(Component { metadata: old.metadata.clone(), spec, status: Some(status) })
}

/// Without what concerns only the members that serve.
pub fn observe<'a>(component: &'a Component, observed: &Observed<'a>) -> Observed<'a> {
    Observed {
        component,
        poolers: Vec::new(),
        refusals: Vec::new(),
        jobs: Default::default(),
        flush: None,
        ..observed.clone()
    }
}

pub fn desired(old: &Group) -> Option<DesiredOnline> {
    let (component, spec) = (old.observed.component, &old.observed.component.spec);
    let target = spec.online_upgrade.as_ref()?;
    let too_old = old
        .wanted()
        .filter(|it| it.agent.is_some_and(|it| !it.capabilities.contains(&Capability::UpgradesOnline)));
    let too_old = Vec::from_iter(too_old.map(|it| &it.name));
    Some(DesiredOnline {
        upgrade: DesiredUpgrade {
            from: spec.version.clone(),
            to: target.version.clone(),
            generation: component.cluster_generation().unwrap_or_default(),
            is_backed_up: !spec.awaits_backup,
        },
        from_image: spec.pod.image.clone(),
        to_image: target.image.clone(),
        obstacle: (!too_old.is_empty()).then(|| {
            format!(
                "the agent in {} is from an earlier release of Ballast; restart the cluster first",
                list(too_old)
            )
        }),
    })
}

/// The new members serve nobody, so a pod of theirs that is out of date needs no turn.
pub fn converge_new(new: &Group, work: &mut Work) {
    if !new.view.requests.paused {
        workload::converge(new, work);
        let due = new.instances.iter().filter(|it| it.is_due()).filter_map(|it| it.staying_pod());
        work.actions.extend(due.filter_map(|pod| Action::delete(Kind::Pod, &pod.metadata)));
    }
    diagnosis::explain(new, work);
    // They are never marked ready, so that no Service leads to them.
    let runs = |it: &Blocker| {
        new.view.wanted.iter().any(|name| it.object == format!("Pod/{name}") && new.view.live(name).is_some())
    };
    work.blockers.retain(|it| !(it.code == Code::PodStarting && runs(it)));
}

/// After the cut-over, deletes the old volumes. Returns whether any is left.
pub fn retire(group: &Group, work: &mut Work) -> bool {
    let superseded = Vec::from_iter(group.instances.iter().filter(|it| group.is_superseded(it)));
    for instance in superseded.iter().filter(|_| group.health.is_serving) {
        // The claim goes first, or a new pod could mount it again.
        let pod = || Action::delete(Kind::Pod, &instance.pod?.metadata);
        work.actions.extend(claims::delete_next(instance).or_else(pod));
    }
    !superseded.is_empty()
}

/// While the members that the upgrade has brought are still needed.
pub fn blocker(group: &Group) -> Option<Blocker> {
    let component = group.observed.component;
    let names = new_member_names(component);
    let stay = Vec::from_iter(group.wanted().map(|it| &it.name).filter(|it| names.contains(it)));
    let (code, until) = match group.view.settings.spares_primary {
        true => (Code::RolloutHeld, "the next maintenance window"),
        false => (Code::Upgrading, "the usual members have the new data"),
    };
    let evidence = format!("it runs {}; {} serve until {until}", component.data_version(), list(&stay));
    (!stay.is_empty()).then(|| Blocker::new(code, &group.view.group, evidence))
}
