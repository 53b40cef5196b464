//! One major's programs, with the extensions that a pod has for them.

use std::{io, path::Path};

use ballast_model::{Extensions, UpgradeTarget};

use super::{
    Postgresql,
    extensions::{self, Preloaded, Unloadable, Volume},
    layout::{Layout, program_of},
    upgrade::programs,
};

#[derive(Clone)]
pub struct Software {
    /// Absent if nothing has named one, and the image's own is used.
    pub major: Option<u32>,
    pub layout: Layout,
    pub preloaded: Preloaded,
    pub unloadable: Unloadable,
}

impl Software {
    pub async fn of_image(volume: &Path, major: Option<u32>, wanted: &Extensions) -> io::Result<Self> {
        Self::load(volume, major, &program_of(major)?, (wanted, Volume::default())).await
    }

    /// That which an init container has copied for an upgrade.
    pub async fn copied(volume: &Path, target: &UpgradeTarget) -> io::Result<Self> {
        let major = target.version.major();
        let software =
            Self::load(volume, major, &programs::postgres().await?, (&target.extensions, programs::volume()))
                .await?;
        match software.layout.major().await? {
            has if has.parse().ok() == major => Ok(software),
            has => Err(io::Error::other(format!(
                "the new image has PostgreSQL {has}, and the manifest asks for {}",
                target.version
            ))),
        }
    }

    async fn load(
        volume: &Path,
        major: Option<u32>,
        postgres: &Path,
        (wanted, shared): (&Extensions, Volume),
    ) -> io::Result<Self> {
        let unloadable = extensions::link(wanted, postgres, &shared).await?;
        let layout = Layout::new(volume, postgres, shared);
        let preloaded = Preloaded::find(wanted, &layout, &unloadable).await?;
        Ok(Self { major, layout, preloaded, unloadable })
    }
}

impl Postgresql {
    /// No server may be running.
    pub(super) async fn use_major(&mut self, major: Option<u32>) -> io::Result<()> {
        if major != self.major {
            let software = match self.upgrades.software_of(major) {
                Some(copied) => copied.clone(),
                None => Software::of_image(&self.environment.volume, major, &self.extensions).await?,
            };
            Software {
                major: self.major,
                layout: self.layout,
                preloaded: self.preloaded,
                unloadable: self.unloadable,
            } = software;
        }
        Ok(())
    }
}
