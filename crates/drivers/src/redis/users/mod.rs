//! Redis does not replicate its users, so the agents pass on those that people make with `ACL SETUSER`.
//!
//! The members form a tree, and each merges its users with its parent's in both directions. A replica's parent is its
//! primary. Among shards' primaries the root is the one with slot 0, and among Sentinels the first.

mod acl;
mod merge;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::Password;
use ballast_protocol::elected::redis::{Address, Info};
use redis::{Cmd, RedisResult, Value};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use self::{
    acl::{Marker, escaped},
    merge::Baseline,
};
use super::{
    Error, Mode, Redis, Result,
    client::{Client, DEADLINE},
    layout::Layout,
};
use crate::{Context, blocking, files, task::Task};

pub use self::acl::Acl;

const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
/// By this long after a change, the other members have it. Until then a root that is deposed passes it to its successor.
const SPREAD: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Place {
    Root,
    Under(Address, Password),
    #[default]
    Unknown,
}

/// The task that keeps a running server's users in step.
pub struct Sharing {
    purpose: (Place, BTreeSet<String>),
    difference: watch::Receiver<Option<String>>,
    _task: Task,
}

impl Redis {
    pub(super) fn managed_users(&self) -> BTreeSet<String> {
        self.saved_state.keyring.names().map(|name| escaped(name.as_bytes())).collect()
    }

    /// Returns why this member's users differ from the others', if they do.
    pub(super) fn share_users(&mut self, info: &Info, context: &Context) -> Option<String> {
        let purpose = (!context.is_paused()).then(|| (self.place(info, context), self.managed_users()));
        self.runtime.sharing.take_if(|it| Some(&it.purpose) != purpose.as_ref());
        let (place, managed) = purpose?;
        let sharing = self.runtime.sharing.get_or_insert_with(|| {
            let (sender, difference) = watch::channel(None);
            let user_sync = UserSync {
                layout: self.layout.clone(),
                password: self.password.clone(),
                place: place.clone(),
                managed: BTreeSet::clone(&managed),
                own: None,
                parent: None,
                saved: None,
            };
            Sharing { purpose: (place, managed), difference, _task: Task::spawn(user_sync.run(sender)) }
        });
        sharing.difference.borrow().clone()
    }

    fn place(&self, info: &Info, context: &Context) -> Place {
        let Some(password) = context.replication_password.clone().filter(|_| self.runtime.is_working) else {
            return Place::Unknown;
        };
        let first =
            context.address_book.as_ref().and_then(|address_book| address_book.own.members.values().next());
        match (self.mode(context), &info.primary) {
            (Mode::Sentinel, _) if first.is_some_and(|it| it.incarnation == self.incarnation) => Place::Root,
            (Mode::Sentinel, _) => match first.and_then(|it| it.endpoint.as_ref()) {
                Some(endpoint) => Place::Under(endpoint.into(), password),
                None => Place::Unknown,
            },
            (_, Some(primary)) => Place::Under(primary.clone(), password),
            (Mode::Cluster, None) => self.runtime.node_state.place.clone(),
            (Mode::Appointed | Mode::Watched, None) => Place::Root,
        }
    }
}

struct UserSync {
    layout: Layout,
    password: Password,
    place: Place,
    managed: BTreeSet<String>,
    own: Option<Client>,
    parent: Option<Client>,
    /// What the server had when it was last made to save, and since when.
    saved: Option<(Acl, Instant)>,
}

/// The server's words for each user that it would not take.
type Refusals = BTreeMap<String, String>;

impl UserSync {
    async fn run(mut self, difference: watch::Sender<Option<String>>) {
        loop {
            // The probe reports a server that does not answer.
            if let Ok((client, own)) = self.list_own().await {
                difference.send_replace(self.round(&client, &own).await);
            }
            sleep(BETWEEN_ROUNDS).await;
        }
    }

    async fn list_own(&mut self) -> Result<(Client, Acl)> {
        let client = match self.own.take() {
            Some(client) => client,
            None => Client::local(&self.layout.socket(), &self.password).await?,
        };
        let acl = self.list(&client).await?;
        Ok((self.own.insert(client).clone(), acl))
    }

    async fn list(&self, client: &Client) -> Result<Acl> {
        Ok(Acl::parse(&client.ask::<Vec<Vec<u8>>>(&["ACL", "LIST"]).await?, &self.managed))
    }

    async fn round(&mut self, client: &Client, own: &Acl) -> Option<String> {
        let file = self.layout.baseline();
        let baseline: Baseline = match blocking(move || files::read_json(&file)).await {
            Ok(baseline) => baseline.unwrap_or_default(),
            Err(error) => return Some(format!("it cannot tell which users have changed: {error}")),
        };
        match self.share(client, own, &baseline).await {
            Ok(refusals) => {
                let (name, words) = refusals.first_key_value()?;
                Some(format!("the user {name} cannot be copied between it and another member: {words}"))
            }
            // A parent that does not answer matters here only if this member has a change for it.
            Err(error) => {
                let name = baseline.unshared(own).into_iter().find(|name| !self.managed.contains(name))?;
                Some(format!("its change to the user {name} is not saved and passed on: {error}"))
            }
        }
    }

