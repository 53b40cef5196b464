//! Connections to servers that the pooler no longer leads to.
//!
//! PgBouncer closes one only when its client is done with it. If the server's machine has gone silent, that is never:
//! TCP sends no keepalive while it has bytes to deliver, and goes on resending those for a quarter of an hour.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ballast_protocol::messages::Backend;
use postgres_protocol::escape::escape_identifier;
use tokio::time::{sleep, timeout};
use tokio_postgres::SimpleQueryRow;

use super::{BETWEEN_LOGINS, Result};
use crate::{
    postgresql::{Error, session::Session},
    task::Task,
};

/// A replica that takes longer over a login counts as lost.
const ANSWER: Duration = Duration::from_secs(2);

enum Former {
    /// Nothing that is waiting for it can be acknowledged any more.
    Primary,
    /// It may only be lagging, so its queries run on for as long as it answers. The task ends when it does not.
    Replica(Task),
}

#[derive(Default)]
pub struct FormerServers {
    servers: BTreeMap<IpAddr, Former>,
    /// `KILL` leaves a database paused.
    to_resume: BTreeSet<String>,
}

/// One of PgBouncer's connections to a server.
struct Connection {
    address: IpAddr,
    database: String,
    /// Where PgBouncer keeps the client that is using it. Its two lists have no other column in common.
    link: Option<String>,
}

impl Former {
    fn is_lost(&self) -> bool {
        match self {
            Self::Primary => true,
            Self::Replica(watch) => watch.has_ended(),
        }
    }
}

impl FormerServers {
    pub fn note_change(&mut self, old: &Backend, new: &Backend) {
        let (before, now) = (old.addresses(), new.addresses());
        self.servers.retain(|address, _| !now.contains(address));
        for address in before.difference(&now) {
            let former = match old.is_primary {
                true => Former::Primary,
                false => Former::Replica(Task::spawn(until_silent(*address, old.clone()))),
            };
            self.servers.insert(*address, former);
        }
    }

    /// Whether [`FormerServers::disconnect`] has anything to do.
    pub async fn review(&mut self, console: &Session) -> Result<bool> {
        Ok(!self.stranded(console).await?.is_empty() || !self.to_resume.is_empty())
    }

    /// Sends off the clients that wait for a lost server. It fails while the whole pooler is paused.
    pub async fn disconnect(&mut self, console: &Session) -> Result<()> {
        let stranded = self.stranded(console).await?;
        if !stranded.is_empty() {
            tracing::info!(count = stranded.len(), "ending connections to a former server");
            self.disconnect_each(&stranded, console).await?;
            // A client that is still signing in is not listed, and before 1.24 none can be named.
            let rest = self.stranded(console).await?;
            for database in BTreeSet::from_iter(rest.into_iter().map(|it| it.database)) {
                let kill = format!("KILL {}", escape_identifier(&database));
                self.to_resume.insert(database);
                console.execute(&kill).await?;
            }
        }
        while let Some(database) = self.to_resume.first() {
            let resume = console.execute(&format!("RESUME {}", escape_identifier(database))).await;
            unless_refused(resume)?;
            self.to_resume.pop_first();
        }
        Ok(())
    }

    async fn disconnect_each(&self, stranded: &[Connection], console: &Session) -> Result<()> {
        let links: BTreeSet<&str> = stranded.iter().filter_map(|it| it.link.as_deref()).collect();
        let clients = console.simple_rows("SHOW CLIENTS").await?;
        let linked = clients.iter().filter(|row| text(row, "ptr").is_some_and(|it| links.contains(it)));
        for id in linked.filter_map(|row| text(row, "id")?.parse::<u64>().ok()) {
            // It is refused if the client has left meanwhile.
            unless_refused(console.execute(&format!("KILL_CLIENT {id}")).await)?;
        }
        Ok(())
    }

    /// The connections to lost servers that are in use. PgBouncer closes the idle ones itself.
    async fn stranded(&mut self, console: &Session) -> Result<Vec<Connection>> {
        if self.servers.is_empty() {
            return Ok(Vec::new());
        }
        let rows = console.simple_rows("SHOW SERVERS").await?;
        let mut all: Vec<Connection> = rows.iter().filter_map(Connection::read).collect();
        self.servers.retain(|address, _| all.iter().any(|it| it.address == *address));
        all.retain(|it| it.link.is_some() && self.servers.get(&it.address).is_some_and(Former::is_lost));
        Ok(all)
    }
}

impl Connection {
    fn read(row: &SimpleQueryRow) -> Option<Self> {
        Some(Self {
            address: text(row, "addr")?.parse().ok()?,
            database: text(row, "database")?.to_owned(),
            link: text(row, "link").map(str::to_owned),
        })
    }
}

fn text<'a>(row: &'a SimpleQueryRow, column: &str) -> Option<&'a str> {
    row.try_get(column).ok().flatten().filter(|it| !it.is_empty())
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Sql(error) if error.as_db_error().is_some())
}

fn unless_refused(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })
}

/// A server that refuses the login has answered too.
async fn until_silent(address: IpAddr, Backend { port, lookup, password, has_tls, .. }: Backend) {
    let host = address.to_string();
    while let Ok(login) =
        timeout(ANSWER, Session::over_tcp(&host, port, &lookup.user, &password, has_tls)).await
        && unless_refused(login.map(drop)).is_ok()
    {
        sleep(BETWEEN_LOGINS).await;
    }
}
