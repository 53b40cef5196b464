//! Redis in plain pods that nothing manages, to measure Ballast against.

use anyhow::{Context, Result, ensure};
use ballast_lab::Node;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::process::Command;

use crate::harness::{
    Site, eventually,
    redis::{Address, Server},
};

pub const VERSION: &str = "7.2.11";
const LABEL: &str = "plain-redis";

pub struct Plain {
    site: Site,
    pub password: String,
}

impl Plain {
    pub fn new(site: &Site) -> Self {
        Self { site: site.clone(), password: format!("{:032x}", rand::random::<u128>()) }
    }

    /// With the image, the memory and the kind of volume that Ballast's members have.
    pub async fn start(&self, name: &str, node: Node, port: u16, flag: &str, config: &str) -> Result<Server> {
        let config =
            format!("port {port}\nprotected-mode no\ndir /data\nrequirepass {}\n{config}\n", self.password);
        let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}});
        let container = json!({
            "name": "redis",
            "image": self.site.lab.engine_image("redis", VERSION)?,
            "command": ["sh", "-c", format!(r#"printf %s "$CONFIG" > redis.conf && exec redis-server redis.conf {flag}"#)],
            "env": [{"name": "CONFIG", "value": config}],
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": node.to_string()},
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": 999, "fsGroup": 999, "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": claim}}],
        });
        let metadata = json!({"name": name, "labels": {LABEL: "yes"}});
        self.site
            .apply(
                &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
            )
            .await?;
        eventually(&format!("the server on {name}"), async || {
            let status = self.site.api::<Pod>().get(name).await?.status;
            let host = status.and_then(|status| status.pod_ip).context("no address")?;
            Server::connect(&Address::new(&host, port), &self.password).await
        })
        .await
    }

    pub async fn remove(self) -> Result<()> {
        self.site.kubectl(&["delete", "pods", "-l", LABEL, "--cascade=foreground"]).await.map(drop)
    }

    /// Runs `redis-cli --cluster`.
    pub async fn manage(&self, arguments: &str) -> Result<()> {
        let mut command = Command::new("redis-cli");
        command.env("REDISCLI_AUTH", &self.password).kill_on_drop(true);
        let output =
            command.arg("--cluster").args(arguments.split(' ')).arg("--cluster-yes").output().await?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('#', "");
        ensure!(output.status.success(), "redis-cli --cluster {arguments}: {said}");
        Ok(())
    }
}
