//! Calls to the API server, each with a deadline.
//!
//! Objects travel as `DynamicObject`s, and are parsed in one place. With an `Api` for each kind, the compiler would copy
//! kube's client for every kind and each kind's parser for every use, which makes a build slower.

use std::{sync::Arc, time::Duration};

use ballast_api::{Component, labels};
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope,
    api::{core::v1, discovery::v1::EndpointSlice, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    core::{DeserializeGuard, error_boundary::InvalidObject},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::turns::Interrupted;

const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Kube(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("the object has changed since it was observed")]
    Stale,
    #[error("the pass has waited for its turn")]
    Interrupted,
}

impl From<Interrupted> for Error {
    fn from(Interrupted: Interrupted) -> Self {
        Self::Interrupted
    }
}

impl Error {
    /// Whether the same write would be turned down again.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Kube(kube::Error::Api(status)) if [400, 403, 422].contains(&status.code))
    }

    /// Whether the world has merely moved on, so that planning again is all it takes.
    pub fn is_stale(&self) -> bool {
        match self {
            Self::Kube(kube::Error::Api(status)) => {
                status.is_conflict() || status.is_not_found() || status.is_already_exists()
            }
            other => matches!(other, Self::Stale),
        }
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

pub trait Scope {
    const HAS_NAMESPACES: bool;
}

impl Scope for NamespaceResourceScope {
    const HAS_NAMESPACES: bool = true;
}

impl Scope for ClusterResourceScope {
    const HAS_NAMESPACES: bool = false;
}

pub trait Stored: Resource<DynamicType = ()> + Clone {}
impl<K: Resource<DynamicType = ()> + Clone> Stored for K {}

/// One object that cannot be read must not stop the watch of the others.
pub type Guarded<K> = DeserializeGuard<K>;

pub trait Parse: Sized {
    fn parse(object: DynamicObject) -> Result<Self, Error>;
}

impl<K: DeserializeOwned> Parse for Guarded<K> {
    fn parse(object: DynamicObject) -> Result<Self, Error> {
        let metadata = object.metadata.clone();
        Ok(Self(typed(object).map_err(|error| InvalidObject { error: error.to_string(), metadata })))
    }
}

macro_rules! parsed_strictly {
    ($($kind:ty),*) => {$(
        impl Parse for $kind {
            fn parse(object: DynamicObject) -> Result<Self, Error> {
                Ok(typed(object).map_err(kube::Error::SerdeError)?)
            }
        }
    )*};
}

parsed_strictly!(
    Component,
    EndpointSlice,
    PodDisruptionBudget,
    v1::Node,
    v1::PersistentVolumeClaim,
    v1::Pod,
    v1::Secret,
    v1::Service
);

fn typed<K: DeserializeOwned>(object: DynamicObject) -> serde_json::Result<K> {
    serde_json::from_value(serde_json::to_value(object)?)
}

pub fn untyped(object: &impl Serialize) -> Result<DynamicObject, Error> {
    Ok(serde_json::to_value(object).and_then(serde_json::from_value).map_err(kube::Error::SerdeError)?)
}

/// An empty namespace means all of them, or a kind that has none.
pub fn objects_of(client: &Client, kind: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), kind),
        _ => Api::namespaced_with(client.clone(), namespace, kind),
    }
}

pub fn objects<K: Stored>(client: &Client, namespace: &str) -> Api<DynamicObject> {
    objects_of(client, &ApiResource::erase::<K>(&()), namespace)
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(DEADLINE, request).await??)
}

