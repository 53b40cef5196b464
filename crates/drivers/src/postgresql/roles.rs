//! Roles, as the server has them.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Flag, Password};
use postgres_protocol::{escape::escape_literal, password::scram_sha_256};
use tokio_postgres::Row;

use super::{Result, session::Session, verifier};

/// The flags are in the order of [`Flag::ALL`].
const ROLES: &str = "SELECT rolname::text, rolpassword, coalesce(rolvaliduntil < 'infinity', false), rolconnlimit = 0, \
    ARRAY[rolsuper, rolcreatedb, rolcreaterole, rolinherit, rolcanlogin, rolreplication, rolbypassrls], \
    ARRAY(SELECT pg_get_userbyid(roleid)::text FROM pg_auth_members WHERE member = pg_authid.oid) \
    FROM pg_authid WHERE rolname IN (SELECT json_array_elements_text($1::json))";

#[derive(Clone, Default, PartialEq)]
pub struct Role {
    pub verifier: Option<String>,
    pub expires: bool,
    pub has_no_connections: bool,
    pub flags: BTreeSet<Flag>,
    pub member_of: BTreeSet<String>,
}

pub type Roles = BTreeMap<String, Role>;

/// Those of these names that exist.
pub async fn read(session: &Session, names: &[String]) -> Result<Roles> {
    let role = |row: &Row| {
        let flags = Flag::ALL.into_iter().zip(row.try_get::<_, Vec<bool>>(4)?);
        let role = Role {
            verifier: row.try_get(1)?,
            expires: row.try_get(2)?,
            has_no_connections: row.try_get(3)?,
            flags: flags.filter_map(|(flag, is_on)| is_on.then_some(flag)).collect(),
            member_of: row.try_get::<_, Vec<String>>(5)?.into_iter().collect(),
        };
        Ok((row.try_get(0)?, role))
    };
    session.rows(ROLES, &[&serde_json::Value::from(names).to_string()]).await?.iter().map(role).collect()
}

/// The options of `ALTER ROLE` that a role needs for this password to work. The server is sent only a hash, so a
/// password is never SQL and can never reach its log. A hash that is right stays as it is: a pooler signs in with
/// what its clients have proved against it.
pub fn login_options(password: &Password, role: Option<&Role>) -> Vec<String> {
    let is_right = role.and_then(|it| it.verifier.as_ref()).is_some_and(|it| verifier::is_of(it, password));
    let hash = || escape_literal(&scram_sha_256(password.expose().as_bytes()));
    let options = [
        (!is_right).then(|| format!("PASSWORD {}", hash())),
        role.filter(|it| it.expires).map(|_| "VALID UNTIL 'infinity'".into()),
        role.filter(|it| it.has_no_connections).map(|_| "CONNECTION LIMIT -1".into()),
    ];
    options.into_iter().flatten().collect()
}
