//! Patroni, with its default timings and Kubernetes as its store.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_lab::image;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_postgres::Config;

use super::system::{MEMBERS, System};
use crate::harness::{Process, Site, Sql};

const REST_PORT: u16 = 8008;

pub struct Patroni {
    site: Site,
    name: String,
    password: String,
}

impl Patroni {
    fn selector(&self) -> String {
        format!("cluster-name={}", self.name)
    }
}

impl System for Patroni {
    type Engine = Sql;

    const NAME: &str = "Patroni";
    const PERIOD: Duration = Duration::from_secs(10);
    /// It does not damp failovers.
    const FAULTS_PER_CLUSTER: usize = usize::MAX;

    async fn prepare(site: &Site) -> Result<()> {
        site.apply(include_str!("../../manifests/patroni-access.yaml")).await.map(drop)
    }

    async fn create(site: &Site, name: &str) -> Result<Self> {
        let password = format!("{:032x}", rand::random::<u128>());
        let manifest = include_str!("../../manifests/patroni.yaml")
            .replace("__NAME__", name)
            .replace("__IMAGE__", &image::patroni::name())
            .replace("__PASSWORD__", &password);
        site.apply(&manifest).await?;
        Ok(Self { site: site.clone(), name: name.to_owned(), password })
    }

    async fn delete(&self) -> Result<()> {
        self.site.kubectl(&["delete", "statefulsets,services,pvc", "-l", &self.selector()]).await.map(drop)
    }

    async fn config(&self) -> Result<Config> {
        let service = self.site.api::<Service>().get(&self.name).await?;
        let address = service.spec.and_then(|spec| spec.cluster_ip).context("no address")?;
        let mut config = Config::new();
        config.host(address).user("postgres").dbname("postgres").password(&self.password);
        Ok(config)
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        self.site.list(&self.selector()).await
    }

    async fn settled_primary(&self) -> Result<String> {
        let pods = self.pods().await?;
        let with =
            |role| pods.iter().filter(move |pod| pod.labels().get("role").is_some_and(|it| it == role));
        ensure!(with("replica").count() == MEMBERS - 1, "not every replica has its label");
        Ok(with("primary").next().context("no primary")?.name_any())
    }

    /// The request that `patronictl switchover` sends. It is answered when the switchover is over.
    async fn switch_over(&self, from: &Pod, to: &Pod) -> Result<()> {
        let address =
            from.status.as_ref().and_then(|status| status.pod_ip.as_deref()).context("no address")?;
        let body = json!({"leader": from.name_any(), "candidate": to.name_any()}).to_string();
        let request = format!("POST /switchover HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let mut answer = String::new();
        let exchange = async {
            let mut stream = TcpStream::connect((address, REST_PORT)).await?;
            stream.write_all(request.as_bytes()).await?;
            stream.read_to_string(&mut answer).await
        };
        timeout(Duration::from_secs(60), exchange).await??;
        ensure!(answer.split(' ').nth(1) == Some("200"), "Patroni answered {answer}");
        Ok(())
    }

    fn managers(pod: &Pod) -> Result<Vec<Process>> {
        Ok(vec![Process::find(pod, "Patroni", |process| process.has_name(2, "patroni"))?])
    }
}
