//! Data from outside the group: copied from another server, following one, or left by another operator.

use std::{fs, io};

use ballast_model::Source;

use super::{
    Error, Postgresql, Result,
    config::{self, Settings},
    wal,
};
use crate::{Context, files};

impl Postgresql {
    pub(super) async fn copy_source(&mut self, source: &Source, context: &Context) -> Result<()> {
        let password = context.source_password.as_ref();
        let password =
            password.ok_or_else(|| Error::Unexpected(format!("there is no password for {}", source.host)))?;
        self.base_backup(&["--dbname", &config::source_conninfo(source)], password, context).await?;
        let majors = (fs::read_to_string(self.layout.data.join("PG_VERSION"))?, self.layout.major().await?);
        if majors.0.trim() != majors.1 {
            return Err(Error::Unexpected(format!(
                "{} runs PostgreSQL {}, and not {}",
                source.host,
                majors.0.trim(),
                majors.1
            )));
        }
        wal::check_segment_size(&self.layout.wal)?;
        self.disown()?;
        self.mark_whole().await
    }

    pub(super) async fn stream_from(&mut self, source: &Source, context: &Context) -> Result<()> {
        if let Some(password) = &context.source_password {
            files::create_dir(&self.layout.config)?;
            files::write(&self.layout.passfile(), config::passfile(password))?;
        }
        let settings =
            Settings { source: Some(source.clone()), open: self.settings.open, ..Settings::default() };
        match () {
            () if !self.is_running() => self.start(Settings { open: false, ..settings }).await,
            () if settings != self.settings => self.reload(settings).await,
            () => {
                let words = self.server.as_ref().and_then(|server| server.last_line_with("FATAL"));
                let cause = words
                    .as_ref()
                    .and_then(|it| it.split_once("FATAL:"))
                    .map_or("it sends nothing", |it| it.1.trim());
                Err(Error::Unexpected(format!("{}: {cause}", source.host)))
            }
        }
    }

    /// Its `postgresql.conf` is never read, and so stays as it is. What `ALTER SYSTEM` has set outranks Ballast's.
    pub(super) fn disown(&self) -> io::Result<()> {
        let definition = ballast_engines::postgresql::definition();
        let is_struck = |name: &str| {
            let is_reserved = definition.reserved_parameter(name).is_some();
            is_reserved || name.starts_with("ssl") || name.ends_with("_preload_libraries")
        };
        let altered = self.layout.altered();
        let text = fs::read_to_string(&altered).unwrap_or_default();
        let kept = config::without(&text, is_struck);
        if kept != text {
            files::write(&self.layout.root.join("postgresql.auto.conf.original"), text)?;
            files::write(&altered, kept)?;
        }
        files::remove(&self.layout.data.join("recovery.signal"))?;
        files::write(&self.layout.borrowed, "")
    }

    /// Patroni names them after the pods. Nobody would ever advance them again.
    pub(super) fn drop_member_slots(&self, component: &str) -> io::Result<()> {
        let (folder, stem) =
            (self.layout.data.join("pg_replslot"), format!("{}_", component.replace('-', "_")));
        let is_members =
            |name: &&String| name.strip_prefix(&stem).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok());
        files::names_in(&folder)?
            .iter()
            .filter(is_members)
            .try_for_each(|name| files::remove_tree(&folder.join(name)))
    }
}
