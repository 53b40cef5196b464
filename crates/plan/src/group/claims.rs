//! Creating, growing and removing members' claims.

use ballast_api::{ClaimTemplate, Retention, labels};
use ballast_model::{Blocker, Code, Import};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{
    Group, Work,
    claim_sizes::asked_size,
    growth::{self, Size},
    instance::{Instance, TEMPORARY_SUFFIX, Volume, is_bound, may_hold_data, new_member_names},
    migration, offline_expansion,
};
use crate::{
    Action, Change, Kind, Object, Target,
    ownership::{Ownership, foreign, ownership},
};

pub fn provide(group: &Group, instance: &Instance, work: &mut Work) {
    if !group.has_claims() {
        return;
    }
    provide_one(group, instance, &instance.data, work);
    // An instance is found by its data's claim, so no other is made without that.
    for volume in instance.extra.iter().filter(|_| instance.data.is_mountable()) {
        provide_one(group, instance, volume, work);
    }
}

/// As late as is safe, so that an upgrade that fails can be reverted.
fn is_committed_to_version(group: &Group, instance: &Instance) -> bool {
    let has_run_it =
        !instance.outdated && group.view.live(&instance.name).is_some_and(|it| it.server_version.is_some());
    let all_run_it = group
        .instances
        .iter()
        .all(|instance| !instance.outdated && instance.pod.is_some() == instance.is_ready());
    let is_upgraded = group.observed.component.upgraded_to().is_some();
    let may_be_discarded =
        group.observed.component.spec.bootstrap.origin.import().is_some_and(Import::is_for_upgrade);
    let has_run =
        (group.health.is_serving && all_run_it) || (has_run_it && !group.render.definition.can_undo_upgrade);
    !may_be_discarded && (is_upgraded || has_run)
}

fn provide_one(group: &Group, instance: &Instance, volume: &Volume, work: &mut Work) {
    let size = growth::size(group, volume.template);
    let mut wanted_claim = group.render.claim_of_size(&instance.name, volume.template, &size.quantity);
    if is_committed_to_version(group, instance) {
        let spec = &group.observed.component.spec;
        let annotations = wanted_claim.annotations_mut();
        annotations.insert(labels::DATA_VERSION.into(), group.observed.component.data_version().to_string());
        annotations.insert(labels::DEFINITION.into(), spec.definition.clone());
        annotations.extend(spec.pod.image.as_ref().map(|_| (labels::OWN_IMAGE.into(), "true".into())));
        annotations.extend(spec.tls_scope().map(|it| (labels::TLS.into(), it.word().into())));
        if let Some(rules) = &group.render.definition.tls.client_certificates {
            let are_required = rules.are_required_by(&spec.parameters) == Some(true);
            annotations.insert(labels::CLIENT_CERTIFICATES.into(), are_required.to_string());
        }
        if !group.render.definition.extra_volumes.is_empty() {
            let names: Vec<&str> = spec.extra_claims.iter().map(|it| it.name.as_str()).collect();
            annotations.insert(labels::EXTRA_VOLUMES.into(), names.join(","));
        }
        annotations
            .extend((!spec.decider.is_ballast()).then(|| (labels::SELF_ELECTING.into(), "true".into())));
    }
    match (volume.claim, volume.other_claim) {
        (Some(claim), _) => {
            match offline_expansion::advance(
                claim,
                group.note(claim),
                (instance.pod, group.has_all_pods_but(instance)),
                group.view.now,
            ) {
                Some(mark) => work.actions.push(mark),
                None => align(group, (volume.template, &size), claim, wanted_claim, work),
            }
        }
        (None, Some(other)) if ownership(&other.metadata, &group.owner) == Ownership::Released => {
            work.actions.extend(Action::align_metadata(
                Kind::PersistentVolumeClaim,
                &other.metadata,
                &wanted_claim.metadata,
            ));
        }
        (None, Some(other)) => work.blockers.push(foreign(Kind::PersistentVolumeClaim, &other.metadata)),
        (None, None) => work.actions.push(Action::Create(Object::Claim(wanted_claim.into()))),
    }
}

