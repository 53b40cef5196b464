//! `preparedDatabases`: an owner, a reader and a writer for each database and each schema.

use std::collections::BTreeMap;

use ballast_model::{Blocker, Code, Database, DefaultPrivileges, Provisions, Schema, User};

use super::{PostgresqlSpec, PreparedDatabase, PreparedSchema, provisions::ADMIN};
use crate::{
    kubeblocks::text,
    lowering::{
        findings::Findings,
        users::{Declarations, fits},
    },
};

const USUAL_SCHEMA: &str = "data";
/// PostgreSQL's own, which are all that the upstream image has.
const EXTENSIONS: &str = "amcheck autoinc bloom btree_gin btree_gist citext cube dblink dict_int dict_xsyn earthdistance \
    file_fdw fuzzystrmatch hstore insert_username intagg intarray isn lo ltree moddatetime pageinspect pg_buffercache \
    pg_freespacemap pg_logicalinspect pg_prewarm pg_stat_statements pg_surgery pg_trgm pg_visibility pg_walinspect pgcrypto \
    pgrowlocks pgstattuple plpgsql postgres_fdw refint seg sslinfo tablefunc tcn tsm_system_rows tsm_system_time unaccent \
    uuid-ossp xml2";

/// The roles whose names begin alike.
struct DefaultRoles {
    owner: String,
    reader: String,
    writer: String,
    has_users: bool,
}

impl DefaultRoles {
    fn new(prefix: &str, has_users: Option<bool>) -> Self {
        let [owner, reader, writer] = ["owner", "reader", "writer"].map(|it| format!("{prefix}_{it}"));
        Self { owner, reader, writer, has_users: has_users == Some(true) }
    }

    fn roles(&self, admin: &str, schemas: &[&str]) -> Vec<User> {
        let search_path: Vec<String> = ["$user"].iter().chain(schemas).map(|it| (*it).to_owned()).collect();
        let role = |name: &str, logs_in, admin: &str, member_of: Option<&String>| User {
            admins: vec![admin.to_owned()],
            member_of: member_of.into_iter().cloned().collect(),
            search_path: search_path.clone(),
            ..User::new(name, logs_in)
        };
        let mut roles = Vec::new();
        for (name, admin, group) in [
            (&self.owner, admin, None),
            (&self.reader, &self.owner, None),
            (&self.writer, &self.owner, Some(&self.reader)),
        ] {
            roles.push(role(name, false, admin, group));
            roles.extend(self.has_users.then(|| role(&format!("{name}_user"), true, admin, Some(name))));
        }
        roles
    }

    fn creators(&self) -> impl Iterator<Item = String> {
        [self.owner.clone()].into_iter().chain(self.has_users.then(|| format!("{}_user", self.owner)))
    }

    /// Gives this reader and this writer whatever those of `makers` create.
    fn shares_in(&self, makers: &Self, schema: Option<&str>) -> Vec<DefaultPrivileges> {
        let of = |creator| DefaultPrivileges {
            creator,
            schema: schema.map(String::from),
            reader: self.reader.clone(),
            writer: self.writer.clone(),
        };
        makers.creators().map(of).collect()
    }
}

pub fn lower(
    cluster: &str,
    written: &PostgresqlSpec,
    declarations: &Declarations,
    findings: &mut Findings,
) -> Provisions {
    let usual = BTreeMap::from([(cluster.replace('-', "_"), None)]);
    let mut provisions = Provisions::default();
    for (name, prepared) in
        written.prepared_databases.iter().flat_map(|all| if all.is_empty() { &usual } else { all })
    {
        let (field, prepared) =
            (format!("spec.preparedDatabases[{name}]"), prepared.clone().unwrap_or_default());
        if text(&prepared.secret_namespace).is_some() {
            findings
                .refuse(format!("{field}.secretNamespace"), "Secrets stay in the cluster's own namespace");
        }
        let (database, roles) = prepare(name, prepared);
        let schemas = database.schemas.iter().map(|it| &it.name).chain(database.extensions.values());
        for name in schemas.chain([name]) {
            fits(&field, name, declarations.rules.longest_database, findings);
        }
        for role in roles {
            declarations.admits_user(&field, &role.name, findings);
            if provisions.users.iter().any(|it| it.name == role.name) {
                findings.refuse(&field, format!("its role {} is another prepared database's too", role.name));
            }
            provisions.users.push(role);
        }
        provisions.databases.push(database);
    }
    provisions
}

fn prepare(name: &str, prepared: PreparedDatabase) -> (Database, Vec<User>) {
    let schemas =
        prepared.schemas.filter(|it| !it.is_empty()).unwrap_or([(USUAL_SCHEMA.to_owned(), None)].into());
    let whole = DefaultRoles::new(name, prepared.default_users);
    let mut roles = whole.roles(ADMIN, &schemas.keys().map(String::as_str).collect::<Vec<_>>());
    let mut database = Database {
        name: name.into(),
        owner: whole.owner.clone(),
        schemas: Vec::new(),
        defaults: whole.shares_in(&whole, None),
        extensions: prepared.extensions.unwrap_or_default(),
    };
    for (schema, written) in &schemas {
        let PreparedSchema { default_roles, default_users } = written.clone().unwrap_or_default();
        let own = (default_roles != Some(false))
            .then(|| DefaultRoles::new(&format!("{name}_{schema}"), default_users));
        let owning = own.as_ref().unwrap_or(&whole);
        database.defaults.extend(whole.shares_in(owning, Some(schema)));
        if let Some(own) = &own {
            roles.extend(own.roles(&whole.owner, &[schema]));
            database
                .defaults
                .extend([&whole, own].into_iter().flat_map(|makers| own.shares_in(makers, Some(schema))));
        }
        let users = [&whole]
            .into_iter()
            .chain(&own)
            .flat_map(|default_roles| [default_roles.reader.clone(), default_roles.writer.clone()]);
        database.schemas.push(Schema {
            name: schema.clone(),
            owner: owning.owner.clone(),
            users: users.collect(),
        });
    }
    (database, roles)
}

/// The chart may name another image, so only the server can refuse these.
pub fn missing_extensions(written: &PostgresqlSpec) -> Vec<Blocker> {
    let databases = written.prepared_databases.iter().flatten().filter(|_| text(&written.image).is_none());
    let extensions = databases
        .flat_map(|(name, it)| it.iter().flat_map(|it| &it.extensions).flatten().map(move |it| (name, it.0)));
    let missing =
        extensions.filter(|(_, extension)| EXTENSIONS.split_whitespace().all(|it| it != *extension));
    let remark = |(database, extension)| {
        let why = format!(
            "the upstream image has no {extension}, so creating it would fail; set image to one that has"
        );
        Blocker::new(
            Code::InvalidSpec,
            format!("spec.preparedDatabases[{database}].extensions.{extension}"),
            why,
        )
    };
    missing.map(remark).collect()
}
