//! A server that no operator runs, in a plain pod.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{Engine, Site, eventually};

pub struct Outside<E: Engine> {
    site: Site,
    pub address: String,
    pub login: E::Login,
}

impl<E: Engine> Outside<E> {
    const NAME: &str = "outside";
    /// The script has it in `PASSWORD`, for the administrator.
    const PASSWORD: &str = "o: it's out";

    /// `script` starts the server. It has a volume of `size` at `/data`.
    pub async fn start(site: &Site, image: &str, size: &str, script: &str) -> Result<Self> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": Self::NAME}, "stringData": {"password": Self::PASSWORD}});
        let mut context = Site::restricted();
        context["runAsUser"] = 999.into();
        let claim =
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": Self::NAME},
            "spec": {
                "securityContext": {"fsGroup": 999}, "terminationGracePeriodSeconds": 0,
                "containers": [{
                    "name": "server", "image": image, "command": ["bash", "-ec", script], "securityContext": context,
                    "env": [{"name": "PASSWORD", "value": Self::PASSWORD}],
                    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
                }],
                "volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": claim}}],
            },
        });
        site.apply(&secret.to_string()).await?;
        site.apply(&pod.to_string()).await?;
        eventually("the outside server", async || {
            let address = site
                .api::<Pod>()
                .get(Self::NAME)
                .await?
                .status
                .and_then(|it| it.pod_ip)
                .context("no address")?;
            let login = E::login(&address, Self::PASSWORD);
            E::open(&login).await?.create_ledger().await?;
            Ok(Self { site: site.clone(), address, login })
        })
        .await
    }

    pub async fn connect(&self) -> Result<E> {
        E::open(&self.login).await
    }

    /// The value of a manifest's `import`.
    pub fn as_import(&self) -> Value {
        json!({"host": self.address, "passwordSecretRef": {"name": Self::NAME}})
    }

    pub async fn shell(&self, script: &str) -> Result<String> {
        self.site.kubectl(&["exec", Self::NAME, "--", "bash", "-ec", script]).await
    }

    pub async fn delete(&self) -> Result<()> {
        self.site.kubectl(&["delete", "pod", Self::NAME, "--cascade=foreground"]).await.map(drop)
    }
}
