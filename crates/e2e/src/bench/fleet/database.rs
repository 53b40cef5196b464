//! A stand-in for one group's databases. It holds no data, and every step is done at once.

use std::collections::BTreeMap;

use ballast_model::{Epoch, Incarnation, Position};
use ballast_protocol::{
    ConfigStatus,
    appointed::{AppointedStep, Follower, History},
    member::{Data, Health, Outcome, Step},
};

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
            Step::Stop(_) => *server = Server::Stopped,
            Step::Configure(_) => return Outcome::Configured(ConfigStatus::InForce),
            Step::ApplyAccounts => {}
            Step::Appointed(step) => return self.perform_appointed(member, step),
            Step::Restore(..) | Step::FollowSource(_) | Step::SelfElecting(_) | Step::Upgrade(_) => {
                return Outcome::Failed(format!("a stand-in cannot {}", step.describe()));
            }
        }
        Outcome::Done
    }

    fn perform_appointed(&mut self, member: &Incarnation, step: &AppointedStep) -> Outcome {
        let Volume { server, written } = self.0.entry(member.clone()).or_default();
        match step {
            AppointedStep::Copy(upstream) => (*server, *written) = (Server::Stopped, Some(upstream.epoch)),
            AppointedStep::Follow(upstream) | AppointedStep::Rewind(upstream) => {
                (*server, *written) = (Server::Standby(Some(upstream.epoch)), Some(upstream.epoch));
            }
            AppointedStep::Start(acks) => {
                let as_primary = *written == Some(acks.epoch);
                *server = if as_primary { Server::Primary(acks.epoch) } else { Server::Standby(None) };
                return Outcome::Started { as_primary };
            }
            AppointedStep::Detach => *server = Server::Standby(None),
            AppointedStep::Locate => {
                return Outcome::Located(Position { epoch: written.unwrap_or_default(), offset: 0 });
            }
            AppointedStep::Compare(..) => return Outcome::Compared(History::Continues),
            AppointedStep::Promote(acks) | AppointedStep::Await(acks) => {
                (*server, *written) = (Server::Primary(acks.epoch), Some(acks.epoch));
                return Outcome::InForceFrom(0);
            }
            AppointedStep::Retain(_) | AppointedStep::Open => {}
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
