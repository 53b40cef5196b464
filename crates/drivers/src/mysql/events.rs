//! Scheduled events. A replica marks each one that it receives as disabled on replicas, and forgets whether it was
//! enabled. So the primary notes that in a table, which is replicated, cloned and archived like any other.

use std::collections::BTreeMap;

use tokio::time::timeout;

use super::{
    Mysql, Result, client_gate,
    contact::Sessions,
    session::{BACKGROUND_PATIENCE, Row, Session, identifier, literal},
};
use crate::task::Task;

const TABLE: &str = "mysql.ballast_events";
const COLUMNS: &str = "db varbinary(256), name varbinary(256), enabled bool NOT NULL, altered bigint NOT NULL, PRIMARY KEY (db, name)";
const NO_SUCH_TABLE: u16 = 1146;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    database: String,
    event: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Enabled,
    Disabled,
}

#[derive(Clone, Default)]
struct Event {
    /// Absent if it came by replication.
    status: Option<Status>,
    /// In Unix seconds. A replica has the time of the primary's statement.
    altered: i64,
    definer: String,
    /// The server reads the event's body by these two.
    character_set: String,
    collation: String,
}

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Note {
    status: Status,
    altered: i64,
}

#[derive(Default)]
struct Events {
    all: BTreeMap<Name, Event>,
    notes: BTreeMap<Name, Note>,
}

impl Events {
    async fn read(session: &Session) -> Result<Self> {
        let name = |row: &Row| Result::Ok(Name { database: row.get("db")?, event: row.get("name")? });
        let event = |row: &Row| {
            let status = match row.bytes("state")? {
                b"ENABLED" => Some(Status::Enabled),
                b"DISABLED" => Some(Status::Disabled),
                _ => None,
            };
            let (character_set, collation) = (row.get("client")?, row.get("ordering")?);
            let event = Event {
                status,
                altered: row.get("altered")?,
                definer: row.get("owner")?,
                character_set,
                collation,
            };
            Ok((name(row)?, event))
        };
        let note = |row: &Row| {
            let status = if row.is("enabled", "1")? { Status::Enabled } else { Status::Disabled };
            Ok((name(row)?, Note { status, altered: row.get("altered")? }))
        };
        let all = "SELECT event_schema AS db, event_name AS name, status AS state, definer AS owner, \
            CAST(UNIX_TIMESTAMP(last_altered) AS SIGNED) AS altered, character_set_client AS client, \
            collation_connection AS ordering FROM information_schema.events";
        let all: BTreeMap<_, _> = session.rows(all).await?.iter().map(event).collect::<Result<_>>()?;
        if all.is_empty() {
            return Ok(Self::default());
        }
        let notes = match session.rows(&format!("SELECT * FROM {TABLE}")).await {
            Err(error) if error.code() == Some(NO_SUCH_TABLE) => Vec::new(),
            rows => rows?,
        };
        Ok(Self { all, notes: notes.iter().map(note).collect::<Result<_>>()? })
    }

    /// Those that the last primary had otherwise. A note says nothing of an event that was altered after it.
    fn to_resume(&self) -> impl Iterator<Item = (&Name, &Event, Status)> {
        self.all.iter().filter_map(|(name, event)| {
            let note = self.notes.get(name).filter(|it| it.altered >= event.altered)?;
            (event.status != Some(note.status)).then_some((name, event, note.status))
        })
    }

    /// What the table should hold, if it does not. An event that was altered from `open_second` on
    /// could be altered again at the same time, so it has to wait.
    fn to_note(&self, open_second: i64) -> Option<BTreeMap<&Name, Note>> {
        let note = |name, Event { status, altered, .. }: &Event| match *status {
            Some(status) if *altered < open_second => Some(Note { status, altered: *altered }),
            _ => self.notes.get(name).copied(),
        };
        let wanted: BTreeMap<_, _> =
            self.all.iter().filter_map(|(name, it)| Some((name, note(name, it)?))).collect();
        (!wanted.iter().map(|(name, note)| (*name, note)).eq(&self.notes)).then_some(wanted)
    }

    fn undecided(&self) -> Vec<String> {
        self.all.iter().filter(|(_, it)| it.status.is_none()).map(|(name, _)| name.quoted()).collect()
    }
}

impl Name {
    fn quoted(&self) -> String {
        format!("{}.{}", identifier(&self.database), identifier(&self.event))
    }
}

fn noting(notes: BTreeMap<&Name, Note>) -> Vec<String> {
    let insert = |(name, Note { status, altered }): (&Name, Note)| {
        let (database, event) = (literal(&name.database), literal(&name.event));
        format!("INSERT INTO {TABLE} VALUES ({database}, {event}, {}, {altered})", status == Status::Enabled)
    };
    let clear = [
        format!("CREATE TABLE IF NOT EXISTS {TABLE} ({COLUMNS}) ENGINE = InnoDB"),
        "BEGIN".into(),
        format!("DELETE FROM {TABLE}"),
    ];
    clear.into_iter().chain(notes.into_iter().map(insert)).chain(["COMMIT".into()]).collect()
}

