//! Ballast's own roles and the engine's accounts, which are put back whatever users' statements do to them.

use std::time::Duration;

pub use ballast_engines::postgresql::REPLICATOR;
use ballast_model::{Flag, Password, Privilege};
use ballast_protocol::messages::Account;
use postgres_protocol::escape::escape_identifier;
use rustix::process::Signal;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::{
    Error, Postgresql, Result,
    roles::{self, Role, Roles},
    session::Session,
    upstream::replication_password,
};
use crate::{Context, blocking, files};

/// A superuser with no password, so it can log in only over the pod's own socket.
pub const AGENT: &str = "ballast";

pub const OWNER: &str = "postgres";
pub const CHECK_EVERY: Duration = Duration::from_secs(2);

const MONITOR: &str = "pg_monitor";
/// What `pg_rewind` and the comparison of histories call.
const REPLICATOR_FUNCTIONS: [&str; 4] = [
    "pg_ls_dir(text, boolean, boolean)",
    "pg_stat_file(text, boolean)",
    "pg_read_binary_file(text)",
    "pg_read_binary_file(text, bigint, bigint, boolean)",
];
/// A dump that is being loaded may change the accounts again while they are put back.
const ROUNDS: usize = 5;

#[derive(Clone)]
struct Wanted {
    accounts: Vec<Account>,
    disabled: Vec<String>,
    replication: Password,
}

#[derive(Clone, Default, PartialEq)]
struct Found {
    roles: Roles,
    /// The replicator may connect, and call its functions.
    may_compare: bool,
}

/// The accounts as they were when nothing was wrong with them. Comparing with this checks no password, which is slow.
pub struct Verified {
    names: Vec<String>,
    found: Found,
    compared_at: Instant,
}

impl Postgresql {
    pub(super) async fn set_accounts(&mut self, context: &Context) -> Result<()> {
        let wanted = Wanted::of(context)?;
        let names = wanted.names();
        for _ in 0..ROUNDS {
            let session = self.session().await?;
            let found = Found::read(session, &names).await?;
            let statements = wanted.clone().script(found.clone()).await?;
            if statements.is_empty() {
                self.verified = Some(Verified { names, found, compared_at: Instant::now() });
                return self.notice_own_role().await;
            }
            session.execute(&statements).await?;
        }
        Err(Error::Unexpected("another session keeps changing them".into()))
    }

    /// On a primary.
    pub(super) async fn have_accounts_drifted(&mut self) -> Result<bool> {
        let due = self.verified.as_mut().filter(|it| it.compared_at.elapsed() > CHECK_EVERY);
        let Some((verified, session)) = due.zip(self.session.as_ref()) else { return Ok(false) };
        let found = Found::read(session, &verified.names).await?;
        verified.compared_at = Instant::now();
        Ok(found != verified.found)
    }

    /// As the agent's own role, or as `postgres` while a user has dropped or weakened that.
    pub(super) async fn log_in(&mut self) -> Result<Session> {
        let refusals = [SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::INSUFFICIENT_PRIVILEGE];
        let user = self.layout.agent();
        match Session::local(user).await {
            Err(Error::Sql(error))
                if user == AGENT && error.code().is_some_and(|it| refusals.contains(it)) =>
            {
                tracing::warn!(error = %Error::Sql(error), "the agent logs in as {OWNER} until its role is back");
                files::write(&self.layout.borrowed, "")?;
                self.write_config(self.settings.clone())?;
                self.server.iter().for_each(|server| server.signal(Signal::HUP));
                Session::local(OWNER).await
            }
            outcome => outcome,
        }
    }

    /// Data that lacks the agent's role gets it from its primary.
    pub(super) async fn notice_own_role(&mut self) -> Result<()> {
        let has_agent =
            "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = $1 AND rolsuper AND rolcanlogin)";
        if self.layout.borrowed.exists() && self.session().await?.value(has_agent, &[AGENT]).await? {
            files::remove(&self.layout.borrowed)?;
        }
        Ok(())
    }
}

/// For the data that `initdb` has just made.
pub async fn at_bootstrap(context: &Context) -> Result<String> {
    let roles = [(OWNER.to_owned(), Role::default())].into();
    Wanted::of(context)?.script(Found { roles, may_compare: false }).await
}

impl Found {
    async fn read(session: &Session, names: &[String]) -> Result<Self> {
        let may_compare = "SELECT coalesce(bool_and(has_database_privilege(oid, 'postgres', 'CONNECT') \
            AND has_function_privilege(oid, signature, 'EXECUTE')), false) \
            FROM pg_roles, unnest(string_to_array($2, ';')) signature WHERE rolname = $1";
        Ok(Self {
            roles: roles::read(session, names).await?,
            may_compare: session.value(may_compare, &[REPLICATOR, &REPLICATOR_FUNCTIONS.join(";")]).await?,
        })
    }
}

