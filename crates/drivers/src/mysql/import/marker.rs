//! The table whose one row says that the copy is whole.

use crate::mysql::{
    Result,
    gtid::{Gtids, Uuid},
    session::{Session, literal},
};

const TABLE: &str = "mysql.ballast_import";

pub struct Marker {
    /// The source's GTIDs that the dump had.
    pub dumped: Gtids,
    /// A GTID of this copy's own. A replica that lacks it has not been cloned since.
    pub own: Gtids,
    /// Present from before the source is fenced until after it is open again.
    pub fence: Option<Fence>,
}

/// The source's settings from before it.
#[derive(Clone, Copy)]
pub struct Fence {
    pub was_read_only: bool,
}

impl Marker {
    pub async fn read(session: &Session) -> Result<Option<Self>> {
        if session.rows("SHOW TABLES FROM mysql LIKE 'ballast\\_import'").await?.is_empty() {
            return Ok(None);
        }
        let Some(row) = session.rows(&format!("SELECT * FROM {TABLE}")).await?.pop() else { return Ok(None) };
        let fence = row.get::<u8>("was_read_only").ok().map(|it| Fence { was_read_only: it == 1 });
        Ok(Some(Self { dumped: row.get("dumped")?, own: row.get("own")?, fence }))
    }

    /// It is not logged, or a replica that lacks the rows could get it.
    pub async fn create(unlogged: &Session, dumped: &Gtids) -> Result<()> {
        let (dumped, own) = (literal(&dumped.to_string()), Uuid(rand::random()));
        unlogged.run([
            format!("CREATE TABLE {TABLE} (id int PRIMARY KEY, dumped longtext, own text, was_read_only bool) ENGINE = InnoDB"),
            format!("INSERT INTO {TABLE} VALUES (1, {dumped}, '{own}:1', NULL)"),
        ]).await
    }

    pub async fn note_fence(session: &Session, fence: Option<Fence>) -> Result<()> {
        let value = fence.map_or("NULL".into(), |it| it.was_read_only.to_string());
        session.run([format!("UPDATE {TABLE} SET was_read_only = {value}")]).await
    }

    pub async fn remove(session: &Session) -> Result<()> {
        session.run([format!("DROP TABLE IF EXISTS {TABLE}")]).await
    }
}
