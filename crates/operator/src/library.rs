//! Keeps the catalogue in step with the add-ons that are installed, and says on each how it stands.
//! Every replica does the first, so that whichever leads next has it.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use ballast_api::{
    Catalogue,
    addons::{self, AddOnStatus, Files, Library, Listing, Verdict, Verdicts},
    labels,
};
use ballast_model::{Blocker, Code};
use jiff::Timestamp;
use k8s_openapi::{ClusterResourceScope, api::core::v1::ConfigMap};
use kube::{Api, Resource, ResourceExt, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::{
    Operator,
    api::{self, Error, call},
    cache::Cache,
    watches::{Guarded, readable},
};

/// Templates are read, not watched, so that no other ConfigMap is ever cached.
const READ_EVERY: Duration = Duration::from_secs(5);

pub struct Librarian {
    built_in: Catalogue,
    current: watch::Sender<Arc<Catalogue>>,
    pub changed: Notify,
}

/// What the catalogue was last made from, and what was found.
#[derive(Default)]
pub struct Reading(Library, Verdicts);

impl Librarian {
    pub fn new(built_in: Catalogue) -> Self {
        Self { current: watch::Sender::new(built_in.clone().into()), built_in, changed: Notify::new() }
    }

    pub fn catalogue(&self) -> Arc<Catalogue> {
        self.current.borrow().clone()
    }

    pub async fn read(&self, operator: &Operator, last: Reading) -> Reading {
        fn all<K: Resource + Clone>(cache: &Cache<Guarded<K>>) -> Vec<K> {
            readable(&cache.matching(|_| true)).cloned().collect()
        }
        let caches = &operator.caches;
        let mut library = Library {
            definitions: all(&caches.definitions),
            versions: all(&caches.versions),
            shardings: all(&caches.shardings),
            topologies: all(&caches.topologies),
            templates: BTreeMap::new(),
        };
        for name in Vec::from_iter(library.template_names()) {
            let files = files(operator, &name).await.unwrap_or_else(|error| {
                last.0.templates.get(&name).cloned().unwrap_or(Err(error.to_string()))
            });
            library.templates.insert(name, files);
        }
        if library == last.0 {
            return last;
        }
        let (catalogue, verdicts) = library.assemble(self.built_in.clone());
        self.current.send_replace(catalogue.into());
        operator.triggers.all_clusters();
        Reading(library, verdicts)
    }

    pub async fn keep(&self, operator: &Operator, mut reading: Reading) -> ! {
        let listing = Listing::of(&self.built_in);
        loop {
            if operator.lease.is_held()
                && operator.doors.kubeblocks
                && let Err(error) = publish(operator, &listing, &reading.1).await
                && !error.is_stale()
            {
                tracing::warn!(%error, "could not write to a definition");
            }
            let _ = timeout(READ_EVERY, self.changed.notified()).await;
            reading = self.read(operator, reading).await;
        }
    }
}

/// It fails only if the API server gave no verdict.
async fn files(operator: &Operator, (namespace, name): &(String, String)) -> Result<Files, Error> {
    match call(Api::<ConfigMap>::namespaced(operator.client.clone(), namespace).get_opt(name)).await {
        Ok(Some(found)) if found.binary_data.is_some() => {
            Ok(Err("it has binaryData, and a template is text".into()))
        }
        Ok(found) => Ok(found.map(|it| it.data.unwrap_or_default()).ok_or("it does not exist".into())),
        Err(error) if error.is_refusal() => Ok(Err(error.to_string())),
        Err(error) => Err(error),
    }
}

async fn publish(operator: &Operator, listing: &Listing, verdicts: &Verdicts) -> Result<(), Error> {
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
    status: fn(&K) -> &Option<AddOnStatus>,
) -> Result<(), Error>
where
    K: Resource<DynamicType = (), Scope = ClusterResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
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
    let api = Api::<Guarded<K>>::all(operator.client.clone());
    for wanted in listed {
        let edition = |object: &K| object.labels().get(labels::BUILT_IN).cloned();
        match cache.get("", &wanted.name_any()).as_deref().map(|it| &it.0) {
            None => drop(
                call(Api::<K>::all(operator.client.clone()).create(&PostParams::default(), wanted)).await?,
            ),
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
