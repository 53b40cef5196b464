//! The agent's two sessions with its own server, which are made again whenever one ends.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use ballast_model::Password;
use tokio::{sync::watch, time::sleep};

use super::{
    Result, client_gate,
    gtid::Uuid,
    own_accounts::AGENT,
    session::{ACCESS_DENIED, Session},
};

/// Far shorter than the time from a server's listening to its accepting. See [`client_gate`].
const BETWEEN_DIALS: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Sessions {
    /// Only for what waits for no lock, so that a jammed server can still be seen and freed.
    pub watch: Session,
    /// Nothing that it does is logged or replicated.
    pub work: Session,
    pub uuid: Uuid,
    /// See [`client_gate::unguarded`].
    pub owes_guard: Arc<AtomicBool>,
}

#[derive(Clone)]
pub enum Contact {
    /// It has not answered yet.
    Awaited,
    Made(Sessions),
    Lost,
    Denied(String),
}

#[derive(Clone)]
pub struct Login {
    pub address: IpAddr,
    pub password: Password,
    /// Outlives the sessions.
    pub owes_guard: Arc<AtomicBool>,
}

impl Login {
    pub async fn session(&self) -> Result<Session> {
        let session = Session::connect(self.address, AGENT, &self.password).await?;
        session.run(["SET sql_log_off = 1"]).await?;
        Ok(session)
    }

    async fn sessions(&self) -> Result<Sessions> {
        let (watch, work) = tokio::try_join!(self.session(), self.session())?;
        work.run(["SET sql_log_bin = 0"]).await?;
        Ok(Sessions {
            uuid: watch.value("@@server_uuid").await?,
            watch,
            work,
            owes_guard: self.owes_guard.clone(),
        })
    }

    pub async fn keep_contact(self, contact: watch::Sender<Contact>) {
        loop {
            match self.sessions().await {
                Ok(sessions) => {
                    let is_first = matches!(*contact.borrow(), Contact::Awaited);
                    if is_first && client_gate::evict_clients(&sessions).await.is_err() {
                        continue;
                    }
                    contact.send_replace(Contact::Made(sessions.clone()));
                    tokio::select! { () = sessions.watch.broken() => {}, () = sessions.work.broken() => {} }
                    contact.send_replace(Contact::Lost);
                }
                Err(error) if error.code() == Some(ACCESS_DENIED) => {
                    return drop(contact.send_replace(Contact::Denied(error.to_string())));
                }
                Err(_) => sleep(BETWEEN_DIALS).await,
            }
        }
    }
}
