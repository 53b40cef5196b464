//! One caller's connection.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use ballast_link::{Error, Identity, Peer, Wire};
use ballast_model::{
    backup::{
        access::Agent,
        gateway::{CONFIG_DIR, Caller, MAX_OBJECT_BYTES, Reply, Request},
    },
    pod,
};
use tokio::{
    net::TcpStream,
    sync::{Mutex, Semaphore},
    time::timeout,
};
use tokio_util::bytes::Bytes;

use crate::{access::Guard, objects::Objects};

const HELLO: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(90);
/// Each holds one object in memory.
const AT_ONCE: usize = 16;
/// So that one namespace cannot keep the others out.
const SHARE: usize = 4;
const LONGEST_TURN: Duration = Duration::from_secs(120);

pub struct Gateway {
    objects: Objects,
    guard: Guard,
    turns: Semaphore,
    /// By namespace. The operator has none.
    shares: Mutex<BTreeMap<Option<String>, Arc<Semaphore>>>,
}

impl Gateway {
    pub fn new(objects: Objects, guard: Guard) -> Self {
        Self { objects, guard, turns: Semaphore::new(AT_ONCE), shares: Mutex::default() }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        match self.converse(socket).await {
            // The kubelet's probe connects and hangs up, and callers leave when they have done.
            Err(Error::Closed | Error::Timeout(_)) => {}
            Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
            Err(error) => tracing::warn!(%error, "a connection ended"),
        }
    }

    async fn converse(&self, socket: TcpStream) -> Result<Infallible, Error> {
        let mut wire: Wire<(), Caller> =
            Identity::mounted(CONFIG_DIR.as_ref(), pod::AGENT_FILES)?.accept(socket).await?;
        let caller = wire.receive_within(HELLO).await?;
        wire.check_peer(match &caller {
            Caller::Operator => Peer::Operator,
            Caller::Agent { namespace, component } => Peer::Agent { namespace, component },
        })?;
        let (mut wire, share): (Wire<Reply, Request>, _) = (wire.then(), self.share_of(&caller).await);
        let agent = match caller {
            Caller::Operator => None,
            Caller::Agent { namespace, component } => {
                Some(Agent { namespace, component, owner: wire.peer_owner() })
            }
        };
        loop {
            let request = wire.receive_within(IDLE).await?;
            let _turn = (share.acquire().await, self.turns.acquire().await);
            timeout(LONGEST_TURN, self.exchange(&mut wire, agent.as_ref(), &request)).await??;
            // It has been refused, and presents a reissued certificate only on a new connection.
            if agent.as_ref().is_some_and(|it| it.owner.is_none()) {
                return Err(Error::Closed);
            }
        }
    }

    async fn share_of(&self, caller: &Caller) -> Arc<Semaphore> {
        let namespace = match caller {
            Caller::Operator => None,
            Caller::Agent { namespace, .. } => Some(namespace.to_lowercase()),
        };
        self.shares.lock().await.entry(namespace).or_insert_with(|| Semaphore::new(SHARE).into()).clone()
    }

    /// Without an agent, the caller is the operator.
    async fn exchange(
        &self,
        wire: &mut Wire<Reply, Request>,
        agent: Option<&Agent>,
        request: &Request,
    ) -> Result<(), Error> {
        let contents = match request {
            Request::Put(_) => wire.receive_contents(MAX_OBJECT_BYTES).await?,
            _ => Vec::new(),
        };
        match self.answer(agent, request, contents.into()).await {
            Ok(contents) => {
                wire.send(&Reply::Done).await?;
                wire.send_contents(contents).await
            }
            Err(reply) => wire.send(&reply).await,
        }
    }

    async fn admit(&self, agent: Option<&Agent>, request: &Request) -> Result<(), Reply> {
        if !request.is_plain() {
            return Err(Reply::Refused(format!("the gateway lets nobody {request:?}")));
        }
        let Some(agent) = agent else { return Ok(()) };
        if self
            .guard
            .allows(&self.objects, agent, request)
            .await
            .map_err(|it| Reply::Failed(describe(&it)))?
        {
            return Ok(());
        }
        tracing::warn!(?agent, ?request, "refused");
        // The caller tries again, since the operator may be about to list it.
        Err(Reply::Failed(format!("the gateway's access list does not let {} do this", agent.component)))
    }

    async fn answer(
        &self,
        agent: Option<&Agent>,
        request: &Request,
        contents: Bytes,
    ) -> Result<Bytes, Reply> {
        self.admit(agent, request).await?;
        let nothing = |()| Bytes::new();
        let outcome = match request {
            Request::Put(key) if agent.is_none() => self.objects.put(key, contents).await.map(nothing),
            Request::Put(key) => self.objects.add(key, contents).await.map(nothing),
            Request::Get(key) => self.objects.get(key).await,
            Request::Delete(keys) => self.objects.delete(keys).await.map(nothing),
            Request::List { folder, after } => {
                let page = self.objects.list(folder, after.as_deref()).await;
                page.map(|page| serde_json::to_vec(&page).unwrap_or_default().into())
            }
        };
        outcome.map_err(|error| match (&error, request) {
            (object_store::Error::NotFound { .. }, Request::Get(_)) => Reply::Missing,
            (object_store::Error::AlreadyExists { .. }, _) => Reply::Refused(error.to_string()),
            _ => Reply::Failed(describe(&error)),
        })
    }
}

/// With its deepest cause, and without the time that it took, which would make each failure news.
fn describe(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let (words, root) = (error.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
    let gist = words.split_once(" - ").map_or(words.as_str(), |it| it.1);
    if gist.contains(&root) { gist.to_owned() } else { format!("{gist}: {root}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_namespace_that_holds_its_turns_leaves_some_for_the_others() {
        let store = Box::new(object_store::memory::InMemory::new());
        let objects = Objects { store, prefix: Default::default(), lists_in_order: false };
        let gateway = Gateway::new(objects, Guard::new("list".into()));
        let share = async |namespace: &str, component: &str| {
            gateway
                .share_of(&Caller::Agent { namespace: namespace.into(), component: component.into() })
                .await
        };
        let held = share("shop", "a").await.try_acquire_many_owned(SHARE as u32).unwrap();
        assert_eq!(share("Shop", "b").await.available_permits(), 0);
        assert_eq!(share("bank", "a").await.available_permits(), held.num_permits());
    }
}
