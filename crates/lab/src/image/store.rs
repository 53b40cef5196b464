//! Blobs on disk, named by their content.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

use crate::paths;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hex = text.strip_prefix("sha256:");
        let hex = hex.filter(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        Ok(Self(hex.with_context(|| format!("{text:?} is not a SHA-256 digest"))?.to_owned()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

pub struct Store(PathBuf);

impl Store {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// For images that outlive the lab.
    pub(crate) fn cached() -> Self {
        Self::at(paths::cache().join("images"))
    }

    /// For images that end with the lab: every build of the operator would otherwise stay for ever.
    pub(crate) fn running() -> Self {
        Self::at(paths::state().join("images"))
    }

    pub(crate) fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(digest.hex())
    }

    /// A file to fill and then [`add`](Self::add).
    pub(crate) fn draft(&self) -> Result<NamedTempFile> {
        fs::create_dir_all(&self.0)?;
        Ok(NamedTempFile::new_in(&self.0)?)
    }

    pub(crate) fn add(&self, draft: NamedTempFile) -> Result<Digest> {
        let mut hasher = Sha256::new();
        std::io::copy(&mut File::open(draft.path())?, &mut hasher)?;
        let digest = Digest(format!("{:x}", hasher.finalize()));
        draft.persist(self.path(&digest))?;
        Ok(digest)
    }

    pub(crate) fn add_json(&self, document: &impl Serialize) -> Result<Digest> {
        let draft = self.draft()?;
        fs::write(draft.path(), serde_json::to_vec(document)?)?;
        self.add(draft)
    }

    /// Runs `build` unless this recipe has been built before.
    pub(crate) fn remember(&self, recipe: &str, build: impl FnOnce() -> Result<Digest>) -> Result<Digest> {
        let note = self.0.join(format!("recipe-{:x}", Sha256::digest(recipe)));
        let known = fs::read_to_string(&note).ok().and_then(|text| text.parse().ok());
        if let Some(digest) = known.filter(|digest| self.path(digest).exists()) {
            return Ok(digest);
        }
        let digest = build()?;
        fs::write(note, digest.to_string())?;
        Ok(digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_is_built_again_only_if_it_changed_or_its_blob_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(folder.path());
        let build = |recipe, content: u8| store.remember(recipe, || store.add_json(&content)).unwrap();

        let first = build("a", 1);
        assert_eq!(build("a", 2), first);
        assert_ne!(build("b", 2), first);
        fs::remove_file(store.path(&first)).unwrap();
        assert_ne!(build("a", 3), first);
    }
}
