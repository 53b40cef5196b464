//! What a replica asks of its primary's agent for the sake of backups and upgrades, and the answers.

use std::{io, net::IpAddr, time::Duration};

use ballast_link::{Error, Purpose, Wire};
use ballast_model::{Lineage, backup::LogRange, pod};
use serde::{Deserialize, Serialize};

use crate::{network, options::Options};

/// Longer than a server gets to answer.
pub const ANSWER: Duration = Duration::from_secs(40);

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with one [`Answer::Applied`].
    Applied,
    /// Answered with any number of [`Answer::Segment`], and then [`Answer::End`].
    Unarchived,
    /// Answered with [`Answer::Files`], or with [`Answer::End`] if that data is not staged yet.
    Staged(Lineage),
    /// Answered with any number of [`Answer::Working`], and then [`Answer::Files`].
    LocalClone,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Applied(u64),
    /// Its contents follow.
    #[serde(rename = "Piece")]
    Segment(LogRange),
    Working,
    /// They follow.
    Files,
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
                identity.dial_for(Purpose::Log, (primary, pod::AGENT_PORT).into(), options.peer()).await?;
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
