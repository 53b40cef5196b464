//! SQL connections, with a deadline on every call.

use std::{fmt::Display, net::IpAddr, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use ballast_model::Password;
use mysql_async::{
    Conn, OptsBuilder, SslOpts, Value,
    prelude::{AsQuery, Queryable},
};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};

use super::{Error, Result, layout::ADMIN_PORT, own_accounts::AGENT, unexpected};
use crate::tls;

/// Long enough that a busy server on a small CPU limit is not taken for a hung one.
pub const DEADLINE: Duration = Duration::from_secs(15);
/// For a reading that a look at the server can do without. A user's session may have locked its table.
pub const BACKGROUND_PATIENCE: Duration = Duration::from_secs(1);
pub const ACCESS_DENIED: u16 = 1045;

/// These override what users may have set for the whole server.
const SETUP: &str = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', max_execution_time = 0, \
    sql_select_limit = 1000000, wait_timeout = 31536000, lock_wait_timeout = 3, long_query_time = 31536000";

/// A statement runs to its end even if its caller gives up, and the next one waits for it. So
/// statements take effect in the order in which they were sent, whatever becomes of a step.
#[derive(Clone)]
pub struct Session {
    connection: Arc<Mutex<Conn>>,
    is_broken: Arc<watch::Sender<bool>>,
    pub version: (u16, u16, u16),
}

impl Session {
    pub async fn connect(address: IpAddr, user: &str, password: &Password) -> Result<Self> {
        // These sessions carry no user's data, and another member may still have a certificate of its own making.
        let encryption = (tls::is_on() && user != AGENT).then(|| {
            // The library wants a root even so.
            let roots = tls::authorities().map(|file| PathBuf::from(file).into());
            SslOpts::default()
                .with_root_certs(roots.into_iter().collect())
                .with_disable_built_in_roots(true)
                .with_danger_accept_invalid_certs(true)
        });
        Self::connect_to((&address.to_string(), ADMIN_PORT), user, password, encryption).await
    }

    pub async fn connect_to(
        (host, port): (&str, u16),
        user: &str,
        password: &Password,
        encryption: Option<SslOpts>,
    ) -> Result<Self> {
        let options = OptsBuilder::default()
            .ssl_opts(encryption)
            .ip_or_hostname(host)
            .tcp_port(port)
            .user(Some(user))
            .pass(Some(password.expose()))
            .prefer_socket(false)
            .max_allowed_packet(Some(64 << 20))
            .wait_timeout(Some(31_536_000))
            .init(vec![SETUP]);
        let connection = timeout(DEADLINE, Conn::new(options)).await??;
        let version = connection.server_version();
        Ok(Self { connection: Arc::new(connection.into()), is_broken: Arc::default(), version })
    }

    pub async fn broken(&self) {
        let _ = self.is_broken.subscribe().wait_for(|it| *it).await;
    }

    pub fn is_idle(&self) -> bool {
        self.connection.try_lock().is_ok()
    }

    /// Stops at the first error, and returns the rows of the last statement. It has no deadline.
    pub async fn send(&self, statements: Vec<impl AsQuery + 'static>) -> Result<Vec<Row>> {
        let mut connection = Arc::clone(&self.connection).lock_owned().await;
        let (is_broken, mut wanted) = (Arc::downgrade(&self.is_broken), self.is_broken.subscribe());
        let work = async move {
            let mut rows = Vec::new();
            for statement in statements {
                rows = connection.query(statement).await.inspect_err(|error| {
                    if let Some(is_broken) = is_broken.upgrade().filter(|_| error.is_fatal()) {
                        is_broken.send_replace(true);
                    }
                })?;
            }
            Ok(rows.into_iter().map(Row).collect())
        };
        let job = tokio::spawn(async move {
            tokio::select! {
                outcome = work => outcome,
                Err(_) = async { wanted.wait_for(|_| false).await.map(drop) } => Err(unexpected("the session was closed")),
            }
        });
        job.await.map_err(std::io::Error::other)?
    }

    pub async fn rows(&self, statement: &str) -> Result<Vec<Row>> {
        timeout(DEADLINE, self.send(vec![statement.to_owned()])).await?
    }

    pub async fn row(&self, statement: &str) -> Result<Row> {
        self.rows(statement).await?.pop().ok_or_else(|| unexpected(format!("no row from: {statement}")))
    }

    pub async fn column(&self, statement: &str) -> Result<Vec<String>> {
        self.rows(statement).await?.iter().map(Row::first).collect()
    }

    pub async fn value<T: FromStr>(&self, expression: &str) -> Result<T> {
        self.row(&format!("SELECT {expression} AS value")).await?.get("value")
    }

    pub async fn run(&self, statements: impl IntoIterator<Item = impl Display>) -> Result<()> {
        let statements = statements.into_iter().map(|it| it.to_string()).collect();
        timeout(DEADLINE, self.send(statements)).await?.map(drop)
    }

    /// For a session whose character set has been changed.
    pub async fn run_encoded(&self, statement: &[u8]) -> Result<()> {
        timeout(DEADLINE, self.send(vec![statement.to_vec()])).await?.map(drop)
    }
}

pub struct Row(mysql_async::Row);

impl Row {
    /// Empty for NULL.
    pub fn bytes(&self, column: &str) -> Result<&[u8]> {
        let index = self.0.columns_ref().iter().position(|it| it.name_ref() == column.as_bytes());
        match index.and_then(|index| self.0.as_ref(index)) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            Some(_) => Ok(&[]),
            None => Err(unexpected(format!("the server's answer has no column {column}"))),
        }
    }

    /// For a statement whose only column is named after its subject.
    pub fn first(&self) -> Result<String> {
        self.get(&self.0.columns_ref().first().map(|it| it.name_str()).unwrap_or_default())
    }

    pub fn get<T: FromStr>(&self, column: &str) -> Result<T> {
        let text = String::from_utf8_lossy(self.bytes(column)?);
        text.parse().map_err(|_| unexpected(format!("the server gives {column} as {text:?}")))
    }

    pub fn is(&self, column: &str, text: &str) -> Result<bool> {
        Ok(self.bytes(column)? == text.as_bytes())
    }
}

/// A pause between two looks at something, which is the longer the longer that has taken.
pub async fn pause(since: Instant) {
    sleep((since.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(500))).await;
}

/// For a session with [`SETUP`]'s SQL mode and character set.
pub fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Error {
    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Sql(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }

    /// The connection could not be made, or was ended.
    pub(super) fn is_disconnection(&self) -> bool {
        matches!(self, Self::Sql(error) if error.is_fatal())
    }
}

pub fn describe(error: &mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Server(error) => format!("ERROR {}: {}", error.code, error.message),
        mysql_async::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    }
}
