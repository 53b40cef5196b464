//! What `SET PERSIST` has set. A server keeps those values, but is told not to load them, since some would unfence it.

use std::{fs, io, path::Path};

use ballast_model::Parameters;

use super::{
    Mysql, Result, config,
    server::Role,
    session::{Session, identifier},
    tuning::{self, SetOutcome},
};
use crate::{Context, files};

/// A closed server has its own value of this.
const CONNECTIONS: &str = "max_connections";
const FILE: &str = "mysqld-auto.cnf";

pub struct Persisting {
    /// As last read, without those that Ballast or the manifest decides.
    pub values: Parameters,
    /// Those that are persisted and not in force.
    void: Vec<String>,
    /// The server has just started, or its other settings have changed.
    pub is_due: bool,
}

impl Persisting {
    pub fn at_start() -> Self {
        Self { values: Parameters::new(), void: Vec::new(), is_due: true }
    }
}

/// MySQL leaves the file of persisted settings out of a clone.
pub fn copy_file(data: &Path, clone: &Path) -> io::Result<()> {
    match fs::copy(data.join(FILE), clone.join(FILE)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(files::naming(&data.join(FILE))(error)),
        _ => Ok(()),
    }
}

async fn read(session: &Session) -> Result<Parameters> {
    let rows = session.rows(
        "SELECT variable_name AS name, variable_value AS value FROM performance_schema.persisted_variables",
    );
    rows.await?.iter().map(|row| Ok((row.get("name")?, row.get("value")?))).collect()
}

impl Mysql {
    /// A backup's settings were the primary's once, so a member that starts from it resets those that the primary has reset.
    pub(super) async fn note_restored_settings(&mut self, work: &Session) -> Result<()> {
        Ok(self.persisted.note(&read(work).await?)?)
    }

    /// Makes the changes that the primary has made.
    pub(super) async fn follow_set_persist(&mut self, work: &Session, context: &Context) -> Result<()> {
        self.load_persisted(work).await?;
        let own = self.server()?.persisting.values.clone();
        if let Some(changes) = self.persisted.changes(&own, context) {
            for (name, value) in changes {
                match value {
                    Some(_) => drop(tuning::set(work, "PERSIST_ONLY", name, value).await?),
                    // As on the primary, the value stays in force until the server restarts.
                    None => work.run([format!("RESET PERSIST IF EXISTS {}", identifier(name))]).await?,
                }
            }
            self.persisted.follow(context)?;
            self.load_persisted(work).await?;
        }
        Ok(())
    }

    /// Puts into force those that are new, or all of them if that is due.
    pub(super) async fn load_persisted(&mut self, work: &Session) -> Result<()> {
        let server = self.server()?;
        let (decided, is_open) = (config::users(&server.tuned.configuration.parameters), server.is_open);
        let is_free = |(name, value): &(String, String)| {
            config::objection_to(name, value).is_none()
                && !decided.contains_key(&config::canonical(name))
                && name != "event_scheduler"
        };
        let (values, overruled): (Parameters, Parameters) = read(work).await?.into_iter().partition(is_free);
        let (before, mut void) = (&mut server.persisting, Vec::from_iter(overruled.into_keys()));
        for (name, value) in values.iter().filter(|(name, _)| is_open || *name != CONNECTIONS) {
            let is_in_force = match !before.is_due && before.values.get(name) == Some(value) {
                true => !before.void.contains(name),
                false => matches!(tuning::set(work, "GLOBAL", name, Some(value)).await?, SetOutcome::Set),
            };
            void.extend((!is_in_force).then(|| name.clone()));
        }
        *before = Persisting { values, void, is_due: false };
        Ok(())
    }

    /// Those to report, and the evidence that some do not hold or would not outlive a failover.
    pub(super) fn review_persisted(&mut self) -> Result<(Option<Parameters>, Option<String>)> {
        let server = self.server()?;
        let (Persisting { values, void, is_due }, is_primary) =
            (&server.persisting, matches!(server.role, Role::Primary(_)));
        if *is_due {
            return Ok((None, None));
        }
        let (own, void) = (values.clone(), void.join(", "));
        if !is_primary {
            return Ok((None, self.persisted.difference(&own, "SET PERSIST")));
        }
        let evidence = (!void.is_empty())
            .then(|| format!("SET PERSIST has no lasting effect on these settings: {void}"));
        Ok((self.persisted.note(&own).is_ok().then_some(own), evidence))
    }
}