pub async fn get<K: Stored + Parse>(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<K>, Error> {
    call(objects::<K>(client, namespace).get_opt(name)).await?.map(K::parse).transpose()
}

pub async fn list<K: Stored + Parse>(
    client: &Client,
    namespace: &str,
    labels: &str,
) -> Result<Vec<K>, Error> {
    call(objects::<K>(client, namespace).list(&ListParams::default().labels(labels)))
        .await?
        .into_iter()
        .map(K::parse)
        .collect()
}

/// A cluster's objects of one kind, read past every cache.
pub async fn list_owned<K: Stored + Parse>(
    client: &Client,
    namespace: &str,
    owner_uid: &str,
) -> Result<Vec<Arc<K>>, Error> {
    let owned = list(client, namespace, &format!("{}={owner_uid}", labels::OWNER)).await?;
    Ok(owned.into_iter().map(Arc::new).collect())
}

pub async fn create(api: &Api<DynamicObject>, object: &DynamicObject) -> Result<(), Error> {
    call(api.create(&PostParams::default(), object)).await.map(drop)
}

/// An object as it was observed. Each write fails if it has changed since.
pub struct Handle<'a> {
    api: Api<DynamicObject>,
    metadata: &'a ObjectMeta,
}

impl<'a> Handle<'a> {
    pub fn new(client: &Client, kind: &ApiResource, metadata: &'a ObjectMeta) -> Self {
        Self { api: objects_of(client, kind, metadata.namespace.as_deref().unwrap_or_default()), metadata }
    }

    pub fn of<K: Stored>(client: &Client, metadata: &'a ObjectMeta) -> Self {
        Self::new(client, &ApiResource::erase::<K>(&()), metadata)
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Reads past every cache. Nothing is deleted on the word of an object that has since changed.
    pub async fn confirm_current(&self) -> Result<(), Error> {
        let (fresh, known) = (call(self.api.get_metadata(self.name())).await?.metadata, self.metadata);
        let is_same = (&fresh.uid, &fresh.resource_version) == (&known.uid, &known.resource_version);
        if is_same { Ok(()) } else { Err(Error::Stale) }
    }

    fn if_unchanged(&self, mut operations: Vec<Value>) -> Result<Patch<()>, Error> {
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": self.metadata.resource_version}));
        Ok(Patch::Json(serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?))
    }

    pub async fn patch(&self, patch: json_patch::Patch) -> Result<DynamicObject, Error> {
        let patch = self.if_unchanged(patch.0.iter().map(|it| json!(it)).collect())?;
        call(self.api.patch(self.name(), &PatchParams::default(), &patch)).await
    }

    async fn replace_status(&self, status: Value) -> Result<DynamicObject, Error> {
        let patch = self.if_unchanged(vec![json!({"op": "add", "path": "/status", "value": status})])?;
        call(self.api.patch_status(self.name(), &PatchParams::default(), &patch)).await
    }

    fn merging(&self, mut metadata: Value) -> Patch<Value> {
        metadata["resourceVersion"] = json!(self.metadata.resource_version);
        Patch::Merge(json!({"metadata": metadata}))
    }

    pub async fn merge_metadata(&self, metadata: Value) -> Result<(), Error> {
        call(self.api.patch_metadata(self.name(), &PatchParams::default(), &self.merging(metadata)))
            .await
            .map(drop)
    }

    pub async fn set_finalizer(&self, finalizer: &str, present: bool) -> Result<(), Error> {
        let others =
            self.metadata.finalizers.iter().flatten().map(String::as_str).filter(|it| *it != finalizer);
        self.merge_metadata(json!({"finalizers": Vec::from_iter(others.chain(present.then_some(finalizer)))}))
            .await
    }

    /// Has the API server stop tracking who wrote each field, which is much of what a write costs it.
    pub async fn untrack(&self) -> Result<DynamicObject, Error> {
        let patch = self.merging(json!({"managedFields": [{}]}));
        call(self.api.patch(self.name(), &PatchParams::default(), &patch)).await
    }
}

/// Replaces a status whole, if the object is still as observed. Every record is stored through here.
pub async fn replace_status<K: Stored + Parse>(
    client: &Client,
    object: &ObjectMeta,
    status: &impl Serialize,
) -> Result<K, Error> {
    let status = serde_json::to_value(status).map_err(kube::Error::SerdeError)?;
    K::parse(Handle::of::<K>(client, object).replace_status(status).await?)
}
