use ballast_model::Decider;

use super::{engines::MYSQL, *};

const SERVERS: &str = "cache-redis";
const WATCHERS: &str = "cache-redis-sentinel";

/// The example's two components, picked by position and renamed.
fn listing(picks: &[(usize, &str)]) -> [(&'static str, Value); 1] {
    let all = edited(WATCHED, &[]).spec.component_specs.unwrap();
    let pick = |(index, name): &(usize, &str)| {
        let mut component = json!(all[*index]);
        (component["componentDef"], component["name"]) = (component["name"].clone(), json!(name));
        component
    };
    [("/spec/componentSpecs", picks.iter().map(pick).collect())]
}

fn master_name(value: &str) -> Value {
    json!([{"name": "CUSTOM_SENTINEL_MASTER_NAME", "value": value}])
}

#[test]
fn the_two_are_linked_and_the_engine_decides() {
    let all = components(created(WATCHED, &[]));
    assert_eq!(
        (&all[SERVERS].links[..], all[SERVERS].decider),
        (&[WATCHERS.to_owned()][..], Decider::Engine)
    );
    assert_eq!(all[WATCHERS].links, [SERVERS]);
    let alone = only_component(created(WATCHED, &listing(&[(0, "redis")])));
    assert_eq!((alone.links.len(), alone.decider), (0, Decider::Ballast));
}

#[test]
fn a_new_watcher_takes_the_version_of_what_it_watches_and_then_stays() {
    let running = components(created(WATCHED, &[]));
    assert_eq!(running[WATCHERS].version, running[SERVERS].version);
    let upgraded = components(changed(&running, WATCHED, &[("serviceVersion", json!("7.4.9"))]));
    assert_eq!(upgraded[WATCHERS].version, running[WATCHERS].version);
}

#[test]
fn a_group_has_one_decider_for_life() {
    let alone = listing(&[(0, "redis")]);
    assert_refused(&changed(&components(created(WATCHED, &[])), WATCHED, &alone), "put that back");
    assert_refused(&changed(&components(created(WATCHED, &alone)), WATCHED, &[]), "remove that");
    for (picks, expected) in [
        (&[(1, "a")][..], "the cluster has none"),
        (&[(0, "a"), (0, "b"), (1, "c")], "the cluster has several: a, b"),
        (&[(0, "a"), (1, "b"), (1, "c")], "[2]: cache-a is already watched by cache-b"),
    ] {
        assert_refused(&created(WATCHED, &listing(picks)), expected);
    }
}

#[test]
fn too_few_watchers_get_a_warning() {
    let lowered = created(WATCHED, &[("/spec/componentSpecs/1/replicas", json!(2))]);
    assert!(lowered.blueprint.is_some() && lowered.findings[0].code == Code::Fragile);
}

#[test]
fn either_of_the_two_may_name_the_group() {
    const THEIRS: &str = "/spec/componentSpecs/1/env";
    for path in ["env", THEIRS] {
        let all = components(created(WATCHED, &[(path, master_name("mymaster"))]));
        assert_eq!([SERVERS, WATCHERS].map(|it| all[it].known_as.as_deref()), [Some("mymaster"), None]);
    }
    assert_refused(&created(WATCHED, &[("env", master_name("a")), (THEIRS, master_name("b"))]), "must agree");
    assert_refused(&created(WATCHED, &[("env", master_name("a\nb"))]), "use letters, digits");
    let indirect =
        json!([{"name": "CUSTOM_SENTINEL_MASTER_NAME", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}]);
    assert_refused(&created(WATCHED, &[("env", indirect)]), "give it as value");
}

#[test]
fn a_watcher_has_no_roles_to_select() {
    let services = json!([{"name": "a", "componentSelector": "redis-sentinel", "roleSelector": "primary"}]);
    assert_refused(&created(WATCHED, &[("/spec/services", services)]), "roleSelector: the members of");
}

#[test]
fn a_request_goes_to_the_component_with_the_longest_name_that_fits() {
    let ask = |pod: &str| {
        created(WATCHED, &[("/metadata/annotations", json!({"ballast.dev/switchover": format!("{pod}@1")}))])
    };
    for component in [SERVERS, WATCHERS] {
        let mut all = components(ask(&format!("{component}-1")));
        all.retain(|_, it| it.requests.switchover.is_some());
        assert_eq!(Vec::from_iter(all.keys()), [component]);
    }
    assert_eq!(ask("other-1").findings[0].evidence, "other-1 is no pod of this cluster");
}

#[test]
fn an_announced_service_is_one_for_each_pod() {
    let entry = |name| json!({"name": name, "serviceType": "NodePort"});
    let spec = only_component(created(WATCHED, &[("services", json!([entry("redis-advertised")]))]));
    let announced = spec.services.iter().filter(|it| it.announced);
    assert_eq!(
        json!(Vec::from_iter(announced.map(|it| (&it.name, &it.member, &it.spec.type_)))),
        json!([
            ["cache-redis-redis-advertised-0", "cache-redis-0", "NodePort"],
            ["cache-redis-redis-advertised-1", "cache-redis-1", "NodePort"],
        ])
    );
    let both = json!([entry("redis-advertised"), entry("redis-lb-advertised")]);
    assert_refused(&created(WATCHED, &[("services", both)]), "services[1].name: a member announces one");
}

#[test]
fn a_stopped_watcher_is_warned_of() {
    let lowered = created(WATCHED, &[("/spec/componentSpecs/1/stop", json!(true))]);
    assert!(lowered.findings.iter().any(|it| it.code == Code::Fragile), "{:?}", lowered.findings);
}

#[test]
fn two_components_may_not_share_a_services_name() {
    let twins = listing(&[(0, "redis"), (0, "redis-redis")]);
    assert!(created(WATCHED, &twins).blueprint.is_some());
    let mut pair = edited(MYSQL, &[]).spec.component_specs.unwrap();
    pair[0].component_def = Some("mysql".into());
    pair.push(pair[0].clone());
    pair[1].name = Some("mysql-ro".into());
    assert_refused(&created(MYSQL, &[("/spec/componentSpecs", json!(pair))]), "would both have the Service");
}
