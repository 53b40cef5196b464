//! Redis without Sentinel, where Ballast picks the primary. Replication is always asynchronous.

use async_trait::async_trait;
use ballast_model::{Epoch, Position};
use ballast_protocol::{
    appointed::{AppointedStep, Follower, History, Upstream},
    elected::redis::{Address, Info, watched::RoleConfig},
    member::{Health, Outcome},
};

use super::{
    Error, Redis, Result,
    client::{Client, pod_ports},
};
use crate::{Appointed, Context, StepResult};

const LAGGING_SECONDS: u64 = 10;

/// A replica of this follows nobody, stays read-only, and can still resume from where it is.
fn nowhere() -> Address {
    Address { host: "127.0.0.1".into(), port: 1 }
}

fn address(upstream: &Upstream) -> Address {
    pod_ports().address(upstream.address)
}

#[async_trait(?Send)]
impl Appointed for Redis {
    async fn perform(&mut self, step: &AppointedStep, context: &Context) -> StepResult<Outcome> {
        match step {
            AppointedStep::Start(acks) => {
                let term = u64::from(acks.epoch.0);
                let as_primary =
                    self.saved_state.last_primacy.is_some_and(|last_primacy| last_primacy.term == term);
                if as_primary {
                    self.note_primacy(term)?;
                }
                self.start((!as_primary).then(nowhere).as_ref(), RoleConfig::default(), context).await?;
                return Ok(Outcome::Started { as_primary });
            }
            AppointedStep::Promote(acks) => {
                self.loaded().await?;
                self.note(|saved_state| saved_state.epoch = acks.epoch)?;
                self.note_primacy(acks.epoch.0.into())?;
                self.client().await?.tell(&["REPLICAOF", "NO", "ONE"]).await?;
                return Ok(Outcome::InForceFrom(0));
            }
            AppointedStep::Await(_) => return Ok(Outcome::InForceFrom(0)),
            AppointedStep::Locate => return Ok(Outcome::Located(self.locate().await?)),
            // Redis compares histories itself, and copies afresh if it has to. This finds why it could not.
            AppointedStep::Compare(upstream, _) => {
                let password = context.replication_password.as_ref();
                let password =
                    password.ok_or(Error::Unexpected("it has not been given a password".into()))?;
                Client::remote(&address(upstream), password).await?;
                return Ok(Outcome::Compared(History::Continues));
            }
            // It ranks below every member until its first copy is whole.
            AppointedStep::Copy(_) => {
                self.note(|saved_state| (saved_state.has_data, saved_state.epoch) = (true, Epoch(0)))?
            }
            AppointedStep::Follow(upstream) | AppointedStep::Rewind(upstream) => {
                if self.is_running() {
                    self.loaded().await?;
                    self.align(context).await?;
                    self.client().await?.follow(&address(upstream)).await?;
                } else {
                    self.start(Some(&address(upstream)), RoleConfig::default(), context).await?;
                }
                self.runtime.following = Some(upstream.epoch);
            }
            AppointedStep::Detach => {
                let info = self.loaded().await?;
                self.note_sync(&info);
                (self.runtime.following, self.runtime.is_working) = (None, false);
                self.client().await?.follow(&nowhere()).await?;
            }
            // Redis cannot turn clients away, so those that the write Service led to a replica are sent off now.
            AppointedStep::Open if self.info().await?.primary.is_some() => {
                self.client().await?.evict_clients().await?
            }
            AppointedStep::Open | AppointedStep::Retain(_) => {}
        }
        Ok(Outcome::Done)
    }
}

impl Redis {
    /// A restart forgets the offset, so a server that has had one ranks last among its epoch's.
    async fn locate(&mut self) -> Result<Position> {
        let offset = match self.is_running() && self.runtime.has_synced {
            true => self.info().await?.offset,
            // Of two that have both restarted, the former primary has more.
            false => self.saved_state.final_offset.max(self.saved_state.last_primacy.is_some().into()),
        };
        Ok(Position { epoch: self.saved_state.epoch, offset })
    }

    fn note_sync(&mut self, info: &Info) {
        if let Some(epoch) = self.runtime.following.filter(|_| info.is_linked) {
            self.runtime.has_synced = true;
            self.note_if_possible(|saved_state| saved_state.epoch = epoch);
        }
    }

    pub(super) fn appointed_health(&mut self, info: &Info, context: &Context) -> Health {
        self.note_sync(info);
        if info.primary.is_some() {
            return match info.copying {
                Some(_) => Health::Starting,
                None => Health::Standby { streaming: info.is_linked, received: info.offset },
            };
        }
        let members = context.address_book.iter().flat_map(|address_book| address_book.own.members.values());
        let followers = members.filter_map(|contact| {
            let replica = info
                .replicas
                .iter()
                .filter(|it| it.address.is_of(contact))
                .min_by_key(|it| it.silent_seconds)?;
            let follower = Follower {
                flushed: replica.offset,
                behind: info.offset.saturating_sub(replica.offset),
                streaming: replica.is_online,
                lagging: replica.silent_seconds > LAGGING_SECONDS,
            };
            Some((contact.incarnation.clone(), follower))
        });
        Health::Primary { followers: followers.collect(), tampered: false }
    }
}
