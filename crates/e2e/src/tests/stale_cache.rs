//! An operator that starts against an API cache which still shows a deleted cluster, while a new
//! one has its name. The cache is a relay to the real API server that answers lists from the past.

use std::{collections::BTreeMap, process::Stdio, sync::Arc};

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::{net::TcpListener, process::Command, sync::watch, task::JoinSet};

use crate::harness::{Manifest, Site, eventually};

/// Each cluster-wide list that the cache answers, and the same list within the test's namespace.
const STALE: [(&str, &str); 2] =
    [("/apis/apps.kubeblocks.io/v1", "clusters"), ("/apis/ballast.dev/v1", "components")];

pub async fn cannot_delete_a_namesake(site: Site) -> Result<()> {
    let old = site.create(&Manifest::postgresql(2)).await?;
    old.running().await?;
    let hold = |finalizers: &str| format!(r#"{{"metadata": {{"finalizers": {finalizers}}}}}"#);
    site.kubectl(&["patch", "pod", &old.member(0), "--type=merge", "-p", &hold(r#"["ballast.test/hold"]"#)])
        .await?;
    site.kubectl(&["delete", "cluster", &old.name, "--wait=false"]).await?;
    old.phase(ballast_api::Phase::Deleting).await?;
    site.kubectl(&[
        "wait",
        "cmp",
        &old.component_name(),
        "--for=jsonpath={.status.phase}=Deleting",
        "--timeout=4m",
    ])
    .await?;
    let mut past = BTreeMap::new();
    for (group, plural) in STALE {
        let list = site
            .kubectl(&["get", "--raw", &format!("{group}/namespaces/{}/{plural}", site.namespace)])
            .await?;
        past.insert(format!("{group}/{plural}"), list);
    }
    site.kubectl(&["patch", "pod", &old.member(0), "--type=merge", "-p", &hold("null")]).await?;
    old.delete().await?;

    let new = site.create(&Manifest::postgresql(2)).await?;
    new.running().await?;
    new.seed().await?;
    let before = new.objects().await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let _operator = start_operator(&site, &listener)?;
    let cache = Arc::new(Cache { client: site.client.clone(), past, refused: watch::Sender::default() });
    let mut serving = JoinSet::new();
    serving.spawn(cache.clone().serve(listener));
    // Dropping the finalizers is the last step of each deletion, so by then it has tried all that it would.
    eventually("the stale operator to finish its deletions", async || {
        let refused = cache.refused.borrow().clone();
        let tried = |name: &str| refused.iter().any(|path| path.ends_with(name));
        ensure!(tried("/clusters/pg") && tried("/components/pg-postgresql"), "{refused:?}");
        Ok(())
    })
    .await?;

    ensure!(new.objects().await? == before, "an object of the new cluster was deleted");
    let deleting = site
        .kubectl(&["get", "clusters,cmp,pods,pvc,secrets", "-o", "jsonpath={..deletionTimestamp}"])
        .await?;
    ensure!(deleting.is_empty(), "something is being deleted");
    new.running().await?;
    new.check_seed().await
}

/// With a lease of its own in the test's namespace, so that it believes that it leads.
fn start_operator(
    site: &Site,
    cache: &TcpListener,
) -> Result<(tokio::process::Child, tempfile::NamedTempFile)> {
    let kubeconfig = tempfile::NamedTempFile::new()?;
    let config = json!({
        "clusters": [{"name": "cache", "cluster": {"server": format!("http://{}", cache.local_addr()?)}}],
        "contexts": [{"name": "cache", "context": {"cluster": "cache"}}],
        "current-context": "cache",
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let mut command = Command::new(std::env::current_exe()?.with_file_name("ballast-operator"));
    command.args(["--namespace", &site.namespace, "--pod-name", "stale", "--pod-ip", "127.0.0.1"]);
    command
        .args(["--operator-host", "localhost", "--agent-image", "none"])
        .env("KUBECONFIG", kubeconfig.path());
    Ok((command.stdout(Stdio::null()).kill_on_drop(true).spawn()?, kubeconfig))
}

struct Cache {
    client: Client,
    past: BTreeMap<String, String>,
    /// The paths of the writes that the API server refused.
    refused: watch::Sender<Vec<String>>,
}

impl Cache {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let cache = self.clone();
            let answer = service_fn(move |request| cache.clone().answer(request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer));
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (mut head, body) = request.into_parts();
        let (path, is_write) = (head.uri.path().to_owned(), head.method != Method::GET);
        if head.uri.query().is_some_and(|query| query.contains("watch=true")) {
            return std::future::pending().await;
        }
        if let Some(list) = self.past.get(&path) {
            return Ok(Response::new(list.clone().into()));
        }
        head.headers.remove("host");
        let response =
            self.client.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
        if is_write && response.status().is_client_error() {
            self.refused.send_modify(|refused| refused.push(path));
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes().into()))
    }
}
