use std::{fs, path::Path};

#[test]
fn the_charts_crds_match_the_types_and_fit_an_annotation() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/ballast/templates/crds");
    let templates = ballast_api::crds::chart_templates().unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), templates.len());
    for (name, text) in templates {
        assert!(
            fs::read_to_string(folder.join(&name)).unwrap() == text,
            "{name} is stale: run `cargo xtask crds`"
        );
        let as_annotation = serde_saphyr::from_str::<serde_json::Value>(&text).unwrap().to_string();
        assert!(as_annotation.len() < 256 << 10, "{name} is too large for `kubectl apply`");
    }
}
