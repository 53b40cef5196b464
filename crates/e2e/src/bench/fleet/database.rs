//! A stand-in for one group's databases. It holds no data, and every step is done at once.

use std::collections::BTreeMap;

use ballast_member::{Data, Follower, Health, History, Outcome, Step};
use ballast_model::{Epoch, Incarnation, Position, Uptake};

#[derive(Clone, Copy, Default, PartialEq)]
enum Server {
    #[default]
    Stopped,
    /// It follows the primary of this epoch.
    Standby(Option<Epoch>),
    Primary(Epoch),
}

#[derive(Default)]
struct Volume {
    server: Server,
    /// The epoch that last wrote to it.
    written: Option<Epoch>,
}

#[derive(Default)]
pub struct Databases(BTreeMap<Incarnation, Volume>);

impl Databases {
    pub fn data(&self, member: &Incarnation) -> Data {
        if self.0.get(member).is_some_and(|it| it.written.is_some()) { Data::Usable } else { Data::None }
    }

    pub fn lose(&mut self, member: &Incarnation) {
        self.0.remove(member);
    }

    pub fn perform(&mut self, member: &Incarnation, step: &Step) -> Outcome {
        let Volume { server, written } = self.0.entry(member.clone()).or_default();
        match step {
            Step::Initialize => *written = Some(Epoch(1)),
            Step::Copy(upstream) => (*server, *written) = (Server::Stopped, Some(upstream.epoch)),
            Step::Follow(upstream) | Step::Rewind(upstream) => {
                (*server, *written) = (Server::Standby(Some(upstream.epoch)), Some(upstream.epoch));
            }
            Step::Start(acks) => {
                let as_primary = *written == Some(acks.epoch);
                *server = if as_primary { Server::Primary(acks.epoch) } else { Server::Standby(None) };
                return Outcome::Started { as_primary };
            }
            Step::Stop(_) => *server = Server::Stopped,
            Step::Detach => *server = Server::Standby(None),
            Step::Locate => {
                return Outcome::Located(Position { epoch: written.unwrap_or_default(), offset: 0 });
            }
            Step::Compare(..) => return Outcome::Compared(History::Continues),
            Step::Promote(acks) | Step::Await(acks) => {
                (*server, *written) = (Server::Primary(acks.epoch), Some(acks.epoch));
                return Outcome::InForceFrom(0);
            }
            Step::Configure(_) => return Outcome::Configured(Uptake::InForce),
            Step::Retain(_) | Step::Open | Step::ApplyAccounts => {}
            Step::Launch | Step::Attend | Step::Mirror(_) => {
                return Outcome::Failed(format!("a stand-in cannot {}", step.describe()));
            }
        }
        Outcome::Done
    }

    pub fn health(&self, member: &Incarnation) -> Health {
        let running =
            |server| self.0.iter().filter(move |(_, it)| it.server == server).map(|(id, _)| id.clone());
        match self.0.get(member).map(|it| it.server).unwrap_or_default() {
            Server::Stopped => Health::Exited("stopped".into()),
            Server::Standby(epoch) => Health::Standby {
                streaming: epoch.is_some_and(|it| running(Server::Primary(it)).count() > 0),
                received: 0,
            },
            Server::Primary(epoch) => {
                let current = Follower { flushed: 0, behind: 0, streaming: true, lagging: false };
                let followers = running(Server::Standby(Some(epoch))).map(|id| (id, current)).collect();
                Health::Primary { followers, tampered: false }
            }
        }
    }
}
