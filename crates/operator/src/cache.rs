//! Watched objects in the order of their names. Finding a cluster's takes no look at the rest of the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    marker::PhantomData,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kube::{Resource, ResourceExt, runtime::watcher::Event};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::SetOnce;

/// A namespace and a name.
pub type Key = (String, String);

pub fn key_of(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

/// No invariant here spans a panic, so a poisoned lock is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How an object is held.
pub trait Form: Sized {
    type Object: Resource + Clone;

    fn pack(object: &Arc<Self::Object>) -> Option<Self>;
    fn unpack(&self) -> Option<Arc<Self::Object>>;
}

impl<K: Resource + Clone> Form for Arc<K> {
    type Object = K;

    fn pack(object: &Arc<K>) -> Option<Self> {
        Some(object.clone())
    }

    fn unpack(&self) -> Option<Arc<K>> {
        Some(self.clone())
    }
}

/// It takes a fraction of the memory. For the kinds of which a cluster has many, and a pass reads only its own.
pub struct Json<K>(Box<str>, PhantomData<K>);

impl<K: Resource + Clone + Serialize + DeserializeOwned> Form for Json<K> {
    type Object = K;

    fn pack(object: &Arc<K>) -> Option<Self> {
        Some(Self(serde_json::to_string(object).ok()?.as_str().into(), PhantomData))
    }

    fn unpack(&self) -> Option<Arc<K>> {
        serde_json::from_str::<K>(&self.0).ok().map(Arc::new)
    }
}

pub type Cache<K> = Holding<Arc<K>>;
pub type Packed<K> = Holding<Json<K>>;

pub struct Holding<F> {
    state: Mutex<State<F>>,
    synced: SetOnce<()>,
}

struct State<F> {
    objects: BTreeMap<Key, F>,
    /// While a watch lists afresh: the keys that it has not met yet.
    unlisted: BTreeSet<Key>,
    /// The scopes that have been listed at least once.
    listed: BTreeSet<String>,
}

impl<F> Default for Holding<F> {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                objects: BTreeMap::new(),
                unlisted: BTreeSet::new(),
                listed: BTreeSet::new(),
            }),
            synced: SetOnce::new(),
        }
    }
}

impl<K: Resource + Clone, F: Form<Object = K>> Holding<F> {
    /// Returns the objects that the event changed or removed.
    /// It is from one of `scopes` watches, each of a namespace or, if `scope` is empty, of all.
    pub fn apply(&self, event: &Event<K>, scope: &str, scopes: usize) -> Vec<Arc<K>> {
        let State { objects, unlisted, listed } = &mut *lock(&self.state);
        let is_within = |key: &Key| scope.is_empty() || key.0 == scope;
        match event {
            Event::Init => {
                unlisted.extend(objects.keys().filter(|key| is_within(key)).cloned());
                Vec::new()
            }
            // A list is taken as it comes, since a restored API server counts versions from further back.
            Event::Apply(object)
                if objects
                    .get(&key_of(object))
                    .and_then(F::unpack)
                    .is_some_and(|known| is_newer(&*known, object)) =>
            {
                Vec::new()
            }
            Event::Apply(object) | Event::InitApply(object) => {
                // A clone has no spare capacity.
                let object = Arc::new(object.clone());
                unlisted.remove(&key_of(&*object));
                objects.extend(F::pack(&object).map(|it| (key_of(&*object), it)));
                vec![object]
            }
            Event::Delete(object) => {
                objects.remove(&key_of(object)).and_then(|it| it.unpack()).into_iter().collect()
            }
            Event::InitDone => {
                listed.insert(scope.into());
                if listed.len() == scopes {
                    let _ = self.synced.set(());
                }
                unlisted.extract_if(.., is_within).filter_map(|key| objects.remove(&key)?.unpack()).collect()
            }
        }
    }

    pub fn has(&self, key: &Key) -> bool {
        lock(&self.state).objects.contains_key(key)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        lock(&self.state).objects.get(&(namespace.to_owned(), name.to_owned()))?.unpack()
    }

    pub fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<Arc<K>> {
        let state = lock(&self.state);
        let from_prefix = state.objects.range((namespace.to_owned(), prefix.to_owned())..);
        from_prefix
            .take_while(|(key, _)| key.0 == namespace && key.1.starts_with(prefix))
            .filter_map(|(_, it)| it.unpack())
            .collect()
    }

    pub async fn synced(&self) {
        self.synced.wait().await;
    }
}

impl<K: Resource + Clone> Cache<K> {
    /// Takes in the result of a write, so that the next pass need not wait for the watch.
    pub fn written(&self, object: &K) {
        if let Some(known) =
            lock(&self.state).objects.get_mut(&key_of(object)).filter(|known| is_newer(object, &***known))
        {
            *known = Arc::new(object.clone());
        }
    }

    pub fn matching(&self, test: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        lock(&self.state).objects.values().filter(|object| test(object)).cloned().collect()
    }
}

/// Whether `a` is a later version of the very object that `b` is.
fn is_newer<K: Resource>(a: &K, b: &K) -> bool {
    let version = |object: &K| object.meta().resource_version.as_ref()?.parse::<u128>().ok();
    a.meta().uid == b.meta().uid && version(a).zip(version(b)).is_some_and(|(a, b)| a > b)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};

    use super::*;

    fn pod(name: &str, version: &str) -> Pod {
        let metadata = ObjectMeta {
            namespace: Some("shop".into()),
            name: Some(name.into()),
            resource_version: Some(version.into()),
            ..ObjectMeta::default()
        };
        Pod { metadata, ..Pod::default() }
    }

    #[test]
    fn a_late_event_does_not_undo_a_write() {
        let cache = Cache::<Pod>::default();
        cache.apply(&Event::Apply(pod("a", "8")), "", 1);
        cache.written(&pod("a", "10"));
        cache.apply(&Event::Apply(pod("a", "9")), "", 1);
        assert_eq!(cache.get("shop", "a").unwrap().resource_version().unwrap(), "10");
    }

    #[test]
    fn a_write_does_not_bring_back_what_was_deleted() {
        let cache = Cache::<Pod>::default();
        cache.written(&pod("a", "10"));
        assert!(cache.get("shop", "a").is_none());
    }

    #[test]
    fn one_namespace_is_listed_without_a_loss_to_the_others() {
        let cache = Cache::<Pod>::default();
        cache.apply(&Event::InitApply(pod("a", "1")), "shop", 2);
        for event in [Event::Init, Event::InitDone] {
            assert!(cache.apply(&event, "bank", 2).is_empty());
        }
        assert!(!cache.synced.initialized());
        cache.apply(&Event::InitDone, "shop", 2);
        assert!(cache.synced.initialized() && cache.get("shop", "a").is_some());
    }

    #[test]
    fn listing_afresh_removes_what_went_unseen() {
        let cache = Packed::<Pod>::default();
        for event in [
            Event::Apply(pod("a-0", "1")),
            Event::Apply(pod("a-1", "2")),
            Event::Init,
            Event::InitApply(pod("a-1", "2")),
        ] {
            cache.apply(&event, "", 1);
        }
        assert_eq!(cache.apply(&Event::InitDone, "", 1), [Arc::new(pod("a-0", "1"))]);
        assert_eq!(cache.starting_with("shop", "a-"), [Arc::new(pod("a-1", "2"))]);
    }
}
