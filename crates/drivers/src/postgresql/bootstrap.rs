//! The first data, and the marks that say whether data is whole.

use ballast_model::{Origin, Parameters};

use super::{
    Error, Postgresql, Result,
    accounts::{self, OWNER},
    tablespaces,
};
use crate::{
    Context, Server, blocking, files,
    process::{Line, Process},
};

impl Postgresql {
    pub(super) async fn create_data(&mut self, context: &Context) -> Result<()> {
        let options = match context.assignment.as_ref().map(|it| &it.origin) {
            Some(Origin::Clone(source) | Origin::Standby(source)) => {
                return self.copy_source(source, context).await;
            }
            Some(Origin::Custom { options }) => options.clone(),
            Some(Origin::Import(import)) if import.options.is_empty() => {
                super::import::locale_options(import, context).await?
            }
            Some(Origin::Import(import)) => import.options.clone(),
            Some(Origin::Empty) => Parameters::new(),
            Some(Origin::Inherited | Origin::Backup(_)) | None => {
                return Err(Error::Unexpected("its data is not to be made here".into()));
            }
        };
        let has = self.layout.major().await?;
        if let Some(asked) = self.asked_major.filter(|it| it.to_string() != has) {
            return Err(Error::Unexpected(format!(
                "the image has PostgreSQL {has}, and the manifest asks for {asked}"
            )));
        }
        self.clear_data().await?;
        let mut initdb = self.layout.command("initdb");
        initdb.arg("--pgdata").arg(&self.layout.data).envs(self.layout.passwd_entry()?);
        initdb.args([
            "--username",
            OWNER,
            "--data-checksums",
            "--encoding=UTF8",
            "--auth=reject",
            "--no-sync",
        ]);
        initdb.args(options.iter().map(|(name, value)| format!("--{name}={value}")));
        Process::spawn(&mut initdb, |_| Line::Evidence)?.finish("").await?;
        let statements = accounts::at_bootstrap(context).await?;
        Process::spawn(self.layout.single_user(&[]).envs(self.layout.passwd_entry()?), |_| Line::Evidence)?
            .finish(&statements)
            .await?;
        self.mark_whole().await
    }

    /// The tools are told not to sync, because doing it once for the volume is much quicker.
    pub(super) async fn mark_whole(&self) -> Result<()> {
        let layout = self.layout.clone();
        blocking(move || crate::backup::sync_volume(&layout.root)).await?;
        // Not in the same job, which would go on even if this step were abandoned.
        Ok(files::remove(&self.layout.incomplete)?)
    }

    pub(super) async fn clear_data(&mut self) -> Result<()> {
        self.kill().await?;
        self.discard()?;
        let (data, volume) = (self.layout.data.clone(), self.environment.volume.clone());
        Ok(blocking(move || files::remove_tree(&data).and_then(|()| tablespaces::clear(&volume))).await?)
    }
}
