//! One pass over a BackupRepo: keep its gateway running, prove it by a write and a read, and tell it whom to serve.

use std::{collections::BTreeMap, fmt::Debug, io, sync::Mutex, time::Duration};

use ballast_api::{
    dataprotection::{BackupRepo, RepoPhase, Repository},
    labels,
};
use ballast_link::Peer;
use ballast_model::{
    Blocker, Code,
    backup::{
        access::{Access, AccessList},
        gateway::{self as names, Store},
    },
};
use ballast_plan::backup::{
    access,
    repository::{self, Check},
};
use ballast_render::{digest, gateway::Gateway, secret};
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Pod, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{catalogue, gateway};
use crate::{
    Operator,
    api::{self, Error, call},
    cache::{Key, lock},
    events,
    generator::SecretGenerator,
    triggers::Subject,
    watches::readable,
};

const WHILE_READY: Duration = Duration::from_secs(20);
const OTHERWISE: Duration = Duration::from_secs(2);

/// What saves work from one pass to the next.
#[derive(Default)]
pub struct Repositories {
    /// By the UID of a repository, the digest of a gateway that is known to work. It need not be applied again.
    applied: Mutex<BTreeMap<Option<String>, String>>,
    /// By the name of a repository, the last that was written.
    access_lists: Mutex<BTreeMap<String, AccessList>>,
    /// Likewise by name.
    withheld: Mutex<BTreeMap<String, catalogue::Withheld>>,
}

/// Runs a pass for each repository whose access list lacks what somebody in this namespace now needs.
pub fn nudge(operator: &Operator, needs: impl Fn(&str) -> Option<Access>, namespace: &str) {
    for (repo, list) in &*lock(&operator.repositories.access_lists) {
        let needed = needs(repo).filter(|it| it.own.is_some() || !it.read_only.is_empty());
        let mut listed = list.0.get(namespace).into_iter().flat_map(BTreeMap::values);
        if needed.is_some_and(|needed| !listed.any(|it| *it == needed)) {
            operator.triggers.pull(Subject::BackupRepo, "", repo);
        }
    }
}

pub async fn pass(operator: &Operator, (_, name): &Key) -> Result<Option<Duration>, Error> {
    let (client, cached) = (&operator.client, operator.caches.repos.get("", name));
    let Some(Ok(repo)) = cached.as_ref().map(|it| &it.0) else { return Ok(None) };
    let is_deleted = repo.metadata.deletion_timestamp.is_some();
    let holder = is_deleted
        .then(|| {
            repository::holder(
                repo,
                &readable(&operator.caches.backups.matching(|_| true)).collect::<Vec<_>>(),
            )
        })
        .flatten();
    let is_needed = !is_deleted || holder.is_some();
    if repo.finalizers().iter().any(|it| it == labels::FINALIZER) != is_needed {
        lock(&operator.repositories.applied).remove(&repo.uid());
        lock(&operator.repositories.access_lists).remove(name);
        lock(&operator.repositories.withheld).remove(name);
        return api::set_finalizer::<BackupRepo>(client, repo.meta(), labels::FINALIZER, is_needed)
            .await
            .map(|()| None);
    }
    if !is_needed {
        return Ok(None);
    }
    let (found_at, mut blockers) = match examine(operator, repo).await {
        Err(error) if error.is_refusal() => (None, vec![failure(repo, &error.to_string())]),
        outcome => outcome?,
    };
    blockers.extend(holder);
    let status = repository::status(repo, found_at, blockers, Timestamp::now());
    if repo.status.as_ref() != Some(&status) {
        operator.caches.repos.written(&api::replace_status(client, repo.meta(), &status).await?);
    }
    Ok(Some(if status.outline.phase == RepoPhase::Ready { WHILE_READY } else { OTHERWISE }))
}

fn failure(repo: &BackupRepo, why: &str) -> Blocker {
    Blocker::new(Code::RepositoryFailed, format!("BackupRepo/{}", repo.name_any()), why)
}

/// Returns where its backups are, if it can be used, and its blockers.
async fn examine(operator: &Operator, repo: &BackupRepo) -> Result<(Option<String>, Vec<Blocker>), Error> {
    let mut credential = None;
    if let Some(reference) = &repo.spec.credential {
        let namespace = reference.namespace.as_deref().map_or(operator.namespace.as_str(), str::trim);
        let name = reference.name.as_deref().unwrap_or_default().trim();
        if !name.is_empty() {
            credential =
                call(Api::<Secret>::namespaced(operator.client.clone(), namespace).get_opt(name)).await?;
        }
        if credential.is_none() {
            let why = format!("there is no Secret {name:?} in the namespace {namespace}");
            return Ok((None, vec![Blocker::new(Code::SecretMissing, "spec.credential", why)]));
        }
    }
    let (lowered, mut blockers) = repo.lower(credential.as_ref());
    let Some(lowered) = lowered else { return Ok((None, blockers)) };
    let outcome = match run_gateway(operator, repo, &lowered).await? {
        Some(blocker) => Err(blocker),
        None => put_to_use(operator, repo, &lowered.store).await,
    };
    let found_at = outcome.is_ok().then(|| lowered.store.location());
    blockers.extend(outcome.unwrap_or_else(|blocker| vec![blocker]));
    Ok((found_at, blockers))
}

