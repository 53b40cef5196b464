//! Deleting a cluster: Components with their pods first, then claims, then Secrets.

use ballast_api::{Disposal, Retention, labels};
use ballast_model::{Blocker, Code};
use ballast_render::Owner;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Observed, Plan, component_of};
use crate::{Action, Kind, ownership::is_ours};

pub fn protected(owner: &Owner) -> Blocker {
    let evidence = "deletion was requested, and terminationPolicy is DoNotTerminate";
    Blocker::new(Code::DeletionProtected, format!("Cluster/{}", owner.name), evidence)
}

/// `None` if the cluster may not be deleted.
pub fn plan(disposal: &Disposal, observed: &Observed) -> Option<Plan> {
    let Disposal::Allowed(fates) = disposal else { return None };
    // Kept data is of no use without its passwords, so Secrets share the fate of claims.
    let dispose = |kind, component: &str, object: &ObjectMeta| match fates.get(component) {
        Some(Retention::Delete) => Action::delete(kind, object),
        Some(Retention::Retain) | None => {
            Some(Action::label(kind, object, labels::OWNER, Some(labels::RELEASED)))
        }
    };
    let components: Vec<_> = observed.own_components().collect();
    let claims: Vec<_> =
        observed.own_claims().filter(|claim| claim.metadata.deletion_timestamp.is_none()).collect();
    let secrets = observed.secrets.iter().filter(|secret| is_ours(&secret.metadata, &observed.owner));
    let actions: Vec<Action> = if !components.is_empty() {
        components
            .iter()
            .filter_map(|component| Action::delete(Kind::Component, &component.metadata))
            .collect()
    } else if !claims.is_empty() {
        claims
            .iter()
            .filter_map(|claim| dispose(Kind::PersistentVolumeClaim, component_of(*claim), &claim.metadata))
            .collect()
    } else {
        secrets
            .filter_map(|secret| dispose(Kind::Secret, component_of(secret.as_ref()), &secret.metadata))
            .collect()
    };
    let blockers = actions.first().map(|action| {
        Blocker::new(Code::Reconciling, format!("Cluster/{}", observed.owner.name), action.to_string())
    });
    Some(Plan {
        finished: components.is_empty() && actions.is_empty(),
        blockers: blockers.into_iter().collect(),
        actions,
    })
}
