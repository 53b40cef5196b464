//! Reaching a cluster's servers.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Database, Dialect, Engine, Layout, Outlook, Transport, eventually};

impl<E: Engine> Database<E> {
    pub async fn secret(&self, account: &str, key: &str) -> Result<String> {
        self.site.secret(&self.secret_name(account), key).await
    }

    pub async fn config_for(&self, host: &str) -> Result<E::Login> {
        let password = match E::ADMINISTRATOR {
            "" => String::new(),
            account => self.secret(account, "password").await?,
        };
        E::equip(self.over_its_transport(E::login(host, &password)), self).await
    }

    pub fn over_its_transport(&self, login: E::Login) -> E::Login {
        match self.transport {
            Transport::Plain => login,
            Transport::Tls => E::over_tls(login),
        }
    }

    /// For a client that writes through every change: the write Service, or every shard's members.
    pub async fn application(&self) -> Result<E::Login> {
        if E::LAYOUT != Layout::Sharded {
            return self.config_for(&self.service_address(&self.write_service()).await?).await;
        }
        let hosts: Vec<String> = self.groups().await?.iter().map(Self::headless_host).collect();
        Ok(self
            .over_its_transport(E::login_to_any(&hosts, &self.secret(E::ADMINISTRATOR, "password").await?)))
    }

    /// As an application would: by what the Secret says. A primary that no Service leads to is found by its status.
    pub async fn try_connect(&self) -> Result<E> {
        if E::LAYOUT == Layout::Sharded || E::ANY_MEMBER_WRITES {
            let primary = self.first_group().await?.component().await?.primary.context("no primary")?;
            return self.connect_member(&primary.to_string()).await;
        }
        let host = match E::DIALECT {
            Dialect::KubeBlocks => self.secret(E::ADMINISTRATOR, "host").await?,
            Dialect::Zalando => self.site.host(&self.write_service()),
        };
        E::open(&self.config_for(&host).await?).await
    }

    pub async fn connect(&self) -> Result<E> {
        eventually("a connection to the primary", async || {
            let session = self.try_connect().await?;
            ensure!(session.outlook().await?.is_primary, "the Service leads to a replica");
            Ok(session)
        })
        .await
    }

    pub async fn address_of(&self, member: &str) -> Result<String> {
        self.pod(member).await?.status.and_then(|status| status.pod_ip).context("no address")
    }

    pub async fn service_address(&self, service: &str) -> Result<String> {
        let service = self.site.api::<Service>().get(service).await?;
        service.spec.and_then(|spec| spec.cluster_ip).context("no address")
    }

    pub async fn connect_member(&self, member: &str) -> Result<E> {
        E::open(&self.config_for(&self.address_of(member).await?).await?).await
    }

    /// Each member's first answer, in the order of their names.
    pub async fn ask_every_member<T>(&self, ask: impl AsyncFn(&E) -> Result<T>) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        for member in self.pods().await?.iter().map(ResourceExt::name_any) {
            let answer = async || ask(&self.connect_member(&member).await?).await;
            answers.push(eventually(&format!("the server on {member}"), answer).await?);
        }
        ensure!(!answers.is_empty(), "there are no members");
        Ok(answers)
    }

    pub async fn on_every_member(&self, check: impl AsyncFn(&E) -> Result<()>) -> Result<()> {
        self.ask_every_member(check).await.map(drop)
    }

    /// Waits until every member has exactly the primary's rows. Nobody may be writing.
    pub async fn members_agree(&self) -> Result<()> {
        let rows = BTreeSet::from_iter(self.connect().await?.ledger().await?);
        self.on_every_member(async |session| {
            let differing = rows.symmetric_difference(&session.ledger().await?.into_iter().collect()).count();
            ensure!(differing == 0, "it differs from the primary in {differing} rows");
            Ok(())
        })
        .await
    }

    pub async fn outlooks(&self) -> Result<Vec<Outlook>> {
        self.ask_every_member(async |session| session.outlook().await).await
    }

    /// It does not wait for the value, so it also shows that nothing was called done too soon.
    pub async fn has_setting(&self, name: &str, value: &str) -> Result<()> {
        let found = self.ask_every_member(async |session| session.setting(name).await).await?;
        ensure!(found.iter().all(|it| it == value), "{name} is {found:?}, not {value:?}");
        Ok(())
    }
}
