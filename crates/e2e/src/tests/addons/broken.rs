//! A copy of the MongoDB add-on, broken in the ways that have left other operators' users guessing.

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_model::Code;
use serde_json::{Value, json};

use crate::harness::{Database, Manifest, MongoDb, Request, Site, Writer, eventually};

const DEFINITION: &str = include_str!("../../../../../addons/mongodb/definition.yaml");
const TEMPLATES: &str = include_str!("../../../../../addons/mongodb/templates.yaml");
const IMAGE: &str = "registry.lab/mongo:8.0.23";
const WITHOUT_SHELL: &str = "registry.lab/etcd:3.5.16";

/// It is named after the namespace, and has its templates there.
struct Copy(Site);

impl Copy {
    async fn install(site: &Site) -> Result<Self> {
        let moved = |text: &str| text.replace("ballast-system", &site.namespace);
        site.command("kubectl", &["apply", "-f", "-"], &moved(TEMPLATES)).await?;
        let mut definition = serde_saphyr::from_multiple::<Value>(&moved(DEFINITION))?.swap_remove(0);
        definition["metadata"] = site.cluster_wide();
        definition["spec"]["runtime"]["containers"][0]["image"] = IMAGE.into();
        site.apply(&definition.to_string()).await.map(|_| Self(site.clone()))
    }

    async fn set(&self, path: &str, value: Value) -> Result<()> {
        let patch = json!([{"op": "add", "path": format!("/spec/{path}"), "value": value}]).to_string();
        self.0.kubectl(&["patch", "cmpd", &self.0.namespace, "--type=json", "-p", &patch]).await.map(drop)
    }

    async fn write(&self, template: &str, file: &str, text: &str) -> Result<()> {
        self.0.patch("configmap", template, &json!({"data": {file: text}})).await
    }

    async fn says(&self, words: &str) -> Result<()> {
        eventually(words, async || {
            let said = self.0.kubectl(&["get", "cmpd", &self.0.namespace, "-o", "jsonpath={.status.phase} {.status.observedGeneration} {.status.message} {.metadata.generation}"]).await?;
            ensure!(said.contains(words) && said.split(' ').nth(1) == said.rsplit(' ').next(), "{said}");
            Ok(())
        })
        .await
    }

    async fn create(&self) -> Result<Database<MongoDb>> {
        self.says("Available").await?;
        let manifest = Manifest::of::<MongoDb>(1)
            .spec("clusterDef", Value::Null)
            .component("componentDef", &*self.0.namespace);
        Ok(self.0.database(&self.0.apply(&manifest.to_string()).await?))
    }
}

async fn explains(db: &Database<MongoDb>, all: &[&str]) -> Result<String> {
    eventually(&format!("{all:?} to be explained"), async || {
        let text = db.site.ballast(&format!("explain {}", db.name)).await?;
        ensure!(all.iter().all(|words| text.contains(words)), "{text}");
        Ok(text)
    })
    .await
}

