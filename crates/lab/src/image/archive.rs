//! An image as one file, for `ctr images import` and `kind load image-archive`.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

use super::layer::Layer;
use super::oci::{Descriptor, Index, MANIFEST_TYPE, Manifest};
use super::{Digest, Store};

pub fn write_archive(store: &Store, manifest: &Digest, name: &str, output: &Path) -> Result<()> {
    let (repository, tag) = full_name(name);
    let mut entry = Descriptor::of(store, MANIFEST_TYPE, manifest)?;
    entry.annotations.insert("io.containerd.image.name".into(), format!("{repository}:{tag}"));
    entry.annotations.insert("org.opencontainers.image.ref.name".into(), tag.into());

    // The archive is a plain tar file, as a layer is.
    let mut archive = Layer::new(store)?;
    archive.text("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive
        .text("index.json", &serde_json::to_string(&Index { schema_version: 2, manifests: vec![entry] })?)?;
    let parts: Manifest = serde_json::from_slice(&fs::read(store.path(manifest))?)?;
    let layers = parts.layers.iter().map(|layer| &layer.digest);
    for blob in [manifest, &parts.config.digest].into_iter().chain(layers) {
        archive.copy(format!("blobs/sha256/{}", blob.hex()), &store.path(blob))?;
    }
    let mut finished = File::open(store.path(&archive.finish()?))?;
    let mut file = File::create(output).with_context(|| format!("cannot write {}", output.display()))?;
    std::io::copy(&mut finished, &mut file)?;
    Ok(())
}

/// The repository and tag that the kubelet asks for. containerd imports a short name without expanding it.
fn full_name(name: &str) -> (String, &str) {
    let (repository, tag) =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    let repository = match repository.split_once('/') {
        None => format!("docker.io/library/{repository}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => repository.to_owned(),
        Some(_) => format!("docker.io/{repository}"),
    };
    (repository, tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_expanded_as_the_kubelet_does() {
        assert_eq!(full_name("ballast:dev"), ("docker.io/library/ballast".into(), "dev"));
        assert_eq!(full_name("team/ballast"), ("docker.io/team/ballast".into(), "latest"));
        assert_eq!(full_name("localhost:5000/ballast"), ("localhost:5000/ballast".into(), "latest"));
        assert_eq!(full_name("example.com/a/b:1.2"), ("example.com/a/b".into(), "1.2"));
    }
}
