//! The names and content that the lab's registry serves.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Digest, Store};
use crate::paths;

pub const HOST: &str = "registry.lab";
pub const PAUSE_IMAGE: &str = "registry.lab/pause:1";

pub fn tag(name: &str, manifest: &Digest) -> Result<()> {
    let file = tag_file(name)?;
    fs::create_dir_all(tags())?;
    // Renamed into place, since a node may be pulling this name.
    let draft = tempfile::NamedTempFile::new_in(tags())?;
    fs::write(&draft, manifest.to_string())?;
    draft.persist(file)?;
    Ok(())
}

pub fn resolve(name: &str) -> Result<Digest> {
    fs::read_to_string(tag_file(name)?).with_context(|| format!("the lab has no image {name}"))?.parse()
}

pub fn blob(digest: &Digest) -> Option<PathBuf> {
    [Store::running(), Store::cached()].iter().map(|store| store.path(digest)).find(|path| path.exists())
}

fn tags() -> PathBuf {
    paths::state().join("tags")
}

fn tag_file(name: &str) -> Result<PathBuf> {
    let path = name.strip_prefix(HOST).and_then(|rest| rest.strip_prefix('/')).unwrap_or_default();
    ensure!(path.contains(':'), "the lab serves only names of the form {HOST}/NAME:TAG, not {name:?}");
    Ok(tags().join(path.replace('/', "+")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_one_file_in_the_tags_folder() {
        assert_eq!(tag_file("registry.lab/team/app:1").unwrap(), tags().join("team+app:1"));
    }

    #[test]
    fn names_that_nodes_would_not_ask_the_lab_for_are_refused() {
        for name in ["postgres:16", "registry.lab.example/postgres:16", "registry.lab/postgres"] {
            assert!(tag_file(name).is_err(), "{name}");
        }
    }
}
