//! ZooKeeper's volumes, and what an ensemble cannot change.

use super::*;

const ZOOKEEPER: &str = include_str!("../../../../examples/zookeeper.yaml");
const ETCD: &str = include_str!("../../../../examples/etcd.yaml");

fn claims(names: &[&str]) -> (&'static str, Value) {
    let claim = |name| json!({"name": name, "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
    ("volumeClaimTemplates", names.iter().map(claim).collect())
}

/// `after`, on a Component that has run as `before`.
fn edit(before: &[(&str, Value)], after: &[(&str, Value)], is_fixed: bool) -> Lowered {
    let (name, spec) = components(created(ZOOKEEPER, before)).pop_first().unwrap();
    let fixed_members = spec.members(&name).into_iter().filter(|_| is_fixed).collect();
    let existing = Existing { data: Some(spec.version.clone()), fixed_members, ..Existing::of(&spec) };
    lower(&edited(ZOOKEEPER, after), &ballast_api::catalogue(), &[(name, existing)].into())
}

#[test]
fn the_order_of_volumes_does_not_matter_and_other_names_are_refused() {
    let with = |names| created(ZOOKEEPER, &[claims(names)]);
    assert_eq!(
        only_component(with(&["log", "snapshot-log", "data"])),
        only_component(with(&["data", "snapshot-log", "log"]))
    );
    assert_refused(&with(&["data", "logs"]), "choose from: data, snapshot-log, log");
    assert_refused(&with(&["data", "log", "log"]), "listed twice");
    assert_refused(&with(&["log"]), "add one named \"data\"");
    assert_refused(&created(ETCD, &[claims(&["data", "log"])]), "etcd has no volume \"log\"");
}

#[test]
fn only_a_volume_without_data_may_come_or_go() {
    let change = |before, after| edit(&[claims(before)], &[claims(after)], false);
    assert_refused(&change(&["data"], &["data", "snapshot-log"]), "take it out");
    assert_refused(&change(&["data", "snapshot-log"], &["data"]), "put it back");
    assert_eq!(only_component(change(&["data"], &["data", "log"])).extra_claims.len(), 1);
}

#[test]
fn a_fixed_list_may_stop_and_may_not_be_resized() {
    let old = ("serviceVersion", json!("3.4.14"));
    let change = |field, value| edit(std::slice::from_ref(&old), &[old.clone(), (field, value)], true);
    assert_refused(&change("replicas", json!(5)), "cannot change its members");
    assert_refused(&change("offlineInstances", json!(["zk-zookeeper-1"])), "cannot change its members");
    assert!(change("stop", json!(true)).blueprint.is_some());
}

#[test]
fn a_login_is_required_only_in_a_way_that_zookeeper_acts_on() {
    const NAME: &str = "sessionRequireClientSASLAuth";
    let with = |version, parameters| {
        created(ZOOKEEPER, &[("serviceVersion", json!(version)), ("parameters", parameters)])
    };
    let spec = only_component(with("3.6.4", json!({NAME: true})));
    assert_eq!([&spec.parameters[NAME], &spec.bootstrap.parameters[NAME]], ["true"; 2]);
    assert_refused(&with("3.4.14", json!({NAME: true})), "3.4.14 cannot require a login");
    assert_refused(&with("3.9.4", json!({NAME: "yes"})), "true or false");
    assert_refused(&with("3.9.4", json!({NAME.to_lowercase(): true})), &format!("only as {NAME}"));
    assert_refused(&with("3.9.4", json!({"enforce.auth.enabled": true})), &format!("set {NAME}"));
}

#[test]
fn a_setting_that_zookeeper_does_not_read_gets_a_notice_and_is_passed_on() {
    let cases = [
        ("maxClientCnxn", Some("did you mean maxClientCnxns?")),
        ("ticktime", Some("did you mean tickTime?")),
        ("zookeeper.snapCount", Some("did you mean snapCount?")),
        ("maxConcurrentSnapSyncs", Some("did you mean leader.maxConcurrentSnapSyncs?")),
        ("sessionRequireClientSASL", Some("did you mean sessionRequireClientSASLAuth?")),
        ("znode.container.maxPerMinute", Some("to JVMFLAGS in env")),
        ("shared_buffers", Some("has no such setting")),
        ("maxClientCnxns", None),
        ("jute.maxbuffer", None),
        ("ssl.quorum.ciphersuites", None),
        ("metricsProvider.httpPort", None),
    ];
    for (name, ending) in cases {
        let lowered = created(ZOOKEEPER, &[("parameters", json!({name: 1}))]);
        let notice = lowered.findings.iter().find(|it| it.object.ends_with(&format!("parameters[{name}]")));
        assert_eq!(notice.map(|it| it.code), ending.map(|_| Code::FieldIgnored), "{name}");
        assert!(notice.zip(ending).is_none_or(|(it, ending)| it.evidence.ends_with(ending)), "{notice:?}");
        assert_eq!(only_component(lowered).parameters[name], "1");
    }
}
