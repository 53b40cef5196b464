//! The connection to Kubernetes, found as kubectl finds it. Every call has a deadline.

use std::{ffi::OsString, fmt::Debug, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use ballast_api::{AnyCluster, Component, Dialect, kubeblocks::Cluster, labels, zalando::Postgresql};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::{DeserializeGuard, error_boundary::InvalidObject},
};
use serde::de::DeserializeOwned;

use crate::overview::Overview;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// The namespace [default: that of the context]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file [default: the one that kubectl reads]
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
}

impl Target {
    pub async fn connect(&self) -> Result<Session> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("no kubeconfig can be read")?,
        };
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Session { client: Client::try_from(config)?, namespace })
    }

    /// The flags that take kubectl to the same place.
    pub fn for_kubectl(&self, namespace: &str) -> Vec<OsString> {
        let flags = [
            ("--namespace", Some(namespace.into())),
            ("--context", self.context.clone().map(Into::into)),
            ("--kubeconfig", self.kubeconfig.clone().map(Into::into)),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
    }
}

pub struct Session {
    pub client: Client,
    pub namespace: String,
}

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned>
    Namespaced for K
{
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await.context("the API server did not answer")? {
        Err(kube::Error::Api(status)) if status.message.contains("404 page not found") => {
            Err(anyhow!("Ballast is not installed in this Kubernetes"))
        }
        Err(kube::Error::Api(status)) => Err(anyhow!("{}", status.message)),
        outcome => Ok(outcome?),
    }
}

impl Session {
    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn list<K: Namespaced>(&self, everywhere: bool, selector: &str) -> Result<Vec<K>> {
        let api: Api<DeserializeGuard<K>> = match everywhere {
            true => Api::all(self.client.clone()),
            false => Api::namespaced(self.client.clone(), &self.namespace),
        };
        let warn = |it: &InvalidObject| {
            eprintln!(
                "warning: cannot read {}: {}",
                it.metadata.name.as_deref().unwrap_or_default(),
                it.error
            )
        };
        let all = call(api.list(&ListParams::default().labels(selector))).await?.items;
        Ok(all.into_iter().filter_map(|it| it.0.inspect_err(|it| warn(it)).ok()).collect())
    }

    /// The clusters of both dialects. A dialect that is off, or that this user may not list, adds none.
    pub async fn clusters(&self, everywhere: bool, selector: &str) -> Result<Vec<AnyCluster>> {
        let (first, second) = tokio::join!(
            self.list::<Cluster>(everywhere, selector),
            self.list::<Postgresql>(everywhere, selector)
        );
        let first = if second.is_ok() { first.unwrap_or_default() } else { first? };
        let all =
            first.into_iter().map(AnyCluster::from).chain(second.into_iter().flatten().map(AnyCluster::from));
        Ok(all.filter(AnyCluster::is_ballasts).collect())
    }

    /// A `postgresql` that shares its name with a Cluster goes by `pg/<name>`.
    pub async fn find_cluster(&self, name: &str) -> Result<Option<AnyCluster>> {
        let (name, first) = match name.strip_prefix(Postgresql::NAME_PREFIX) {
            Some(name) => (name, Ok(None)),
            None => (name, call(self.api::<Cluster>().get_opt(name)).await),
        };
        if let Ok(Some(cluster)) = first {
            return Ok(Some(cluster.into()));
        }
        match call(self.api::<Postgresql>().get_opt(name)).await {
            Ok(Some(cluster)) => Ok(Some(cluster.into())),
            _ => first.map(|_| None),
        }
    }

    pub async fn cluster(&self, name: &str) -> Result<AnyCluster> {
        let found = self.find_cluster(name).await?;
        found.with_context(|| format!("there is no cluster {name:?} in the namespace {:?}", self.namespace))
    }

    /// Shards come in the order of their ordinals.
    pub async fn components(&self, cluster: &AnyCluster) -> Result<Vec<Component>> {
        let selector = format!("{}={}", labels::OWNER, cluster.meta().uid.clone().unwrap_or_default());
        let mut all: Vec<Component> = self.list(false, &selector).await?;
        all.sort_by_key(|it| (it.spec.entry_name().to_owned(), it.spec.shard.as_ref().map(|it| it.ordinal)));
        Ok(all)
    }
}
