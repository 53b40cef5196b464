//! A whole copy, with sessions in each of its databases on both servers.

use futures::future::try_join_all;

use super::{
    fence::Fence,
    globals::Globals,
    guards,
    link::Link,
    marker::{self, Copy, Marker},
    source::Source,
};
use crate::postgresql::{Error, Result, session::Session};

pub struct Sessions {
    /// In the database `postgres`.
    pub target: Session,
    pub links: Vec<Link>,
    pub globals: Globals,
    pub copy: Copy,
}

impl Sessions {
    pub fn source(&self) -> Result<&Session> {
        self.links
            .first()
            .map(|it| &it.source)
            .ok_or_else(|| Error::Unexpected("the source has no database to import".into()))
    }

    pub async fn mark(&self, fence: Option<Fence>) -> Result<()> {
        Marker { copy: Some(self.copy.clone()), fence }.write(&self.target).await
    }

    /// What has happened on the source that the copy cannot follow.
    pub async fn change(&self, source: &Source, name: &str) -> Result<Option<String>> {
        if marker::timeline(self.source()?).await? != self.copy.source_timeline {
            return Ok(Some("the source has another primary".into()));
        }
        if source.databases(self.source()?).await? != self.copy.databases {
            return Ok(Some("a database was created, renamed or dropped".into()));
        }
        let changes = self.links.iter().map(async |link| {
            let is_same =
                self.copy.digests.get(&link.database) == Some(&guards::digest(&link.source, name).await?);
            Result::Ok(match link.has_slot().await? {
                true if is_same => None,
                true => {
                    Some(format!("the schema of {} has changed, or it has got large objects", link.database))
                }
                false => Some(format!("the source has given up the slot {}", link.slot)),
            })
        });
        Ok(try_join_all(changes).await?.into_iter().flatten().next())
    }

    pub async fn mirror(&mut self) -> Result<()> {
        try_join_all(self.links.iter_mut().map(Link::mirror)).await?;
        self.globals.mirror(self.source()?, &self.target, &self.copy.databases).await
    }

    pub async fn stop_applying(&self) -> Result<()> {
        let alter = async |link: &Link| {
            link.target.execute(&format!("ALTER SUBSCRIPTION {} DISABLE", link.slot)).await
        };
        try_join_all(self.links.iter().map(alter)).await.map(drop)
    }
}
