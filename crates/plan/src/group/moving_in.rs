//! Taking over another operator's volumes. Pods that can only read look at every one first, and until they
//! have all passed, nothing else is made or changed.

use std::collections::BTreeMap;

use ballast_api::labels;
use ballast_model::{Blocker, Code, Concern, Inspection, MemberName};
use ballast_protocol::{list, planner};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{Group, Work, instance::Instance, workload};
use crate::{Action, Change, Kind, Object, Target, ownership::foreign};

fn strangers_claim<'a>(instance: &Instance<'a>) -> Option<&'a PersistentVolumeClaim> {
    instance.data.other_claim.filter(|claim| !claim.labels().contains_key(labels::OWNER))
}

/// Also while there is no volume at all, so that a mistyped name does not end in an empty database.
pub fn is_pending(group: &Group) -> bool {
    let has_strangers = group.instances.iter().any(|instance| strangers_claim(instance).is_some());
    group.observed.component.spec.bootstrap.move_in.is_some()
        && group.assignment().is_none()
        && (has_strangers || !group.instances.iter().any(Instance::has_volume))
}

pub fn converge(group: &Group, work: &mut Work) {
    let Some(desired) = &group.observed.component.spec.bootstrap.move_in else { return };
    let instances: Vec<&Instance> = group.instances.iter().filter(|instance| instance.has_volume()).collect();
    if instances.is_empty() {
        let names = group.wanted().map(|instance| instance.data.template.name_for(&instance.name));
        let evidence =
            format!("there is no volume to take over: {} do not exist, or are not bound", list(names));
        return work.blockers.push(Blocker::new(Code::MoveInRefused, &group.view.group, evidence));
    }
    let found: BTreeMap<&MemberName, &Inspection> = instances
        .iter()
        .filter_map(|instance| Some((&instance.name, inspect(group, instance, work)?)))
        .collect();
    let mut objections: Vec<Blocker> = group
        .instances
        .iter()
        .filter_map(|instance| claim_objection(instance, strangers_claim(instance)?))
        .collect();
    let mut object = |name: &MemberName, is_meant: &dyn Fn(Concern) -> bool| {
        let words = found[name]
            .objections
            .iter()
            .filter(|(concern, _)| is_meant(*concern))
            .map(|(concern, why)| format!("{concern}: {why}"));
        let words = words.collect::<Vec<_>>().join("\n");
        objections.extend((!words.is_empty()).then(|| Blocker::on_pod(Code::MoveInRefused, name, words)));
        !objections.is_empty()
    };
    let is_unfit = found.keys().fold(false, |_, name| object(name, &|concern| concern == Concern::Volume));
    if is_unfit || found.len() < instances.len() {
        return work.blockers.extend(objections);
    }
    let inherited = found.iter().filter_map(|(name, it)| Some((*name, it.data.as_ref()?))).collect();
    let primary = match planner::inherited_primary(&inherited, &group.view) {
        Ok(primary) => primary.name,
        Err(evidence) => {
            return work.blockers.push(Blocker::new(Code::MoveInRefused, &group.view.group, evidence));
        }
    };
    // The others are its copies, or will be made so.
    if object(&primary, &|concern| !desired.despite.contains(&concern)) {
        return work.blockers.extend(objections);
    }
    if desired.is_dry_run {
        let remarks: String = found[&primary].remarks.iter().map(|remark| format!("\n{remark}")).collect();
        let evidence = format!("every check has passed, and {primary} would be primary{remarks}");
        return work.blockers.push(Blocker::new(Code::MoveInChecked, &group.view.group, evidence));
    }
    work.actions.extend(
        instances.iter().filter_map(|instance| Some(take_over(group, instance, strangers_claim(instance)?))),
    );
}

/// What its pod has found, once there is one.
fn inspect<'a>(group: &'a Group, instance: &Instance, work: &mut Work) -> Option<&'a Inspection> {
    let wanted = group.render.inspector(&instance.name);
    match (instance.pod, instance.other_pod) {
        (_, Some(other)) => work.blockers.push(foreign(Kind::Pod, &other.metadata)),
        (None, None) => work.actions.push(Action::Create(Object::Pod(wanted.into()))),
        (Some(pod), _) if instance.outdated || workload::has_ended(pod) => {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata))
        }
        (Some(_), _) => {
            let found =
                instance.staying_pod().and_then(|_| group.view.live(&instance.name)?.inspection.as_ref());
            if found.is_some() {
                return found;
            }
        }
    }
    work.blockers.push(Blocker::on_pod(Code::Inspecting, &instance.name, "its volume is being looked at"));
    None
}

fn claim_objection(instance: &Instance, claim: &PersistentVolumeClaim) -> Option<Blocker> {
    let owners = claim.owner_references().iter().map(|it| format!("{}/{}", it.kind, it.name));
    let evidence = match claim.owner_references() {
        _ if claim.metadata.deletion_timestamp.is_some() => "it is being deleted".to_owned(),
        _ if !instance.has_volume() => "it was never bound, and so holds nothing; delete it".to_owned(),
        [] => return None,
        _ => format!("Kubernetes would delete it along with {}; remove its ownerReferences", list(owners)),
    };
    Some(Blocker::new(
        Code::MoveInRefused,
        Target::new(Kind::PersistentVolumeClaim, &claim.metadata).to_string(),
        evidence,
    ))
}

fn take_over(group: &Group, instance: &Instance, claim: &PersistentVolumeClaim) -> Action {
    let own = group.render.claim(&instance.name, instance.data.template).labels().clone();
    let change = Change::Metadata {
        labels: own.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        annotations: [(labels::INHERITED.to_owned(), group.observed.component.uid())].into(),
    };
    Action::Patch(Target::new(Kind::PersistentVolumeClaim, &claim.metadata), change)
}
