//! The primary's part while writes wait.

use ballast_protocol::appointed::Upgrade;

use super::{consumers::Consumers, pg_upgrade::Mode};
use crate::{
    files,
    postgresql::{Error, Postgresql, Result, session},
};

impl Postgresql {
    /// What takes long is done first, while clients are still served.
    pub(super) async fn turn_clients_away(&mut self) -> Result<Consumers> {
        let pg_upgrade = self.pg_upgrade()?;
        if !pg_upgrade.has_empty_data().await? {
            pg_upgrade.create_data(self.session().await?).await?;
        }
        session::checkpoint(self.layout.agent()).await?;
        self.close_to_clients().await?;
        Consumers::drain(self.session().await?).await
    }

    pub(super) async fn convert_data(&mut self, upgrade: &Upgrade) -> Result<()> {
        let stopped = || Error::Unexpected("the server stopped before it had turned its clients away".into());
        let consumers = self.upgrades.quiesced.take().ok_or_else(stopped)?;
        self.prepare_data()?;
        self.upgrades.staging.begin(&upgrade.to.lineage)?;
        consumers.check_nothing_follows(&self.layout.wal)?;
        let pg_upgrade = self.pg_upgrade()?;
        pg_upgrade.run(Mode::Link).await?;
        consumers.create_slots(&pg_upgrade).await?;
        // It has a dump of the roles, with their password hashes.
        files::remove_tree(&self.upgrades.staging.new_data().join("pg_upgrade_output.d"))?;
        Ok(self.upgrades.staging.complete().await?)
    }
}