    async fn share(&mut self, client: &Client, own: &Acl, baseline: &Baseline) -> Result<Refusals> {
        let has_changed = self.saved.as_ref().is_some_and(|(saved, _)| saved.digests() != own.digests());
        if let Some(marker) = own.marker.as_ref().filter(|_| has_changed && self.place == Place::Root) {
            mark(client, &marker.next()).await?;
        }
        if self.saved.as_ref().is_none_or(|(saved, _)| saved != own) {
            client.tell(&["ACL", "SAVE"]).await?;
            self.saved = Some((own.clone(), Instant::now()));
        }
        let has_spread = self.saved.as_ref().is_some_and(|(_, since)| since.elapsed() > SPREAD);
        match self.place.clone() {
            Place::Under(address, password) => {
                let parent = match self.parent.take() {
                    Some(parent) => parent,
                    None => Client::remote(&address, &password).await?.within(DEADLINE),
                };
                let refusals = self.merge((client, own), &parent, baseline).await?;
                self.parent = Some(parent);
                return Ok(refusals);
            }
            Place::Root if own.marker.is_none() => mark(client, &Marker::draw()).await?,
            Place::Root if has_spread => self.store(baseline, Baseline::of(own, own)).await?,
            Place::Root | Place::Unknown => {}
        }
        Ok(Refusals::new())
    }

    /// It can be cut short anywhere: a user that was copied and not yet noted is equal on both sides.
    async fn merge(
        &self,
        (client, own): (&Client, &Acl),
        parent: &Client,
        stored: &Baseline,
    ) -> Result<Refusals> {
        let theirs = self.list(parent).await?;
        let Some(marker) = &theirs.marker else {
            // The parent's agent may be too old to draw one, and this member may be about to succeed it.
            if own.marker.is_none() {
                return mark(parent, &Marker::draw()).await.map(|()| Refusals::new());
            }
            return Err(Error::Unexpected(
                "the member that it shares users with has yet to get the others'".into(),
            ));
        };
        let earlier = stored.between(own, &theirs);
        let (merge, mut baseline) = (earlier.merge(own, &theirs), Baseline::of(own, &theirs));
        if baseline == *stored && own.marker == theirs.marker {
            return Ok(Refusals::new());
        }
        let mut refusals = copy(&merge.push, own, &theirs, parent).await?;
        refusals.extend(copy(&merge.pull, &theirs, own, client).await?);
        match own.marker.as_ref().filter(|_| own.is_ahead_of(&theirs)) {
            // Neither side may seem up to date while it lacks a user.
            _ if !refusals.is_empty() && own.id() == theirs.id() => {}
            _ if !refusals.is_empty() => mark(client, &marker.first()).await?,
            Some(later) => mark(parent, later).await?,
            None => mark(client, marker).await?,
        }
        baseline.note(&merge, &self.list(client).await?, &self.list(parent).await?);
        baseline.revert(&earlier, &refusals.keys().cloned().collect());
        if baseline != *stored {
            // Otherwise a user that a crash took from either side would count as deleted.
            parent.tell(&["ACL", "SAVE"]).await?;
            client.tell(&["ACL", "SAVE"]).await?;
        }
        self.store(stored, baseline).await.map(|()| refusals)
    }

    async fn store(&self, stored: &Baseline, baseline: Baseline) -> Result<()> {
        let file = self.layout.baseline();
        if baseline != *stored {
            blocking(move || files::write(&file, serde_json::to_vec_pretty(&baseline)?)).await?;
        }
        Ok(())
    }
}

async fn mark(server: &Client, marker: &Marker) -> Result<()> {
    server.ask_all(redis::pipe().add_command(marker.command())).await
}

async fn copy(names: &BTreeSet<String>, from: &Acl, to: &Acl, target: &Client) -> Result<Refusals> {
    let (names, commands): (Vec<String>, Vec<Cmd>) =
        names.iter().filter_map(|name| Some((name.clone(), from.copy(name, to)?))).unzip();
    if names.is_empty() {
        return Ok(Refusals::new());
    }
    let mut pipeline = redis::pipe();
    commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
    let answers: Vec<RedisResult<Value>> = target.ask_all(pipeline.ignore_errors()).await?;
    let refusal = |(name, answer): (String, RedisResult<Value>)| {
        Some((name, answer.and_then(Value::extract_error).err()?.to_string()))
    };
    Ok(names.into_iter().zip(answers).filter_map(refusal).collect())
}