pub fn align_all(group: &Group, instance: &Instance, work: &mut Work) {
    for Volume { template, claim, .. } in instance.volumes() {
        let (size, wanted) = (growth::size(group, template), group.render.claim(&instance.name, template));
        if let Some(claim) = claim {
            align(group, (template, &size), claim, wanted, work);
        }
    }
}

fn align(
    group: &Group,
    (template, size): (&ClaimTemplate, &Size),
    claim: &PersistentVolumeClaim,
    mut wanted: PersistentVolumeClaim,
    work: &mut Work,
) {
    let (target, asked) = (
        Target::new(Kind::PersistentVolumeClaim, &claim.metadata),
        asked_size(claim).and_then(|it| it.bytes()),
    );
    let asked_otherwise =
        claim.annotations().get(labels::STORAGE_CLASS) != template.storage_class_name.as_ref();
    // A size that follows other members' may change while a volume is being made.
    let has_other_size = asked != size.quantity.bytes()
        && (template.limit.is_none()
            || is_too_large(template, claim)
            || migration::was_lowered(template, claim));
    if !may_hold_data(claim) && (asked_otherwise || has_other_size) {
        // A claim's spec cannot change, and one that was never bound holds nothing.
        return work.actions.extend(Action::delete(Kind::PersistentVolumeClaim, &claim.metadata));
    }
    let is_to_go = migration::is_asked(template, claim);
    if is_to_go {
        // These keep saying what the template was, until the claim has gone.
        wanted.annotations_mut().retain(|key, _| key != labels::STORAGE_CLASS && key != labels::STORAGE_SIZE);
    } else {
        work.blockers.extend(
            mismatch(template, claim).map(|why| Blocker::new(Code::ClaimMismatch, target.to_string(), why)),
        );
        work.blockers.extend(growth::notice(group, template, claim));
    }
    // A class that cannot expand is a usual reason to move to another.
    let is_too_small = is_bound(claim) && !is_to_go && asked < size.quantity.bytes();
    // The cause is noted once for each size, before the claim asks for that.
    let is_noted = claim.annotations().get(labels::GROWN_TO) == Some(&size.quantity.to_string());
    if let Some(cause) = size.cause.clone().filter(|_| is_too_small && !is_noted) {
        wanted
            .annotations_mut()
            .extend([(labels::GROWN.into(), cause), (labels::GROWN_TO.into(), size.quantity.to_string())]);
    }
    let grow = is_too_small.then(|| Action::Patch(target, Change::Storage(size.quantity.clone())));
    work.actions.extend(
        Action::align_metadata(Kind::PersistentVolumeClaim, &claim.metadata, &wanted.metadata).or(grow),
    );
}

fn is_too_large(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> bool {
    asked_size(claim).and_then(|it| it.bytes()) > template.limit.as_ref().unwrap_or(&template.size).bytes()
}

/// How a claim that stays differs from its template.
pub fn mismatch(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> Option<String> {
    let (class, size) =
        (claim.spec.as_ref()?.storage_class_name.as_deref().unwrap_or_default(), asked_size(claim)?);
    match &template.storage_class_name {
        Some(wanted) if migration::has_other_class(template, claim) => {
            Some(format!("its StorageClass is {class:?}, and the template's is {wanted:?}"))
        }
        _ => (is_too_large(template, claim) || migration::is_asked(template, claim))
            .then(|| format!("it has {size}, and the template has {}", template.size)),
    }
}

pub fn remove(group: &Group, instance: &Instance, work: &mut Work) {
    let is_temporary = instance.name.as_str().strip_prefix(&group.observed.component.name_any())
        == Some(TEMPORARY_SUFFIX)
        || new_member_names(group.observed.component).contains(&instance.name);
    let is_spare = (group.observed.component.spec.when_scaled == Retention::Delete || is_temporary)
        && group.health.is_serving;
    if is_spare || !instance.claims().any(may_hold_data) {
        work.actions.extend(delete_next(instance));
    }
}

pub fn delete_next(instance: &Instance) -> Option<Action> {
    instance.claims().find_map(|claim| Action::delete(Kind::PersistentVolumeClaim, &claim.metadata))
}
