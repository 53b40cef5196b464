//! Roles, databases and slots, and the accounts that go with them.

use ballast_model::{Definition, Flag, Lookup, Provisions, User, Version};

use super::{PostgresqlSpec, names::SecretNames, services};
use crate::{
    AccountSpec, ComponentSpec,
    kubeblocks::text,
    lowering::{
        findings::Findings,
        pooler::provide_for,
        prepared::{Prepared, PreparedDatabases},
        slots,
        users::{self, Declarations, fits},
    },
};

/// Spilo's role for people who manage other roles without being superusers.
const ADMIN: &str = "admin";
const SPILO_ROLES: [&str; 2] = [ADMIN, "cron_admin"];
const POOLER: &str = "pooler";

pub fn declare(
    cluster: &str,
    secrets: &SecretNames,
    written: &PostgresqlSpec,
    definition: &Definition,
    spec: &mut ComponentSpec,
    findings: &mut Findings,
) {
    let Some(rules) = &definition.users else { return };
    let own = definition.accounts.iter().map(|it| AccountSpec {
        may_exist: true,
        ..AccountSpec::new(&it.name, it.privilege, secrets.of(&it.name))
    });
    let declarations = Declarations { path: "spec", rules, accounts: &own.collect::<Vec<_>>() };
    let mut users = declarations.users(&written.users, findings);
    for user in users.extract_if(.., |user| SPILO_ROLES.contains(&user.name.as_str())) {
        findings.ignore(
            format!("spec.users[{}]", user.name),
            "this name is reserved, as under Zalando's operator",
        );
    }
    users.iter_mut().for_each(|user| user.admins = vec![ADMIN.into()]);
    let usual = PreparedDatabases::from([(cluster.replace('-', "_"), None)]);
    let prepared = written.prepared_databases.as_ref().map(|it| if it.is_empty() { &usual } else { it });
    let prepared =
        prepared.map(|it| Prepared::lower(it, Some(ADMIN), &declarations, findings)).unwrap_or_default();
    let admin = User { name: ADMIN.into(), flags: [(Flag::Createdb, true)].into(), ..User::default() };
    let users = [vec![admin], prepared.after_users("spec", users, findings)].concat();
    let databases = prepared.after_databases(declarations.databases(&written.databases, &users, findings));
    let mut provisions = Provisions {
        users,
        databases,
        slots: slots::lower(
            "spec.patroni.slots",
            written.patroni.as_ref().and_then(|it| it.slots.as_ref()),
            findings,
        ),
        // Spilo has it in every database, and monitoring expects it.
        common_extensions: [ballast_engines::extensions::STATEMENTS.to_owned()].into(),
        ..Provisions::default()
    };
    if services::poolers(written).next().is_some() {
        let pooler = written.connection_pooler.clone().unwrap_or_default();
        let [schema, user] = [&pooler.schema, &pooler.user].map(|it| text(it).unwrap_or(POOLER).to_owned());
        fits("spec.connectionPooler.schema", &schema, rules.longest_database, findings);
        declarations.admits_user("spec.connectionPooler.user", &user, findings);
        provide_for(&mut provisions, Lookup { schema, user });
    }
    spec.accounts = declarations.accounts(&provisions, |user| secrets.of(user), findings);
    prepared.deliver(&mut spec.accounts, findings);
    spec.provisions = provisions;

    if !secrets.follow_template() {
        findings.ignore("secret_name_template", "the cluster has run, so its Secrets keep their names");
    }
}

/// A user that is named `<namespace>.<name>` has its Secret copied to that namespace.
pub fn deliver_by_name(written: &PostgresqlSpec, accounts: &mut [AccountSpec], findings: &mut Findings) {
    for user in written.users.iter().flat_map(|it| it.keys()) {
        if let Some((namespace, _)) = user.split_once('.') {
            users::deliver(&format!("spec.users[{user}]"), ([user], namespace), accounts, findings);
        }
    }
}

/// It needs the version that the pods run, which during a major upgrade is not the manifest's.
pub fn synchronize_slots(spec: &mut ComponentSpec) {
    if spec.provisions.slots.iter().any(|it| it.decoding.is_some()) && spec.version >= Version::new(&[17]) {
        // A pod keeps its agent through an upgrade of Ballast, and one that copies no slots has its server do so.
        spec.parameters.extend(
            ["sync_replication_slots", "hot_standby_feedback"].map(|it| (it.to_owned(), "on".to_owned())),
        );
    }
}
