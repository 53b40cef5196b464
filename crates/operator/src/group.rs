//! One pass over a Component: observe, plan, store the record, and only then act.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use ballast_api::{
    Component, ComponentStatus, Phase, Summary, kubeblocks::Cluster, labels, zalando::Postgresql,
};
use ballast_model::{Blocker, Commands, Lineage};
use ballast_plan::group::{self, EvidenceRequest, NodeState, Observed};
use ballast_protocol::AssignmentVersion;
use ballast_render::Owner;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::{Resource, ResourceExt};
use tracing::Instrument;

use crate::{
    Operator, act,
    api::Guarded,
    api::{self, Error},
    cache::{Key, key_of, lock},
    evidence_request::Evidence,
    turns::{Place, Rank},
    watches::readable,
};

const EVIDENCE_FRESH_FOR: Duration = Duration::from_millis(1500);

/// What one pass learns for the next. Losing it only delays a blocker's evidence.
#[derive(Clone, Default)]
struct Memo {
    refusals: Vec<Blocker>,
    evidence: Evidence,
    evidence_asked_at: Option<Instant>,
    /// When this spec and this record were first seen together.
    first_seen: Option<(Versions, Instant)>,
}

/// A Component's uid, its generation, and the version of its assignment.
type Versions = (Option<String>, Option<i64>, Option<AssignmentVersion>);

impl Memo {
    fn first_seen(&mut self, component: &Component) -> Instant {
        let versions = (
            component.uid(),
            component.metadata.generation,
            component.record().map(|it| it.assignment.version),
        );
        self.first_seen.take_if(|(known, _)| *known != versions);
        self.first_seen.get_or_insert((versions, Instant::now())).1
    }
}

#[derive(Default)]
pub struct Memos(Mutex<BTreeMap<Key, Memo>>);

pub async fn pass(
    operator: &Arc<Operator>,
    (namespace, name): &Key,
    place: &mut Place,
) -> Result<Option<Duration>, Error> {
    let span = tracing::info_span!("component", namespace, name);
    match operator.caches.components.get(namespace, name).as_ref().map(|guarded| &guarded.0) {
        Some(Ok(component)) => return converge(operator, component, place).instrument(span).await,
        // Its status may hold a record from a newer release, so it is not even written to.
        Some(Err(unreadable)) => {
            span.in_scope(|| tracing::error!(error = unreadable.error, "left alone: it cannot be read"))
        }
        None => {}
    }
    Ok(None)
}

async fn converge(
    operator: &Arc<Operator>,
    component: &Component,
    place: &mut Place,
) -> Result<Option<Duration>, Error> {
    let (key, owner) = (key_of(component), Owner::of_component(component));
    let rank = component.status.as_ref().map_or(Rank::New, |status| Rank::of(status.summary.phase));
    if component.metadata.deletion_timestamp.is_some() && !has_pods(operator, component, &owner).await? {
        lock(&operator.memos.0).remove(&key);
        return api::Handle::of::<Component>(&operator.client, component.meta())
            .set_finalizer(labels::FINALIZER, false)
            .await
            .map(|()| None);
    }
    let catalogue = operator.addons.catalogue();
    let mut observed = observe(operator, &catalogue, component);
    if component.spec.bootstrap.move_in.is_some() && component.record().is_none() {
        // Another operator's claims are not watched.

        let (all, prefix) = (
            api::list::<PersistentVolumeClaim>(&operator.client, &key.0, "").await?,
            format!("{}-{}-", component.spec.data_claim.name, key.1),
        );
        observed.claims =
            all.into_iter().filter(|claim| claim.name_any().starts_with(&prefix)).map(Arc::new).collect();
    }
    let plan = match group::plan(&observed) {
        Ok(plan) => plan,
        Err(blocker) => {
            let status = component.status.clone().unwrap_or_default();
            let summary = Summary::new(
                component.metadata.generation,
                Phase::Failed,
                vec![blocker],
                &status.summary,
                observed.now,
            );
            let ignores_ops_requests = operator.platform.ignores_ops_requests;
            let status = ComponentStatus { summary, ignores_ops_requests, ..status };
            return store(operator, component, &status).await.map(|()| None);
        }
    };
    for pod in &plan.probe {
        operator.hub.probe(&key, pod);
    }
    let send_orders = || {
        plan.orders.iter().for_each(|it| operator.hub.send(&key, &plan.recipients, it));
        plan.for_new_members.iter().for_each(|it| operator.hub.send(&key, &it.recipients, &it.orders));
    };
    let (has_actions, patience) = (
        !plan.actions.is_empty() || !plan.evidence_requests.is_empty(),
        plan.recheck.filter(|_| rank != Rank::New),
    );
    if plan.is_urgent {
        operator.turns.hurry();
    } else if has_actions || !plan.routes.is_empty() || component.status.as_ref() != Some(&plan.status) {
        if plan.status.record.as_ref() == component.record() {
            send_orders();
        }
        place.wait(rank, patience).await?;
    }
    let mut refusals =
        act::carry_out::<Component>(&operator.client, &owner, component.meta(), &plan.routes).await?;
    store(operator, component, &plan.status).await?;
    send_orders();
    if has_actions {
        place.wait(rank, patience).await?;
    }
    let stored = operator
        .caches
        .components
        .get(&key.0, &key.1)
        .filter(|it| is_same_spec(it, component))
        .ok_or(Error::Stale)?;
    refusals
        .extend(act::carry_out::<Component>(&operator.client, &owner, stored.meta(), &plan.actions).await?);
    remember(operator, key, refusals, plan.evidence_requests);
    Ok(plan.recheck)
}