pub async fn each_broken_action_is_named_and_recovers(site: Site) -> Result<()> {
    let addon = Copy::install(&site).await?;
    let check = "test -s /etc/mongodb/helper.conf || { echo 'helper.conf is empty'; exit 3; }";
    let mounts = json!([{"name": "config", "mountPath": "/etc/mongodb"}]);
    addon.write("mongodb-config", "helper.conf", "").await?;
    addon
        .write("mongodb-scripts", "once.sh", "#!/bin/sh\necho \"$ROOT_PASSWORD is refused\" >&2\nexit 1\n")
        .await?;
    addon.set("runtime/initContainers", json!([{"name": "helper", "image": IMAGE, "command": ["sh", "-c", check], "volumeMounts": mounts}])).await?;
    addon
        .set("lifecycleActions/postProvision/exec", json!({"command": ["/scripts/once.sh"], "image": IMAGE}))
        .await?;
    let db = addon.create().await?;

    explains(&db, &["ContainerCrashed", "container helper exited with code 3", "helper.conf is empty"])
        .await?;
    addon.write("mongodb-config", "helper.conf", "mode = quiet").await?;

    let said = explains(
        &db,
        &["ActionFailed", "postProvision: `/scripts/once.sh` exited with code 1", "<hidden> is refused"],
    )
    .await?;
    let (password, log) = (
        db.secret("root", "password").await?,
        site.kubectl(&["logs", &db.member(0), "--all-containers"]).await?,
    );
    ensure!(!said.contains(&password) && !log.contains(&password), "the password is shown");
    let pods = db.pod_uids().await?;
    addon
        .write(
            "mongodb-scripts",
            "once.sh",
            "#!/bin/sh\necho ran >>/data/mongodb/runs\nexec /scripts/act.sh initiate\n",
        )
        .await?;
    db.running().await?;
    ensure!(db.pod_uids().await? == pods, "mending a script replaced a pod");
    let (runs, writer) =
        (db.exec(&db.member(0), &["cat", "/data/mongodb/runs"]).await?, Writer::start(&db).await?);
    writer.more(20).await?;

    db.operate(Request::stop()).await?;
    addon.set("lifecycleActions/roleProbe/exec/image", WITHOUT_SHELL.into()).await?;
    addon.says("Available").await?;
    let start = db.submit(Request::start()).await?;
    explains(
        &db,
        &[
            "ActionFailed",
            "roleProbe: `/scripts/role.sh`",
            "the interpreter \"/bin/bash\", which /scripts/role.sh names, is not in the image",
        ],
    )
    .await?;
    ensure!(db.summary().await?.phase != Phase::Running, "it is Running with no role");
    addon.set("lifecycleActions/roleProbe/exec/image", Value::Null).await?;
    start.ends(ballast_api::operations::OpsPhase::Succeed, "").await?;
    ensure!(db.exec(&db.member(0), &["cat", "/data/mongodb/runs"]).await? == runs, "postProvision ran again");
    writer.verify(&db).await
}

pub async fn a_deletion_outlasts_its_action(site: Site) -> Result<()> {
    let addon = Copy::install(&site).await?;
    let pre_terminate = json!({"timeoutSeconds": 2, "exec": {"command": ["sh", "-c", "echo \"leaving $KB_CLUSTER_COMPONENT_POD_NAME_LIST\"; sleep 600"]}});
    addon.set("lifecycleActions/preTerminate", pre_terminate).await?;
    let db = addon.create().await?;
    db.running().await?;
    site.kubectl(&["delete", "cluster", &db.name, "--wait=false"]).await?;
    explains(
        &db,
        &["ActionFailed", "preTerminate", "did not end within 2 s", &format!("leaving {}", db.member(0))],
    )
    .await?;
    db.nothing_is_left().await
}

pub async fn an_unusable_definition_says_why_and_stops_nothing(site: Site) -> Result<()> {
    let addon = Copy::install(&site).await?;
    let db = addon.create().await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    addon.set("lifecycleActions/dataDump", json!({"exec": {"command": ["true"]}})).await?;
    addon.says("spec.lifecycleActions.dataDump: this release of Ballast does not support it").await?;
    db.blocked(Code::InvalidSpec, "is Unavailable: spec.lifecycleActions.dataDump").await?;
    addon.set("lifecycleActions/dataDump", Value::Null).await?;
    site.kubectl(&["delete", "configmap", "mongodb-scripts"]).await?;
    addon.says("spec.scripts[0].template: the ConfigMap").await?;
    // Its pods come back all the same.
    db.delete_every_pod().await?;
    writer.more(20).await?;
    ensure!(
        db.component()
            .await?
            .record
            .context("no record")?
            .assignment
            .actions()
            .is_some_and(|it| it.is_provisioned),
        "its record is gone"
    );
    Copy::install(&site).await?;
    writer.verify(&db).await
}
