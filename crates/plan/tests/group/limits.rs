//! Orders and reports fit into a message, whatever a user has written.

use ballast_model::{Provisioning, limits::MAX_MESSAGE_BYTES, pod};
use ballast_protocol::{ConfigStatus, messages::ToAgent};
use ballast_render::secret;
use k8s_openapi::api::core::v1::Secret;

use super::{world::*, *};

fn huge() -> String {
    "x".repeat(300 << 10)
}

fn add_secret(world: &mut World, name: &str, entries: &[(&str, &str)]) {
    let component = &world.fixture.component;
    let metadata = Owner::of_component(component).metadata("pg-postgresql", &component.spec, name);
    world
        .secrets
        .push(Secret { metadata, data: Some(secret::data(entries.to_vec())), ..Secret::default() }.into());
}

/// Loses the primary, and checks that the others can be told so.
#[track_caller]
fn fails_over(mut world: World) {
    world.agents.get_mut(&name(0)).unwrap().last_report.link = Link::Closed;
    [1, 2].into_iter().for_each(|replica| world.report(replica).primary_silent = true);
    let orders = world.pass().orders.unwrap();
    assert_eq!(orders.assignment.phase(), ballast_protocol::GroupPhase::Electing);
    assert!(serde_json::to_vec(&ToAgent::Orders(orders.into())).unwrap().len() <= MAX_MESSAGE_BYTES);
}

#[test]
fn a_huge_password_is_named_and_withheld() {
    let mut world = World::running(3);
    let account = world.fixture.component.spec.accounts[0].secret.clone();
    add_secret(&mut world, "pg-postgresql-ballast", &[(secret::REPLICATION_PASSWORD, "short")]);
    add_secret(&mut world, &account, &[(secret::PASSWORD, &huge())]);
    assert_eq!(world.shows(Code::TooLarge).object, format!("Secret/{account}"));
    fails_over(world);
}

#[test]
fn a_huge_certificate_or_passphrase_withholds_nothing_else() {
    let (huge, [authorities, certificate, key]) = (huge(), pod::SERVER_FILES);
    let tls = vec![(authorities, huge.as_str()), (certificate, "leaf"), (key, "key")];
    for mut entries in [tls, vec![("passphrase.phrase_words", huge.as_str())]] {
        let mut world = World::running(3);
        entries.extend([(secret::REPLICATION_PASSWORD, "short"), ("passphrase.other_words", "short")]);
        add_secret(&mut world, "pg-postgresql-ballast", &entries);
        world.shows(Code::TooLarge);
        let orders = world.pass().orders.unwrap();
        assert!(orders.credentials.is_some() && orders.backup_tasks.passphrases.len() == 1);
        fails_over(world);
    }
}

#[test]
fn huge_parameters_that_an_earlier_release_let_through_are_taken_off_trial() {
    let mut world = World::running(3);
    let component = &mut world.fixture.component;
    component.spec.parameters.insert("search_path".into(), huge());
    let trial = json!({"member": name(1), "parameters": component.spec.parameters, "setting": "", "needsPrimary": false});
    let record = component.status.as_mut().unwrap().record.as_mut().unwrap();
    record.assignment.settings.trial = serde_json::from_value(trial).unwrap();
    assert!(world.shows(Code::TooLarge).evidence.contains("parameters"));
    fails_over(world);
}

#[test]
fn a_report_quotes_only_so_much() {
    let mut world = World::running(1);
    world.fail_to_copy(0, &"é".repeat(200 << 10));
    let report = world.report(0);
    (report.config_status, report.backups.archive_failure) = (ConfigStatus::Refused(huge()), Some(huge()));
    report.provisioning =
        Some(Provisioning { digest: String::new(), errors: vec!["refused".repeat(500); 500] });
    report.truncate();
    assert!(serde_json::to_vec(report).unwrap().len() < MAX_MESSAGE_BYTES / 8);
}