/// Whether `cached` differs from what was planned from by no more than this pass's own write.
fn is_same_spec(cached: &Guarded<Component>, planned: &Component) -> bool {
    (&cached.meta().uid, cached.meta().generation) == (&planned.metadata.uid, planned.metadata.generation)
}

async fn store(operator: &Operator, component: &Component, status: &ComponentStatus) -> Result<(), Error> {
    if component.status.as_ref() == Some(status) {
        return Ok(());
    }
    let (client, cache) = (&operator.client, &operator.caches.components);
    let stored: Guarded<Component> = api::replace_status(client, component.meta(), status).await?;
    cache.written(&stored);
    // Never while clients may be waiting for a record. It only saves time, so it may fail.
    if stored.meta().managed_fields.is_some()
        && status.record.as_ref() == component.record()
        && let Ok(untracked) =
            api::Handle::of::<Component>(client, stored.meta()).untrack().await.and_then(api::Parse::parse)
    {
        cache.written(&untracked);
    }
    if let Some(record) = status.record.as_ref().filter(|record| Some(*record) != component.record()) {
        let assignment = &record.assignment;
        let (epoch, revision) = (assignment.epoch().0, assignment.version.revision);
        tracing::info!(epoch, revision, phase = ?assignment.phase(), primary = assignment.primary_name().map(|it| it.as_str()), "recorded");
        let is_new =
            |change: &&_| component.record().and_then(|old| old.primary_changes.last()) != Some(*change);
        if let Some(change) = record.primary_changes.last().filter(is_new) {
            operator.tally.succeeded(change.cause.is_failure());
            operator.events.announce_primary_change(component.object_ref(&()), change);
        }
    }
    Ok(())
}

/// An empty cache is checked against the API server: claims are deleted once the Component has gone.
async fn has_pods(operator: &Operator, component: &Component, owner: &Owner) -> Result<bool, Error> {
    let name = component.name_any();
    let is_its = |pod: &Arc<Pod>| {
        pod.labels().get(labels::COMPONENT) == Some(&name)
            && pod.labels().get(labels::OWNER) == Some(&owner.uid)
    };
    Ok(operator.caches.pods.starting_with(&owner.namespace, &name).iter().any(is_its)
        || api::list_owned(&operator.client, &owner.namespace, &owner.uid).await?.iter().any(is_its))
}

