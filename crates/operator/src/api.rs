//! Calls to the API server, each with a deadline.

use std::{fmt::Debug, sync::Arc, time::Duration};

use ballast_api::labels;
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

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

pub trait Scope: Sized {
    const HAS_NAMESPACES: bool;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: &Client, namespace: &str) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    const HAS_NAMESPACES: bool = true;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: &Client, namespace: &str) -> Api<K> {
        Api::namespaced(client.clone(), namespace)
    }
}

impl Scope for ClusterResourceScope {
    const HAS_NAMESPACES: bool = false;

    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: &Client, _: &str) -> Api<K> {
        Api::all(client.clone())
    }
}

pub trait Stored: Resource<DynamicType = (), Scope: Scope> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = (), Scope: Scope> + Clone + Debug + DeserializeOwned> Stored for K {}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(DEADLINE, request).await??)
}

fn api_of<K: Stored>(client: &Client, object: &ObjectMeta) -> (Api<K>, String) {
    (
        K::Scope::api(client, object.namespace.as_deref().unwrap_or_default()),
        object.name.clone().unwrap_or_default(),
    )
}

/// Replaces a status whole, if the object is still as observed. Every record is stored through here.
pub async fn replace_status<K: Stored>(
    client: &Client,
    object: &ObjectMeta,
    status: &impl Serialize,
) -> Result<K, Error> {
    let (api, name) = api_of::<K>(client, object);
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
    call(api.patch_status(&name, &PatchParams::default(), &patch)).await
}

/// Has the API server stop tracking who wrote each field, which is much of what a write costs it.
pub async fn untrack<K: Stored>(client: &Client, object: &ObjectMeta) -> Result<K, Error> {
    let (api, name) = api_of::<K>(client, object);
    let patch = json!({"metadata": {"resourceVersion": object.resource_version, "managedFields": [{}]}});
    call(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await
}

pub async fn set_finalizer<K: Stored>(
    client: &Client,
    object: &ObjectMeta,
    finalizer: &str,
    present: bool,
) -> Result<(), Error> {
    let (api, name) = api_of::<K>(client, object);
    let others = object.finalizers.iter().flatten().map(String::as_str).filter(|it| *it != finalizer);
    let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version, "finalizers": finalizers}});
    call(api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

pub async fn annotate<K: Stored>(
    client: &Client,
    object: &ObjectMeta,
    key: &str,
    value: &str,
) -> Result<(), Error> {
    let (api, name) = api_of::<K>(client, object);
    let patch =
        json!({"metadata": {"resourceVersion": object.resource_version, "annotations": {key: value}}});
    call(api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

/// Reads past every cache. Nothing is deleted on the word of an object that has since changed.
pub async fn confirm_current<K: Stored>(client: &Client, object: &ObjectMeta) -> Result<(), Error> {
    let (api, name) = api_of::<K>(client, object);
    let fresh = call(api.get_metadata(&name)).await?.metadata;
    if (&fresh.uid, &fresh.resource_version) == (&object.uid, &object.resource_version) {
        Ok(())
    } else {
        Err(Error::Stale)
    }
}

/// A cluster's objects of one kind, read past every cache.
pub async fn list_owned<K: Stored>(
    client: &Client,
    namespace: &str,
    owner_uid: &str,
) -> Result<Vec<Arc<K>>, Error> {
    let owned = ListParams::default().labels(&format!("{}={owner_uid}", labels::OWNER));
    Ok(call(K::Scope::api::<K>(client, namespace).list(&owned)).await?.into_iter().map(Arc::new).collect())
}