/// `ALTER EVENT` would give the event this session's account and character set, so both are set to its own.
async fn alter(
    sessions: &Sessions,
    unlogged: &Session,
    name: &Name,
    event: &Event,
    status: Status,
) -> Result<()> {
    let (user, host) = event.definer.rsplit_once('@').unwrap_or((&event.definer, ""));
    let (definer, character_set) =
        (format!("{}@{}", identifier(user), identifier(host)), literal(&event.character_set));
    let verb = if status == Status::Enabled { "ENABLE" } else { "DISABLE" };
    let statement = literal(&format!("ALTER DEFINER = {definer} EVENT {} {verb}", name.quoted()));
    let encoded = format!("SELECT CAST(CONVERT({statement} USING {character_set}) AS BINARY) AS encoded");
    let encoded = sessions.work.row(&encoded).await?;
    let collation = literal(&event.collation);
    unlogged
        .run([format!("SET character_set_client = {character_set}, collation_connection = {collation}")])
        .await?;
    unlogged.run_encoded(encoded.bytes("encoded")?).await
}

impl Mysql {
    /// On a primary whose scheduler is still off. Each member does this for itself when its turn comes, so it is not logged.
    pub(super) async fn resume_events(&mut self, sessions: &Sessions) -> Result<()> {
        let events = Events::read(&sessions.work).await?;
        if events.to_resume().next().is_none() {
            return Ok(());
        }
        let unlogged = self.server()?.new_session().await?;
        unlogged.run(["SET sql_log_bin = 0"]).await?;
        let resume = async {
            for (name, event, status) in events.to_resume() {
                if let Err(error) = alter(sessions, &unlogged, name, event, status).await {
                    tracing::warn!(%error, event = name.quoted(), "could not resume an event");
                }
            }
            Ok(())
        };
        client_gate::unguarded(sessions, resume).await
    }

    /// On an open primary. The commit waits for a replica, so it is made in the background.
    pub(super) async fn watch_events(&mut self, sessions: &Sessions) -> Result<()> {
        let second = jiff::Timestamp::now().as_second();
        let events = timeout(BACKGROUND_PATIENCE, Events::read(&sessions.work)).await??;
        let primary_state = self.primary_state()?;
        primary_state.undecided_events = events.undecided();
        let is_noting = primary_state.noting.as_ref().is_some_and(|it| !it.has_ended());
        let Some(statements) = events.to_note(second).filter(|_| !is_noting).map(noting) else {
            return Ok(());
        };
        self.check_acknowledgers(sessions).await?;
        let login = self.server()?.login.clone();
        self.primary_state()?.noting = Some(Task::spawn(async move {
            if let Err(error) = async { login.session().await?.run(statements).await }.await {
                tracing::warn!(%error, "could not note which events are enabled");
            }
        }));
        Ok(())
    }

    /// Called on a primary during a switchover, once no client is left to alter an event.
    pub(super) async fn note_events(&mut self, sessions: &Sessions) -> Result<()> {
        self.primary_state()?.noting = None;
        let Some(statements) = Events::read(&sessions.work).await?.to_note(i64::MAX).map(noting) else {
            return Ok(());
        };
        self.check_acknowledgers(sessions).await?;
        client_gate::unguarded(sessions, self.server()?.new_session().await?.run(statements)).await
    }
}

#[cfg(test)]
mod tests {
    use super::{Status::*, *};

    /// One event, last altered in second 10.
    fn events(status: Option<Status>, note: Option<(Status, i64)>) -> Events {
        let name = Name { database: "shop".into(), event: "purge".into() };
        Events {
            notes: note
                .map(|(status, altered)| (name.clone(), Note { status, altered }))
                .into_iter()
                .collect(),
            all: [(name, Event { status, altered: 10, ..Event::default() })].into(),
        }
    }

    #[test]
    fn an_event_is_resumed_only_by_a_note_that_is_no_older_than_its_last_change() {
        let resumed = |status, note| events(status, note).to_resume().map(|it| it.2).next();
        assert_eq!(resumed(None, Some((Enabled, 10))), Some(Enabled));
        assert_eq!(resumed(Some(Enabled), Some((Disabled, 12))), Some(Disabled));
        assert_eq!(resumed(Some(Enabled), Some((Enabled, 10))), None);
        assert_eq!([resumed(None, Some((Enabled, 9))), resumed(None, None)], [None, None]);
    }

    #[test]
    fn an_event_is_noted_once_the_second_of_its_last_change_is_over() {
        let noted = |status, note, second| {
            events(status, note).to_note(second).map(|it| Vec::from_iter(it.into_values()))
        };
        assert_eq!(noted(Some(Disabled), Some((Enabled, 9)), 10), None);
        assert_eq!(
            noted(Some(Disabled), Some((Enabled, 9)), 11),
            Some(vec![Note { status: Disabled, altered: 10 }])
        );
        assert_eq!([noted(Some(Enabled), Some((Enabled, 10)), 11), noted(None, None, 11)], [None, None]);
    }
}
