//! Redis without Sentinel, where Ballast picks the primary. Replication is always asynchronous.

use ballast_member::{Follower, Health, History, Outcome, Step, Upstream};
use ballast_model::{Epoch, Position};

use super::{
    Error, Redis, Result,
    client::{Address, Client},
    config::Stance,
    info::Info,
    is_at,
};
use crate::Context;

const LAGGING_SECONDS: u64 = 10;

/// A replica of this follows nobody, stays read-only, and can still resume from where it is.
fn nowhere() -> Address {
    Address { host: "127.0.0.1".into(), port: 1 }
}

fn address(upstream: &Upstream) -> Address {
    Address::of_pod(upstream.address)
}

impl Redis {
    pub(super) async fn perform_appointed(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        match step {
            Step::Start(acks) => {
                let term = u64::from(acks.epoch.0);
                let as_primary = self.memo.reign.is_some_and(|reign| reign.term == term);
                if as_primary {
                    self.note_reign(term)?;
                }
                self.start((!as_primary).then(nowhere).as_ref(), Stance::default(), context).await?;
                return Ok(Outcome::Started { as_primary });
            }
            Step::Promote(acks) => {
                self.loaded().await?;
                self.note(|memo| memo.epoch = acks.epoch)?;
                self.note_reign(acks.epoch.0.into())?;
                self.client().await?.tell(&["REPLICAOF", "NO", "ONE"]).await?;
                return Ok(Outcome::InForceFrom(0));
            }
            Step::Await(_) => return Ok(Outcome::InForceFrom(0)),
            Step::Locate => return Ok(Outcome::Located(self.locate().await?)),
            // Redis compares histories itself, and copies afresh if it has to. This finds why it could not.
            Step::Compare(upstream, _) => {
                let password = context.replication_password.as_ref();
                let password =
                    password.ok_or(Error::Unexpected("it has not been given a password".into()))?;
                Client::remote(&address(upstream), password).await?;
                return Ok(Outcome::Compared(History::Continues));
            }
            // It ranks below every member until its first copy is whole.
            Step::Copy(_) => self.note(|memo| (memo.has_data, memo.epoch) = (true, Epoch(0)))?,
            Step::Follow(upstream) | Step::Rewind(upstream) => {
                if self.is_running() {
                    self.loaded().await?;
                    self.align(context).await?;
                    self.client().await?.follow(&address(upstream)).await?;
                } else {
                    self.start(Some(&address(upstream)), Stance::default(), context).await?;
                }
                self.life.following = Some(upstream.epoch);
            }
            Step::Detach => {
                let info = self.loaded().await?;
                self.note_sync(&info);
                (self.life.following, self.life.is_working) = (None, false);
                self.client().await?.follow(&nowhere()).await?;
            }
            // Redis cannot turn clients away, so those that the write Service led to a replica are sent off now.
            Step::Open if self.info().await?.primary.is_some() => {
                self.client().await?.evict_clients().await?
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }

    /// A restart forgets the offset, so a server that has had one ranks last among its epoch's.
    async fn locate(&mut self) -> Result<Position> {
        let offset = match self.is_running() && self.life.has_synced {
            true => self.info().await?.offset,
            // Of two that have both restarted, the former primary has more.
            false => self.memo.final_offset.max(self.memo.reign.is_some().into()),
        };
        Ok(Position { epoch: self.memo.epoch, offset })
    }

    fn note_sync(&mut self, info: &Info) {
        if let Some(epoch) = self.life.following.filter(|_| info.is_linked) {
            self.life.has_synced = true;
            self.note_if_possible(|memo| memo.epoch = epoch);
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
        let members = context.circle.iter().flat_map(|circle| circle.own.members.values());
        let followers = members.filter_map(|contact| {
            let replica = info
                .replicas
                .iter()
                .filter(|it| is_at(&it.address, contact))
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
