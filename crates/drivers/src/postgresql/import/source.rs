//! Connections to an import's source, and to the copy.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Import, ImportPurpose, Password, SslMode};
use ballast_pki::client_for_any_name;
use tokio::process::Command;
use tokio_postgres::{Config, config};

use crate::{
    postgresql::{
        Error, Result,
        accounts::AGENT,
        config::{quoted, source_conninfo},
        layout::{Layout, SOCKET_DIR},
        session::Session,
    },
    tls,
};

/// They override what users may have set. `ballast.importing` lets a session past the guards.
pub const OPTIONS: &str = "-c ballast.importing=on -c statement_timeout=0 -c idle_in_transaction_session_timeout=0 \
    -c default_transaction_read_only=off -c default_transaction_isolation=read\\ committed -c synchronous_commit=local";
/// With these, servers of any major print a value alike.
const FORMATS: &str = "SET search_path = pg_catalog; SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on; SET row_security = off; \
    SET lock_timeout = '5s'; SET jit = off; RESET ROLE; \
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";
/// Hosted services keep these to themselves.
const PROVIDERS_DATABASES: [&str; 4] = ["rdsadmin", "cloudsqladmin", "azure_maintenance", "azure_sys"];

/// Each one's id on the source, by its name.
pub type Databases = BTreeMap<String, u32>;

pub enum Source {
    Remote {
        import: Box<Import>,
        password: Password,
    },
    /// The server in this pod, before an online upgrade is asked for.
    Local,
}

impl Source {
    pub fn new(import: &Import, password: &Password) -> Self {
        Self::Remote { import: import.clone().into(), password: password.clone() }
    }

    pub fn is_for_upgrade(&self) -> bool {
        self.chosen().is_none()
    }

    /// The databases that a migration names.
    fn chosen(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::Remote { import, .. }
                if let ImportPurpose::Migration { databases, .. } = &import.purpose =>
            {
                Some(databases)
            }
            _ => None,
        }
    }

    /// No fence closes this database. Nobody can create another while the session lasts, so it must be short.
    pub async fn administration(&self) -> Result<Session> {
        self.session(if self.is_for_upgrade() { "postgres" } else { "template1" }).await
    }

    pub async fn session(&self, database: &str) -> Result<Session> {
        let Self::Remote { import, password } = self else { return local(database).await };
        let mut config = Config::new();
        config
            .host(&import.source.host)
            .port(import.source.port)
            .user(&import.source.user)
            .password(password.expose());
        config.dbname(database).options(OPTIONS).keepalives_idle(std::time::Duration::from_secs(15));
        config.ssl_mode(match ssl_mode(import) {
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Prefer => config::SslMode::Prefer,
            SslMode::Require => config::SslMode::Require,
        });
        let tls = if import.is_for_upgrade() {
            tls::client()?
        } else {
            client_for_any_name(None).map_err(std::io::Error::other)?
        };
        let session = Session::connect_with(&mut config, tls).await;
        let session =
            session.map_err(|error| Error::Unexpected(format!("{}: {error}", import.source.host)))?;
        session.execute(FORMATS).await?;
        Ok(session)
    }

    /// Those to import. `session` is in any of the source's databases.
    pub async fn databases(&self, session: &Session) -> Result<Databases> {
        let all = "SELECT datname::text, oid FROM pg_database WHERE datname NOT IN ('template0', 'template1') AND datconnlimit <> -2";
        let all = session.rows(all, &[]).await?;
        let mut all =
            all.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<Databases>>()?;
        match self.chosen() {
            None => {}
            Some(chosen) if chosen.is_empty() => {
                all.retain(|name, _| !PROVIDERS_DATABASES.contains(&name.as_str()))
            }
            Some(chosen) if let Some(missing) = chosen.iter().find(|it| !all.contains_key(*it)) => {
                return Err(Error::Unexpected(format!("the source has no database {missing}")));
            }
            Some(chosen) => all.retain(|name, _| chosen.contains(name)),
        }
        Ok(all)
    }
}

pub async fn local(database: &str) -> Result<Session> {
    let session = Session::at(SOCKET_DIR.as_ref(), AGENT, database).await?;
    // Users' event triggers must not write to the copy alone.
    session.execute(&format!("{FORMATS}; SET session_replication_role = replica")).await?;
    Ok(session)
}

fn ssl_mode(import: &Import) -> SslMode {
    match import.purpose {
        ImportPurpose::Migration { ssl_mode, .. } => ssl_mode,
        ImportPurpose::Upgrade if tls::is_on() => SslMode::Require,
        ImportPurpose::Upgrade => SslMode::Disable,
    }
}

pub fn passfile(layout: &Layout) -> std::path::PathBuf {
    layout.config.join("import.pgpass")
}

/// For PostgreSQL's own programs, and for a subscription. Money is sent as this server reads it.
pub fn conninfo(import: &Import, database: &str, layout: &Layout) -> String {
    let security = match (ssl_mode(import), tls::authorities().filter(|_| import.is_for_upgrade())) {
        (SslMode::Require, Some(file)) => format!("verify-ca sslrootcert={file}"),
        (SslMode::Require, None) => "require".into(),
        (SslMode::Prefer, _) => "prefer".into(),
        (SslMode::Disable, _) => "disable".into(),
    };
    let (source, options) = (source_conninfo(&import.source), quoted(&format!("{OPTIONS} -c lc_monetary=C")));
    format!(
        "{source} dbname={} options={options} passfile={} sslmode={security}",
        quoted(database),
        passfile(layout).display()
    )
}

pub fn client(program: &str, conninfo: &str, layout: &Layout) -> Command {
    let mut command = layout.command(program);
    command.args(["--no-password", "--dbname", conninfo]);
    command
}

/// As an argument for `json_array_elements_text`.
pub fn json<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    serde_json::Value::from_iter(names.into_iter().cloned()).to_string()
}
