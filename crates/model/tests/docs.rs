use ballast_model::Code;

#[test]
fn every_blocker_is_in_the_troubleshooting_guide() {
    let guide = include_str!("../../../docs/troubleshooting.md");
    let missing: Vec<_> = Code::ALL.iter().filter(|code| !guide.contains(&format!("`{code}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
