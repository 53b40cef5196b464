//! Containers that do not start, or do not last.

use anyhow::{Result, ensure};
use ballast_model::Code;
use serde_json::json;
use tokio::time::sleep;

use super::recovers;
use crate::harness::{Manifest, Site, eventually};

pub async fn unpullable_image(site: Site) -> Result<()> {
    let image = format!("registry.lab/{}:18", site.namespace);
    let db = site.create(&Manifest::postgresql(1).component("image", image.as_str())).await?;
    db.blocked(Code::ImagePullFailed, &image).await?;
    site.lab.tag_image(&site.lab.engine_image("postgresql", "18")?, &image)?;
    recovers(&db).await
}

pub async fn an_unpullable_cluster_can_be_deleted(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(2).component("image", "registry.lab/absent:1")).await?;
    db.blocked(Code::ImagePullFailed, "absent").await?;
    db.delete().await?;
    db.nothing_is_left().await
}

pub async fn crashing_container(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1).component("image", site.lab.base_image())).await?;
    let blocker = db.blocked(Code::ContainerCrashed, "no `postgres` on its PATH").await?;
    ensure!(blocker.evidence.contains("container postgresql exited with code 1"), "{blocker}");
    site.create(&Manifest::postgresql(1)).await?;
    recovers(&db).await
}

pub async fn engine_error(site: Site) -> Result<()> {
    let db = site
        .create(&Manifest::postgresql(2).component("env", json!([{"name": "LANG", "value": "xx_XX.UTF-8"}])))
        .await?;
    db.blocked(Code::EngineError, "invalid locale").await?;
    site.create(&Manifest::postgresql(2)).await?;
    recovers(&db).await
}

/// As a service mesh would inject it. It misbehaves until the ConfigMap `mended` exists.
pub async fn inject(site: &Site, list: &str, misbehaviour: &str, job: &str) -> Result<()> {
    let (image, of) = (site.lab.base_image(), format!("Object.spec.{list}"));
    let script = format!("if [ -z $MENDED ]; then {misbehaviour}; fi; {job}");
    let container = format!(
        "{of}{{name: 'helper', image: '{image}', command: ['sh', '-c', '{script}'], \
         resources: {of}.resources{{limits: {{'memory': '32Mi'}}}}, \
         envFrom: [{of}.envFrom{{configMapRef: {of}.envFrom.configMapRef{{name: 'mended', optional: true}}}}], \
         securityContext: {of}.securityContext{{allowPrivilegeEscalation: false, \
         capabilities: {of}.securityContext.capabilities{{drop: ['ALL']}}}}}}"
    );
    site.add_to_pods(list, &container).await?;
    eventually("the policy to apply", async || {
        ensure!(site.trial_pod("{.spec..name}").await?.contains("helper"), "not yet");
        Ok(())
    })
    .await
}

async fn injected_fault(site: &Site, code: Code, evidence: &str) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.blocked(code, evidence).await?;
    site.kubectl(&["create", "configmap", "mended", "--from-literal=MENDED=yes"]).await?;
    recovers(&db).await
}

const IDLE: &str = "trap exit TERM; sleep infinity & wait";

pub async fn crashing_init_container(site: Site) -> Result<()> {
    inject(&site, "initContainers", "echo no configuration; exit 3", "true").await?;
    injected_fault(&site, Code::ContainerCrashed, "helper exited with code 3 (Error): no configuration").await
}

pub async fn crashing_sidecar(site: Site) -> Result<()> {
    inject(&site, "containers", "echo no certificate; exit 4", IDLE).await?;
    injected_fault(&site, Code::ContainerCrashed, "helper exited with code 4 (Error): no certificate").await
}

pub async fn sidecar_out_of_memory(site: Site) -> Result<()> {
    inject(&site, "containers", "exec tail /dev/zero", IDLE).await?;
    injected_fault(&site, Code::OutOfMemory, "container helper").await
}

/// The kernel kills only the hungry backend, so Kubernetes sees nothing.
pub async fn server_out_of_memory(site: Site) -> Result<()> {
    const HUNGRY: &str = "SELECT length(repeat('x', 200000000))";
    let small = json!({"limits": {"memory": "160Mi"}});
    let db = site.create(&Manifest::postgresql(1).component("resources", small)).await?;
    recovers(&db).await?;
    let hungry = async {
        loop {
            if let Ok(sql) = db.try_connect().await {
                let _ = sql.run(HUNGRY).await;
            }
            sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = hungry => {}
        named = db.lists(Code::OutOfMemory, "") => drop(named?),
    }
    db.running().await?;
    db.edit("resources", json!({"limits": {"memory": "2Gi"}})).await?;
    db.running().await?;
    db.connect().await?.expect(HUNGRY, "200000000").await?;
    db.check_seed().await
}
