//! How a primary's agent answers its replicas' questions.

use std::{io, path::PathBuf};

use super::{archive::Archived, destination::Source, unarchived::Unarchived};
use crate::{
    exchange::{ANSWER, Answer, Question},
    upgrade,
};
use ballast_backup::{Writer, spool};
use ballast_link::{Error, Wire};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Responder {
    pub(super) volume: PathBuf,
    pub(super) source: watch::Receiver<Option<Source>>,
    pub(super) archived: watch::Receiver<Option<Archived>>,
    pub(super) unarchived: Unarchived,
}

impl Responder {
    pub async fn serve(&self, mut wire: Wire<Answer, Question>) -> Result<(), Error> {
        let question = wire.receive_within(ANSWER).await?;
        let source = self.source.borrow().clone();
        let last = match (question, source) {
            (Question::Staged(lineage), _) => {
                upgrade::send(&self.volume, &lineage, &mut wire).await.map(|()| Answer::End)
            }
            (_, None) => Err(io::Error::other("its server does not work")),
            (Question::Applied, Some(source)) => source.backup_source.applied().await.map(Answer::Applied),
            (Question::LocalClone, Some(source)) => {
                upgrade::send_clone(&source.backup_source, &mut wire).await.map(|()| Answer::End)
            }
            (Question::Unarchived, Some(source)) => {
                self.send_log(&source, &mut wire).await.map(|()| Answer::End)
            }
        };
        wire.send(&last.unwrap_or_else(|error| Answer::Failed(error.to_string()))).await
    }

    async fn send_log(&self, source: &Source, wire: &mut Wire<Answer, Question>) -> io::Result<()> {
        let Some(Archived { mut coverage, .. }) = self.archived.borrow().clone() else { return Ok(()) };
        let mut send = async |range, write: Writer<()>| {
            wire.send(&Answer::Segment(range)).await.map_err(io::Error::other)?;
            spool::send(wire, write).await
        };
        for segment in self.unarchived.spool.segments()? {
            send(segment.range, segment.writer()).await?;
            coverage.add(segment.range);
        }
        // The asker has its own log from here on, and this one may grow faster than it is sent.
        let end = source.backup_source.applied().await?;
        while let Some(cut) = source.backup_source.cut(&coverage).await?.filter(|it| it.has_log_before(end)) {
            send(cut.range, cut.write).await?;
            coverage.add(cut.range);
        }
        Ok(())
    }
}
