//! Clients are not led to a pooler whose node is lost.

use ballast_plan::Change;
use ballast_protocol::{Cause, Election};

use super::{world::*, *};

const POOLED: &str = include_str!("../../../../examples/postgresql-pooled.yaml");

/// Two poolers, with a Service of their own and a port of the database's. Pooler N runs on `nodeN`.
fn poolers() -> Fixture {
    let (mut fixture, cluster) = (Fixture::new(), serde_saphyr::from_str(POOLED).unwrap());
    let blueprint = kubeblocks::lower(&cluster, &fixture.catalogue, &Default::default()).blueprint.unwrap();
    let mut spec = blueprint.components.into_values().find(|it| it.pooler.is_some()).unwrap();
    let mut service = fixture.component.spec.services[0].clone();
    (service.name, service.role) = ("pooler".into(), None);
    (spec.replicas, spec.services) = (2, vec![service]);
    spec.pooler.as_mut().unwrap().of = fixture.component.name_any();
    let owner = Owner { namespace: "shop".into(), name: "pg".into(), uid: "uid-1".into() };
    fixture.component = owner.component("pooler", &spec);
    fixture
}

/// The addresses in the EndpointSlice, and the one pod that the Service is narrowed to.
fn routes(database: &Component, silent: Option<usize>) -> (Vec<String>, Option<String>) {
    let fixture = poolers();
    let mut observed = fixture.created(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    observed.linked = vec![Arc::new(database.clone())];
    for (ordinal, pod) in observed.pods.iter_mut().map(Arc::make_mut).enumerate() {
        pod.spec.as_mut().unwrap().node_name = Some(format!("node{ordinal}"));
        pod.status.as_mut().unwrap().pod_ip = Some(format!("10.0.0.{ordinal}"));
        observed.nodes.insert(format!("node{ordinal}"), Default::default());
        let mut agent = empty_agent(ordinal as u64);
        if silent == Some(ordinal) {
            agent.last_report.link = Link::Open(Duration::from_secs(8));
        }
        observed.agents.insert(pod.name_any(), agent);
    }
    let plan = plan(&observed);
    let addresses = plan.actions.iter().filter_map(|action| match action {
        Action::Create(Object::Slice(slice)) => {
            Some(slice.endpoints.iter().flat_map(|it| it.addresses.clone()))
        }
        _ => None,
    });
    let narrowed = plan.routes.iter().find_map(|route| match route {
        Action::Patch(_, Change::Selector(edits)) => edits.get(ballast_api::labels::MEMBER)?.clone(),
        _ => None,
    });
    (addresses.flatten().collect(), narrowed)
}

#[test]
fn a_pooler_that_is_silent_or_beside_a_silent_primary_gets_no_clients() {
    let mut database = World::running(2).fixture.component;
    let both = (vec!["10.0.0.0".to_owned(), "10.0.0.1".to_owned()], None);
    let only_the_second = (vec!["10.0.0.1".to_owned()], Some("pooler-1".to_owned()));
    assert_eq!(routes(&database, None), both);
    assert_eq!(routes(&database, Some(0)), only_the_second);

    let mut elect = |cause| {
        let election =
            Election { cause, since: Timestamp::UNIX_EPOCH, preferred_candidate: None, silence: None };
        database.status.as_mut().unwrap().record.as_mut().unwrap().election = Some(election);
        database.clone()
    };
    assert_eq!(routes(&elect(Cause::ServerDown), None), both);
    assert_eq!(routes(&elect(Cause::Unreachable), None), only_the_second);
    assert_eq!(routes(&elect(Cause::Unreachable), Some(1)), both, "with no pooler left, any is worth a try");
}
