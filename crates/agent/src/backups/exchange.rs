//! What a replica asks of its primary's agent for the sake of backups, and the answers.

use std::{io, net::IpAddr, time::Duration};

use ballast_backup::{Writer, spool};
use ballast_link::{Error, Purpose, Wire};
use ballast_model::{backup::Stretch, protocol};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Source, archive::Archived, unarchived::Unarchived};
use crate::{network, options::Options};

/// Longer than a server gets to answer.
const ANSWER: Duration = Duration::from_secs(40);

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with one [`Answer::Applied`].
    Applied,
    /// Answered with any number of [`Answer::Piece`], and then [`Answer::End`].
    Unarchived,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Applied(u64),
    /// Its contents follow.
    Piece(Stretch),
    End,
    Failed(String),
}

/// A question that has been put.
pub struct Call(pub Wire<Question, Answer>);

impl Call {
    /// Nothing, if that agent is of the first release and cannot be asked.
    pub async fn to(primary: IpAddr, options: &Options, question: Question) -> io::Result<Option<Self>> {
        let call = async {
            let identity = network::identity()?;
            let mut wire =
                identity.dial_for(Purpose::Log, (primary, protocol::PORT).into(), options.peer()).await?;
            wire.check_owner(identity.owner().as_deref())?;
            if wire.purpose() != Purpose::Log {
                return Ok(None);
            }
            wire.send(&question).await.map(|()| Some(Self(wire)))
        };
        call.await.map_err(unanswered)
    }

    pub async fn answer(&mut self) -> io::Result<Answer> {
        match self.0.receive_within(ANSWER).await.map_err(unanswered)? {
            Answer::Failed(why) => Err(io::Error::other(format!("the primary: {why}"))),
            answer => Ok(answer),
        }
    }
}

fn unanswered(error: Error) -> io::Error {
    io::Error::other(format!("the primary's agent: {error}"))
}

#[derive(Clone)]
pub struct Respondent {
    pub(super) source: watch::Receiver<Option<Source>>,
    pub(super) archived: watch::Receiver<Option<Archived>>,
    pub(super) unarchived: Unarchived,
}

impl Respondent {
    pub async fn serve(&self, mut wire: Wire<Answer, Question>) -> Result<(), Error> {
        let question = wire.receive_within(ANSWER).await?;
        let source = self.source.borrow().clone();
        let last = match (question, source) {
            (_, None) => Err(io::Error::other("its server does not work")),
            (Question::Applied, Some(source)) => source.tap.applied().await.map(Answer::Applied),
            (Question::Unarchived, Some(source)) => {
                self.send_log(&source, &mut wire).await.map(|()| Answer::End)
            }
        };
        wire.send(&last.unwrap_or_else(|error| Answer::Failed(error.to_string()))).await
    }

    async fn send_log(&self, source: &Source, wire: &mut Wire<Answer, Question>) -> io::Result<()> {
        let Some(Archived { mut coverage, .. }) = self.archived.borrow().clone() else { return Ok(()) };
        let mut send = async |stretch, write: Writer<()>| {
            wire.send(&Answer::Piece(stretch)).await.map_err(io::Error::other)?;
            spool::send(wire, write).await
        };
        for piece in self.unarchived.spool.pieces()? {
            send(piece.stretch, piece.writer()).await?;
            coverage.add(piece.stretch);
        }
        // The asker has its own log from here on, and this one may grow faster than it is sent.
        let end = source.tap.applied().await?;
        while let Some(cut) = source.tap.cut(&coverage).await?.filter(|it| it.has_log_before(end)) {
            send(cut.stretch, cut.write).await?;
            coverage.add(cut.stretch);
        }
        Ok(())
    }
}