fn observe<'a>(
    operator: &'a Operator,
    catalogue: &'a ballast_api::Catalogue,
    component: &'a Component,
) -> Observed<'a> {
    let key = key_of(component);
    let (caches, (namespace, name)) = (&operator.caches, &key);
    let (first_seen, memo) = {
        let mut memos = lock(&operator.memos.0);
        let memo = memos.entry(key.clone()).or_default();
        (memo.first_seen(component), memo.clone())
    };
    let pods = caches.pods.starting_with(namespace, &format!("{name}-"));
    let spec = &component.spec;
    let templates = [&spec.data_claim].into_iter().chain(&spec.extra_claims);
    let claims: Vec<_> = templates
        .flat_map(|it| caches.claims.starting_with(namespace, &format!("{}-{name}-", it.name)))
        .collect();
    let of_pods = pods.iter().filter_map(|pod| pod.spec.as_ref()?.node_name.as_deref());
    let nodes = of_pods.chain(claims.iter().filter_map(|claim| group::volume_node(claim)));
    let nodes = nodes.filter_map(|node| caches.nodes.get("", node));
    let backups = caches.backups.starting_with(namespace, "");

    let is_of_cluster =
        |other: &Component| other.labels().get(labels::OWNER) == component.labels().get(labels::OWNER);
    let linked = spec.links.iter().filter_map(|link| caches.components.get(namespace, link)?.0.clone().ok());
    let linked: Vec<_> = linked.filter(is_of_cluster).map(Arc::new).collect();
    // A pooler signs in with one of its database's accounts.
    let accounts = spec
        .accounts
        .iter()
        .chain(linked.iter().filter(|_| spec.pooler.is_some()).flat_map(|it| &it.spec.accounts));
    let secrets = accounts
        .map(|account| account.secret.clone())
        .chain(spec.links.iter().chain([name]).map(|it| ballast_render::secret::agent_secret_name(it)));
    let poolers = linked.iter().filter(|it| it.spec.pooler.as_ref().is_some_and(|it| it.through.is_none()));
    let poolers = poolers
        .flat_map(|it| operator.hub.agents(&key_of(&**it), first_seen).into_values())
        .map(|it| it.last_report)
        .collect();
    Observed {
        component,
        catalogue,
        platform: &operator.platform,
        now: Timestamp::now(),
        listening_for: operator.started.elapsed(),
        fresh_lineage: Lineage::from_random(rand::random()),
        nodes: nodes.map(|node| (node.name_any(), node_state(&node))).collect(),
        services: caches.services.starting_with(namespace, &Owner::of_component(component).name),
        budgets: caches.budgets.get(namespace, name).into_iter().collect(),
        secrets: secrets.filter_map(|secret| caches.secrets.get(namespace, &secret)).collect(),
        agents: operator.hub.agents(&key, first_seen),
        notes: memo.evidence.notes,
        link_failures: memo.evidence.link_failures,
        last_lines: memo.evidence.last_lines,
        refusals: memo.refusals,
        slice: caches.slices.get(namespace, name),
        jobs: ballast_plan::backup::jobs(readable(&backups), component),
        flush: ballast_plan::backup::flush(readable(&backups), component),
        backups: group::restore_points(readable(&backups), component),
        commands: commands(operator, component),
        claims,
        linked,
        poolers,
        pods,
    }
}

fn commands(operator: &Operator, component: &Component) -> Commands {
    let Owner { namespace, name, uid } = Owner::of_component(component);
    match operator.caches.postgresqls.get(&namespace, &name).filter(|it| it.meta().uid.as_ref() == Some(&uid))
    {
        Some(_) => ballast_api::commands::<Postgresql>(&namespace, &name),
        None => ballast_api::commands::<Cluster>(&namespace, &name),
    }
}

fn node_state(node: &Node) -> NodeState {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let not_ready = conditions.find(|condition| condition.type_ == "Ready" && condition.status != "True");
    NodeState {
        cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        trouble: not_ready.map(|condition| condition.message.clone().unwrap_or_default()),
    }
}

/// Evidence is fetched to one side, so that explaining never holds up a failover.
fn remember(
    operator: &Arc<Operator>,
    key: Key,
    refusals: Vec<Blocker>,
    evidence_requests: Vec<EvidenceRequest>,
) {
    let mut memos = lock(&operator.memos.0);
    let memo = memos.entry(key.clone()).or_default();
    if std::mem::replace(&mut memo.refusals, refusals) != memo.refusals {
        operator.triggers.group(&key.0, &key.1);
    }
    memo.evidence.keep_only(&evidence_requests);
    if evidence_requests.is_empty()
        || memo.evidence_asked_at.is_some_and(|asked| asked.elapsed() < EVIDENCE_FRESH_FOR)
    {
        return;
    }
    memo.evidence_asked_at = Some(Instant::now());
    let operator = operator.clone();
    tokio::spawn(async move {
        let found = Evidence::gather(&operator.client, &key.0, evidence_requests).await;
        if let Some(memo) = lock(&operator.memos.0).get_mut(&key) {
            let before = memo.evidence.clone();
            memo.evidence.update(found);
            if memo.evidence != before {
                operator.triggers.group(&key.0, &key.1);
            }
        }
    });
}