impl Wanted {
    fn of(context: &Context) -> Result<Self> {
        Ok(Self {
            accounts: context.accounts.clone(),
            disabled: context.disabled_accounts.clone(),
            replication: replication_password(context)?.clone(),
        })
    }

    fn names(&self) -> Vec<String> {
        let accounts = self.accounts.iter().map(|it| &it.name).chain(&self.disabled).cloned();
        accounts.chain([AGENT, REPLICATOR].map(String::from)).collect()
    }

    /// A statement to a line, as single-user mode reads them.
    async fn script(self, found: Found) -> Result<String> {
        Ok(blocking(move || Ok(self.statements(&found).iter().map(|it| format!("{it};\n")).collect()))
            .await?)
    }

    fn statements(&self, Found { roles, may_compare }: &Found) -> Vec<String> {
        let accounts = self.accounts.iter().flat_map(|Account { name, privilege, password }| {
            converge(name, &[*privilege], Some(password), roles.get(name))
        });
        let replicates = [Privilege::Replicate, Privilege::Monitor];
        let can_log_in = |name: &&String| roles.get(*name).is_some_and(|it| it.flags.contains(&Flag::Login));
        let locks = self.disabled.iter().filter(can_log_in);
        let grants = [
            format!("GRANT CONNECT ON DATABASE postgres TO {REPLICATOR}"),
            format!("GRANT EXECUTE ON FUNCTION {} TO {REPLICATOR}", REPLICATOR_FUNCTIONS.join(", ")),
        ];
        accounts
            .chain(converge(AGENT, &[Privilege::Administer], None, roles.get(AGENT)))
            .chain(converge(REPLICATOR, &replicates, Some(&self.replication), roles.get(REPLICATOR)))
            .chain(grants.into_iter().filter(|_| !may_compare))
            .chain(locks.map(|name| format!("ALTER ROLE {} NOLOGIN", escape_identifier(name))))
            .collect()
    }
}

/// Nothing for a role that has all that it needs. What it has beyond that stays.
fn converge(
    name: &str,
    privileges: &[Privilege],
    password: Option<&Password>,
    role: Option<&Role>,
) -> Vec<String> {
    let flags = privileges.iter().filter_map(|privilege| match privilege {
        Privilege::Administer => Some(Flag::Superuser),
        Privilege::Replicate => Some(Flag::Replication),
        Privilege::Monitor => Some(Flag::Inherit),
        Privilege::Declared => None,
    });
    let lacking = flags.chain([Flag::Login]).filter(|flag| role.is_none_or(|it| !it.flags.contains(flag)));
    let mut options: Vec<String> = lacking.map(|flag| flag.spelled(true)).collect();
    options.extend(password.into_iter().flat_map(|it| roles::login_options(it, role)));
    let (verb, name) = (if role.is_some() { "ALTER" } else { "CREATE" }, escape_identifier(name));
    let lacks_monitor =
        privileges.contains(&Privilege::Monitor) && role.is_none_or(|it| !it.member_of.contains(MONITOR));
    let statements = [
        (!options.is_empty()).then(|| format!("{verb} ROLE {name} {}", options.join(" "))),
        lacks_monitor.then(|| format!("GRANT {MONITOR} TO {name}")),
    ];
    statements.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use postgres_protocol::password::scram_sha_256;

    use super::*;

    const PASSWORD: &str = "'; DROP x; --";

    fn statements(privilege: Privilege, role: Option<&Role>) -> String {
        converge("a\"b", &[privilege], Some(&Password::new(PASSWORD)), role).join("; ")
    }

    fn whole() -> Role {
        Role {
            verifier: Some(scram_sha_256(PASSWORD.as_bytes())),
            flags: Flag::ALL.into(),
            member_of: [MONITOR.into()].into(),
            ..Role::default()
        }
    }

    #[test]
    fn names_are_quoted_and_passwords_never_appear() {
        let sql = statements(Privilege::Monitor, None);
        assert!(sql.starts_with("CREATE ROLE \"a\"\"b\" inherit login PASSWORD 'SCRAM-SHA-256$"), "{sql}");
        assert!(!sql.contains("DROP"), "{sql}");
    }

    #[test]
    fn only_what_a_role_has_lost_is_put_back() {
        let of = |privilege, role| statements(privilege, Some(&role)).replace("\"a\"\"b\"", "it");
        assert_eq!(of(Privilege::Administer, whole()), "");
        assert_eq!(
            of(Privilege::Administer, Role { flags: [].into(), ..whole() }),
            "ALTER ROLE it superuser login"
        );
        assert_eq!(
            of(Privilege::Replicate, Role { expires: true, has_no_connections: true, ..whole() }),
            "ALTER ROLE it VALID UNTIL 'infinity' CONNECTION LIMIT -1"
        );
        assert_eq!(
            of(Privilege::Monitor, Role { member_of: [].into(), ..whole() }),
            "GRANT pg_monitor TO it"
        );
    }
}