/// Agents are served only where there is an access list, so none stores its log apart from the backups that it belongs to.
async fn put_to_use(operator: &Operator, repo: &BackupRepo, store: &Store) -> Result<Vec<Blocker>, Blocker> {
    let (name, caches, mut notices) = (repo.name_any(), &operator.caches, Vec::new());
    if repo.metadata.deletion_timestamp.is_none() {
        let mut withheld = lock(&operator.repositories.withheld).remove(&name).unwrap_or_default();
        let outcome = catalogue::reconcile(operator, repo, &store.location(), &mut withheld).await;
        lock(&operator.repositories.withheld).insert(name.clone(), withheld);
        notices = outcome.map_err(|error| failure(repo, &error.to_string()))??;
    }
    let (components, backups) = (caches.components.matching(|_| true), caches.backups.matching(|_| true));
    let list = access::list(&name, readable(&components), readable(&backups));
    let text = serde_json::to_vec(&list).unwrap_or_default();
    lock(&operator.repositories.access_lists).insert(name.clone(), list);
    let stored = gateway(operator, &name, names::ACCESS).put(&store.access_list(), text).await;
    stored.map(|()| notices).map_err(|error| failure(repo, &error.to_string()))
}

async fn run_gateway(
    operator: &Operator,
    repo: &BackupRepo,
    repository: &Repository,
) -> Result<Option<Blocker>, Error> {
    let (client, namespace, name) = (&operator.client, &operator.namespace, repo.name_any());
    let render =
        Gateway { repo, repository, platform: &operator.platform, pull_secrets: &operator.pull_secrets };
    let found =
        call(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(&names::name(&name))).await?;
    let held = found.and_then(|it| secret::tls(&it, secret::AGENT_FILES));
    let identity = match SecretGenerator(&operator.authority.current())
        .certify(&[Peer::Gateway(&name).dns_name()], held)
    {
        Ok(identity) => identity,
        Err(why) => return Ok(Some(failure(repo, &why))),
    };
    let (secret, claim, deployment) = (render.secret(&identity), render.claim(), render.deployment());
    let (inputs, mut claim_note) = (digest(&(&secret, &claim, &deployment)), None);
    if lock(&operator.repositories.applied).remove(&repo.uid()).as_ref() != Some(&inputs) {
        apply(operator, &secret).await?;
        apply(operator, &render.service()).await?;
        if let Some(claim) = claim {
            let uid = apply(operator, &claim).await?.uid().unwrap_or_default();
            claim_note = events::latest_note(client, namespace, &uid)
                .await
                .filter(|it| it.warning)
                .map(|it| it.message);
        }
        apply(operator, &deployment).await?;
    }
    let own = ListParams::default().labels(&format!("{}={name}", labels::REPO));
    let pods = call(Api::<Pod>::namespaced(client.clone(), namespace).list(&own)).await?.items;
    // A Service with nothing behind it may leave a connection hanging.
    let outcome = match pods.iter().any(is_ready) {
        true => prove(operator, repo).await.map_err(|it| it.to_string()),
        false => Err("its gateway is not ready".into()),
    };
    let blocker =
        Check { wanted: &deployment, pods: &pods, claim_note, outcome }.blocker(repo, Timestamp::now());
    lock(&operator.repositories.applied).extend(blocker.is_none().then(|| (repo.uid(), inputs)));
    Ok(blocker)
}

fn is_ready(pod: &Pod) -> bool {
    pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten()).any(|it| it.ready)
}

async fn apply<K>(operator: &Operator, object: &K) -> Result<K, Error>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
{
    let api = Api::namespaced(operator.client.clone(), &operator.namespace);
    call(api.patch(&object.name_any(), &PatchParams::apply("ballast").force(), &Patch::Apply(object))).await
}

async fn prove(operator: &Operator, repo: &BackupRepo) -> io::Result<()> {
    let (store, key) = (gateway(operator, &repo.name_any(), "_checks"), repo.uid().unwrap_or_default());
    let written = Timestamp::now().to_string();
    store.put(&key, written.clone()).await?;
    if store.get(&key).await? != written.as_bytes() {
        return Err(io::Error::other("the store gave back other bytes than it was given"));
    }
    store.delete(&[key]).await
}
