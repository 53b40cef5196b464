//! The documents of the OCI image format, as far as the lab writes them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Digest, Store};

pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
/// Uncompressed: pulls never leave the machine, so compression would only cost time.
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";

pub const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn of(store: &Store, media_type: &str, digest: &Digest) -> Result<Self> {
        let size = store.path(digest).metadata()?.len();
        Ok(Self { media_type: media_type.into(), digest: digest.clone(), size, annotations: BTreeMap::new() })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    schema_version: u8,
    media_type: String,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    pub schema_version: u8,
    pub manifests: Vec<Descriptor>,
}

/// How a container of the image runs: what a Dockerfile's USER, ENV and the like set.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Runtime {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'static str>,
    pub env: Vec<String>,
    pub entrypoint: Vec<&'static str>,
    pub cmd: Vec<&'static str>,
    pub volumes: BTreeMap<&'static str, Empty>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Empty {}

#[derive(Serialize)]
struct Config<'a> {
    architecture: &'a str,
    os: &'a str,
    config: &'a Runtime,
    rootfs: RootFs<'a>,
}

#[derive(Serialize)]
struct RootFs<'a> {
    r#type: &'a str,
    diff_ids: &'a [Digest],
}

/// Makes an image of layers that are in the store, and returns the digest of its manifest.
pub fn assemble(store: &Store, architecture: &str, layers: &[Digest], runtime: &Runtime) -> Result<Digest> {
    let rootfs = RootFs { r#type: "layers", diff_ids: layers };
    let config = store.add_json(&Config { architecture, os: "linux", config: runtime, rootfs })?;
    store.add_json(&Manifest {
        schema_version: 2,
        media_type: MANIFEST_TYPE.into(),
        config: Descriptor::of(store, CONFIG_TYPE, &config)?,
        layers: layers.iter().map(|layer| Descriptor::of(store, LAYER_TYPE, layer)).collect::<Result<_>>()?,
    })
}
