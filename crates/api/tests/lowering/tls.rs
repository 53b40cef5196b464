//! What new clusters get by default, and what running ones keep.

use ballast_model::TlsScope;

use super::*;

const ETCD: &str = include_str!("../../../../examples/etcd.yaml");

fn advice(lowered: &Lowered) -> Vec<&str> {
    lowered.findings.iter().filter(|it| it.code == Code::Unprotected).map(|it| it.object.as_str()).collect()
}

fn scopes(lowered: Lowered) -> Vec<Option<TlsScope>> {
    components(lowered).values().map(ComponentSpec::tls_scope).collect()
}

fn in_plaintext(example: &str) -> BTreeMap<String, ComponentSpec> {
    components(created(example, &[("tls", json!(false))]))
}

#[test]
fn a_new_postgresql_is_as_with_tls_and_so_is_its_pooler() {
    let pooler = ("pooler", json!({}));
    let unset = components(created(EXAMPLE, std::slice::from_ref(&pooler)));
    assert_eq!(unset, components(created(EXAMPLE, &[pooler.clone(), ("tls", json!(true))])));
    assert_eq!(scopes(changed(&unset, EXAMPLE, &[pooler])), [Some(TlsScope::All); 2]);
}

#[test]
fn a_running_group_stays_in_plaintext_with_a_notice_that_can_be_silenced() {
    let running = in_plaintext(EXAMPLE);
    let after = |edits: &[_]| changed(&running, EXAMPLE, edits);
    assert_eq!(components(after(&[])), running);
    assert_eq!(advice(&after(&[])), ["spec.componentSpecs[0].tls"]);
    for edit in [("tls", json!(false)), ("tls", json!(true)), ("replicas", json!(1))] {
        assert!(advice(&after(&[edit])).is_empty());
    }
}

#[test]
fn a_certificate_that_parameters_name_is_not_replaced() {
    let own = created(EXAMPLE, &[("parameters", json!({"ssl_cert_file": "/own/tls.crt"}))]);
    assert_eq!((advice(&own).len(), scopes(own)), (1, vec![None]));
}

#[test]
fn a_mysql_that_allows_no_version_of_it_goes_without() {
    let with = |versions| {
        let manifest = include_str!("../../../../examples/mysql.yaml");
        scopes(created(manifest, &[("parameters", json!({"tls-version": versions}))]))
    };
    assert_eq!(["", "''", "TLSv1.3"].map(with), [[None], [None], [Some(TlsScope::All)]]);
}

#[test]
fn what_an_etcd_was_created_with_cannot_change() {
    let running = components(created(ETCD, &[]));
    assert!(running.values().all(|it| it.tls_scope() == Some(TlsScope::Members) && it.parameters.is_empty()));
    assert_eq!(components(changed(&running, ETCD, &[])), running);
    for tls in [false, true] {
        assert_refused(&changed(&running, ETCD, &[("tls", json!(tls))]), "remove the field");
    }
    assert_refused(&changed(&components(created(ETCD, &[("tls", json!(true))])), ETCD, &[]), "back to true");
    assert_eq!(components(changed(&in_plaintext(ETCD), ETCD, &[])), in_plaintext(ETCD));
}

#[test]
fn a_zookeeper_that_is_too_old_for_it_goes_without() {
    let of = |version| {
        created(include_str!("../../../../examples/zookeeper.yaml"), &[("serviceVersion", json!(version))])
    };
    assert_eq!(scopes(of("3.9.4")), [Some(TlsScope::Members)]);
    assert_eq!((advice(&of("3.4.14")).len(), scopes(of("3.4.14"))), (0, vec![None]));
}

#[test]
fn a_new_shard_is_like_those_that_run() {
    let more = [("/spec/shardings/0/shards", json!(4))];
    assert_eq!(
        scopes(changed(&components(created(SHARDED, &[])), SHARDED, &more)),
        [Some(TlsScope::Members); 4]
    );
    let grown = changed(&in_plaintext(SHARDED), SHARDED, &more);
    assert_eq!((advice(&grown).len(), scopes(grown)), (1, vec![None; 4]));
}

#[test]
fn a_group_with_sentinels_goes_without() {
    let watched = created(WATCHED, &[]);
    assert_eq!((advice(&watched).len(), scopes(watched)), (0, vec![None; 2]));
}

#[test]
fn only_a_new_etcd_comes_to_demand_client_certificates_unasked() {
    let with = |parameters| [("tls", json!(true)), ("parameters", parameters)];
    let mut running = components(created(ETCD, &with(json!({}))));
    let new = running.values().next().unwrap().clone();
    assert_eq!(new.parameters["trusted-ca-file"], "/etc/pki/tls/ca.pem");
    assert_eq!(new.bootstrap.parameters, new.parameters);
    assert_eq!(only_component(changed(&running, ETCD, &with(json!({})))), new);

    running.values_mut().for_each(|it| it.parameters.clear());
    let after = |parameters| changed(&running, ETCD, &with(parameters));
    assert_eq!(advice(&after(json!({}))), ["spec.componentSpecs[0].parameters[client-cert-auth]"]);
    assert!(only_component(after(json!({}))).parameters.is_empty());
    assert_eq!(only_component(after(json!({"client-cert-auth": true}))), new);
    // That file alone would have etcd demand them.
    let declined = after(json!({"client-cert-auth": false}));
    assert!(
        advice(&declined).is_empty() && !only_component(declined).parameters.contains_key("trusted-ca-file")
    );
}

#[test]
fn etcd_gets_no_flag_that_the_manifest_has_as_a_variable() {
    let env = json!([{"name": "ETCD_CLIENT_CERT_AUTH", "value": "false"}]);
    let edits = [("tls", json!(true)), ("parameters", json!({})), ("env", env)];
    assert!(only_component(created(ETCD, &edits)).parameters.is_empty());
}

#[test]
fn an_etcd_on_kept_claims_requires_client_certificates_only_if_it_did() {
    for did in [false, true] {
        let tls = [("tls", json!(true))];
        let kept = components(created(ETCD, &tls)).into_iter().map(|(name, spec)| {
            let required_client_certificates = Some(did);
            (name, Existing { parameters: None, required_client_certificates, ..Existing::of(&spec) })
        });
        let lowered = lower(&edited(ETCD, &tls), &ballast_api::catalogue(), &kept.collect());
        assert_eq!(only_component(lowered).parameters.contains_key("client-cert-auth"), did);
    }
}
