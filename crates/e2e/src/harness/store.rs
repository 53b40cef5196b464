//! A real S3 server on the lab's client host, and the BackupRepo that stands for it.

use ballast_pki::{Authority, fresh_key};
use jiff::{SignedDuration, Timestamp};
use std::{
    cell::RefCell,
    net::{SocketAddr, TcpListener},
    process::Stdio,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::{BackupRepo, RepoPhase};
use ballast_lab::{Host, tools::MINIO};
use ballast_model::{Blocker, Code};
use futures::TryStreamExt;
use kube::Api;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Site, eventually};

pub struct Store {
    folder: TempDir,
    pub address: SocketAddr,
    endpoint: String,
    pub key: String,
    server: RefCell<Option<Child>>,
    bucket: AmazonS3,
}

impl Store {
    pub const USER: &str = "tester";
    pub const BUCKET: &str = "backups";

    /// With TLS, its certificate is signed by nobody that a client knows.
    async fn new(has_tls: bool) -> Result<Self> {
        let (folder, key) = (tempfile::tempdir()?, format!("{:032x}", rand::random::<u128>()));
        std::fs::create_dir_all(folder.path().join("data").join(Self::BUCKET))?;
        let address = TcpListener::bind((Host::Client.address(), 0))?.local_addr()?;
        if has_tls {
            let (now, day, certificates) =
                (Timestamp::now(), SignedDuration::from_hours(24), folder.path().join(".minio/certs"));
            let tls = Authority::create(fresh_key()?, now, day)?.issue(
                &["store".into()],
                fresh_key()?,
                now,
                day,
            )?;
            std::fs::create_dir_all(&certificates)?;
            std::fs::write(certificates.join("public.crt"), tls.certificate)?;
            std::fs::write(certificates.join("private.key"), tls.key.expose())?;
        }
        let endpoint = format!("{}://{address}", if has_tls { "https" } else { "http" });
        let client = ClientOptions::new()
            .with_allow_http(true)
            .with_no_system_certificates(true)
            .with_allow_invalid_certificates(true);
        let bucket = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_client_options(client)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_bucket_name(Self::BUCKET)
            .with_access_key_id(Self::USER)
            .with_secret_access_key(&key)
            .build()?;
        let store = Self { folder, address, endpoint, key, server: RefCell::default(), bucket };
        store.restart().await.map(|()| store)
    }

    pub async fn kill(&self) -> Result<()> {
        let server = self.server.take();
        if let Some(mut server) = server {
            server.kill().await?;
        }
        Ok(())
    }

    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        let mut command = Command::new(MINIO.program("minio"));
        command
            .args(["server", "--quiet", "--address", &self.address.to_string()])
            .arg(self.folder.path().join("data"));
        command
            .env_clear()
            .env("HOME", self.folder.path())
            .env("MINIO_ROOT_USER", Self::USER)
            .env("MINIO_ROOT_PASSWORD", &self.key);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        self.server
            .replace(Some(command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?));
        eventually("the store", async || self.keys().await).await.map(drop)
    }

    /// A frozen store takes connections and answers nothing, which holds a transfer where it is.
    pub fn freeze(&self, is_frozen: bool) -> Result<()> {
        let id = self.server.borrow().as_ref().and_then(|it| Pid::from_raw(it.id()?.cast_signed()));
        Ok(kill_process(
            id.context("the store is down")?,
            if is_frozen { Signal::STOP } else { Signal::CONT },
        )?)
    }

    /// In order.
    pub async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.bucket.list(None).map_ok(|it| it.location.to_string()).try_collect().await?)
    }

    pub async fn keys_with(&self, words: &str) -> Result<Vec<String>> {
        Ok(self.keys().await?.into_iter().filter(|it| it.contains(words)).collect())
    }

    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        Ok(self.bucket.get(&key.into()).await?.bytes().await?.into())
    }

    pub async fn put(&self, key: &str, contents: Vec<u8>) -> Result<()> {
        Ok(self.bucket.put(&key.into(), contents.into()).await.map(drop)?)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        Ok(self.bucket.delete(&key.into()).await?)
    }

    /// What these keys hold, decompressed as the documented format says.
    pub async fn contents(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
        let (mut plain, mut compressed) = (Vec::new(), Vec::new());
        for key in self.keys().await?.iter().filter(|it| !it.starts_with("_checks") && is_wanted(it)) {
            if key.ends_with(".zst") { &mut compressed } else { &mut plain }.extend(self.get(key).await?);
        }
        if !compressed.is_empty() {
            zstd::stream::copy_decode(&compressed[..], &mut plain)?;
        }
        Ok(plain)
    }
}

