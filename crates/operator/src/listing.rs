//! Says on each definition how it stands, and lists the built-in engines beside them.

use ballast_api::{
    addons::{self, DefinitionStatus, Listing, Validation, Validations},
    labels,
};
use ballast_model::{Blocker, Code};
use jiff::Timestamp;
use k8s_openapi::ClusterResourceScope;
use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Operator,
    api::Guarded,
    api::{self, Error, call},
    cache::Cache,
};

pub async fn publish(operator: &Operator, listing: &Listing, validations: &Validations) -> Result<(), Error> {
    let caches = &operator.caches;
    let outcomes = [
        publish_kind(operator, &caches.definitions, &listing.definitions, validations, |it| &it.status).await,
        publish_kind(operator, &caches.versions, &listing.versions, validations, |it| &it.status).await,
        publish_kind(operator, &caches.shardings, &[], validations, |it| &it.status).await,
        publish_kind(operator, &caches.topologies, &listing.topologies, validations, |it| &it.status).await,
    ];
    outcomes.into_iter().collect()
}

async fn publish_kind<K>(
    operator: &Operator,
    cache: &Cache<Guarded<K>>,
    listed: &[K],
    validations: &Validations,
    status: fn(&K) -> &Option<DefinitionStatus>,
) -> Result<(), Error>
where
    K: Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Serialize + DeserializeOwned,
{
    for found in cache.matching(|_| true) {
        let (validation, before, now) = match &found.0 {
            Ok(object) => {
                (validations.get(&addons::key_of(object)).cloned(), status(object).clone(), Timestamp::now())
            }
            // Its status cannot be read either, so it is written the same each time, which changes nothing.
            Err(unreadable) => {
                let validation = Validation {
                    generation: found.meta().generation,
                    findings: vec![Blocker::new(Code::InvalidSpec, "spec", &unreadable.error)],
                    ..Validation::default()
                };
                (Some(validation), None, found.creation_timestamp().map(|it| it.0).unwrap_or_default())
            }
        };
        let next = validation.map(|it| it.status(&before.clone().unwrap_or_default(), now));
        if let Some(next) = next.filter(|it| Some(it) != before.as_ref()) {
            cache.written(&api::replace_status(&operator.client, found.meta(), &next).await?);
        }
    }
    let api = api::objects::<K>(&operator.client, "");
    for wanted in listed {
        let revision = |object: &K| object.labels().get(labels::BUILT_IN).cloned();
        match cache.get("", &wanted.name_any()).as_deref().map(|it| &it.0) {
            None => api::create(&api, &api::untyped(wanted)?).await?,
            // An earlier release made it, and nobody has applied another over it.
            Some(Ok(found))
                if revision(found).is_some()
                    && revision(found) != revision(wanted)
                    && found.meta().generation == Some(1) =>
            {
                call(api.delete(&wanted.name_any(), &Default::default())).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}
