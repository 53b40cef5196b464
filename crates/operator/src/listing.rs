//! Says on each definition how it stands, and lists the built-in engines beside them.

use ballast_api::{
    addons::{self, DefinitionStatus, Listing, Verdict, Verdicts},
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

pub async fn publish(operator: &Operator, listing: &Listing, verdicts: &Verdicts) -> Result<(), Error> {
    let caches = &operator.caches;
    let outcomes = [
        publish_kind(operator, &caches.definitions, &listing.definitions, verdicts, |it| &it.status).await,
        publish_kind(operator, &caches.versions, &listing.versions, verdicts, |it| &it.status).await,
        publish_kind(operator, &caches.shardings, &[], verdicts, |it| &it.status).await,
        publish_kind(operator, &caches.topologies, &listing.topologies, verdicts, |it| &it.status).await,
    ];
    outcomes.into_iter().collect()
}

async fn publish_kind<K>(
    operator: &Operator,
    cache: &Cache<Guarded<K>>,
    listed: &[K],
    verdicts: &Verdicts,
    status: fn(&K) -> &Option<DefinitionStatus>,
) -> Result<(), Error>
where
    K: Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Serialize + DeserializeOwned,
{
    for found in cache.matching(|_| true) {
        let (verdict, before, now) = match &found.0 {
            Ok(object) => {
                (verdicts.get(&addons::key_of(object)).cloned(), status(object).clone(), Timestamp::now())
            }
            // Its status cannot be read either, so it is written the same each time, which changes nothing.
            Err(unreadable) => {
                let verdict = Verdict {
                    generation: found.meta().generation,
                    findings: vec![Blocker::new(Code::InvalidSpec, "spec", &unreadable.error)],
                    ..Verdict::default()
                };
                (Some(verdict), None, found.creation_timestamp().map(|it| it.0).unwrap_or_default())
            }
        };
        let next = verdict.map(|it| it.status(&before.clone().unwrap_or_default(), now));
        if let Some(next) = next.filter(|it| Some(it) != before.as_ref()) {
            cache.written(&api::replace_status(&operator.client, found.meta(), &next).await?);
        }
    }
    let api = api::objects::<K>(&operator.client, "");
    for wanted in listed {
        let edition = |object: &K| object.labels().get(labels::BUILT_IN).cloned();
        match cache.get("", &wanted.name_any()).as_deref().map(|it| &it.0) {
            None => api::create(&api, &api::untyped(wanted)?).await?,
            // An earlier release made it, and nobody has applied another over it.
            Some(Ok(found))
                if edition(found).is_some()
                    && edition(found) != edition(wanted)
                    && found.meta().generation == Some(1) =>
            {
                call(api.delete(&wanted.name_any(), &Default::default())).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}