impl Site {
    /// Its repository has the namespace's name. Both go after the test.
    pub async fn store(&self) -> Result<Rc<Store>> {
        self.store_with(false).await
    }

    /// The one that [`Site::store`] has started.
    pub fn own_store(&self) -> Result<Rc<Store>> {
        self.store.borrow().clone().context("it has no store")
    }

    /// Only one test at a time may have it.
    pub async fn default_store(&self) -> Result<()> {
        self.store().await?;
        let mark = "dataprotection.kubeblocks.io/is-default-repo=true";
        self.kubectl(&["annotate", "backuprepo", &self.namespace, mark]).await.map(drop)
    }

    pub async fn store_with(&self, has_tls: bool) -> Result<Rc<Store>> {
        let store = Rc::new(Store::new(has_tls).await?);
        self.store.replace(Some(store.clone()));
        self.add_repo(&store).await.map(|()| store)
    }

    pub async fn add_repo(&self, store: &Store) -> Result<()> {
        let keys = json!({"accessKeyId": Store::USER, "secretAccessKey": store.key});
        self.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "store"}, "stringData": keys})
                .to_string(),
        )
        .await?;
        self.apply_repo(json!({
            "storageProviderRef": "minio",
            "config": {"bucket": Store::BUCKET, "endpoint": store.endpoint, "insecure": "true"},
            "credential": {"name": "store", "namespace": self.namespace},
        }))
        .await
    }

    pub async fn apply_repo(&self, spec: Value) -> Result<()> {
        let repo = json!({"apiVersion": super::backups::VERSION, "kind": "BackupRepo", "metadata": self.cluster_wide(), "spec": spec});
        self.apply(&repo.to_string()).await?;
        self.repo_is(RepoPhase::Ready, "").await
    }

    pub async fn repo_is(&self, phase: RepoPhase, words: &str) -> Result<()> {
        eventually(&format!("the repository to be {phase:?}"), async || {
            let outline = Api::<BackupRepo>::all(self.client.clone()).get(&self.namespace).await?.outline();
            let message = outline.message.unwrap_or_default();
            ensure!(outline.phase == phase && message.contains(words), "{:?}: {message}", outline.phase);
            Ok(())
        })
        .await
    }

    /// Waits for the repository to say that it has backups of an earlier namespace of this name.
    pub async fn withholds_backups(&self) -> Result<Blocker> {
        eventually("the repository to ask for a grant", async || {
            let outline = Api::<BackupRepo>::all(self.client.clone()).get(&self.namespace).await?.outline();
            outline.blockers.into_iter().find(|it| it.code == Code::GrantMissing).context("it does not")
        })
        .await
    }

    /// With the command that the remedy has.
    pub async fn grant_backups(&self) -> Result<()> {
        let remedy = self.withholds_backups().await?.remedy;
        let (_, arguments) = remedy.rsplit_once("kubectl ").context("no command")?;
        self.kubectl(&Vec::from_iter(arguments.split_whitespace())).await.map(drop)
    }

    /// Deleting a Backup must take its files along.
    pub(super) async fn clear_backups(&self) -> Result<()> {
        if Api::<BackupRepo>::all(self.client.clone()).get_metadata_opt(&self.namespace).await?.is_none() {
            return Ok(());
        }
        let store = self.store.take();
        if let Some(store) = store.as_ref().filter(|it| it.freeze(false).is_err()) {
            store.restart().await?;
        }
        self.kubectl(&["delete", "backups", "--all"]).await?;
        self.kubectl(&["delete", "backuprepo", &self.namespace]).await.map(drop)
    }
}
