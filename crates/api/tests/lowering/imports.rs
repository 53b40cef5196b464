//! The field `import`.

use ballast_api::Existing;
use serde_json::{Value, json};

use crate::{EXAMPLE, assert_refused, created, lowered_beside, only_component};

fn import(host: &str) -> (&'static str, Value) {
    ("import", json!({"host": host, "passwordSecretRef": {"name": "legacy"}}))
}

#[test]
fn the_port_the_user_and_the_secrets_key_have_defaults() {
    let bootstrap = only_component(created(EXAMPLE, &[import(" old.example ")])).bootstrap;
    let source = &bootstrap.origin.import().unwrap().source;
    assert_eq!((&*source.host, source.port, &*source.user), ("old.example", 5432, "postgres"));
    assert_eq!(bootstrap.source_password.unwrap().key, "password");
    assert_refused(&created(EXAMPLE, &[import("a' port='1")]), "give a host name or an address");
    assert_refused(&created(EXAMPLE, &[("import", json!({"host": "a"}))]), "name the Secret");
}

#[test]
fn until_the_cut_over_it_stays_in_the_manifest_and_the_major_stays_as_it_is() {
    let running = only_component(created(EXAMPLE, &[import("old"), ("serviceVersion", json!("16.4"))]));
    let importing = Existing { is_importing: true, data: "16.4.0".parse().ok(), ..Existing::of(&running) };
    for edits in
        [vec![("serviceVersion", json!("16.4"))], vec![import("old"), ("serviceVersion", json!("17"))]]
    {
        assert_refused(&lowered_beside(&edits, importing.clone()), "the import has not cut over");
    }
}
