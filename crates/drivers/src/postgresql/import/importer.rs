//! The order of an import's work.

use std::{collections::BTreeMap, convert::Infallible};

use async_trait::async_trait;
use ballast_model::{Check, Progress};
use ballast_protocol::{appointed::ImportStatus, list};
use futures::future::try_join_all;
use postgres_protocol::escape::escape_literal;
use tokio::time::sleep;

use super::{
    checks::{self, Target},
    compare,
    copy::{self, Transfer},
    fence::Fence,
    globals::Globals,
    guards,
    link::{self, Link, Views},
    marker::{self, Copy, Marker},
    sessions::Sessions,
    source::{self, Databases, Source, json, local},
    upkeep,
};
use crate::{
    files,
    import::{BETWEEN_ROUNDS, Importer, Job, Reporter},
    postgresql::{
        Error, Result,
        config::{self, SLOT_PREFIX},
        layout::Layout,
        session::Session,
    },
};

/// After these a new copy is made, since the change that fails may never apply.
const MOST_FAILURES: u8 = 3;

pub(super) struct PgImporter {
    job: Job,
    layout: Layout,
    source: Source,
    name: String,
    /// They are kept for the cut-over, when the source admits no new ones.
    sessions: Option<Sessions>,
    /// The copy has been found not to match the source.
    is_spoiled: bool,
    /// How often in a row a subscription was found to keep failing.
    failures: u8,
}

fn unexpected(what: &str) -> Error {
    Error::Unexpected(what.into())
}

impl PgImporter {
    pub fn new(job: Job, layout: Layout) -> Self {
        let (source, name) =
            (Source::new(&job.import, &job.password), super::name(&job.import, &job.lineage));
        Self { job, layout, source, name, sessions: None, is_spoiled: false, failures: 0 }
    }

    fn slot(&self, database: u32) -> String {
        format!("{}_{database}", self.name)
    }

    async fn connect(&self, copy: Copy, mut views: BTreeMap<String, Views>) -> Result<Sessions> {
        let mut links = Vec::new();
        for (database, id) in &copy.databases {
            links.push(
                Link::open(
                    &self.source,
                    database,
                    self.slot(*id),
                    views.remove(database).unwrap_or_default(),
                )
                .await?,
            );
        }
        let globals = Globals::new(&self.job, &self.source.administration().await?).await?;
        Ok(Sessions { target: local("postgres").await?, links, globals, copy })
    }

    /// The copy that is there, if it can still be brought up to date.
    async fn resume(&self, databases: &Databases) -> Result<Option<Sessions>> {
        let marker = Marker::read(&local("postgres").await?).await?;
        let is_usable =
            |it: &Copy| !self.is_spoiled && it.epoch == self.job.epoch && it.databases == *databases;
        let Some(copy) = marker.copy.filter(is_usable) else { return Ok(None) };
        let sessions = self.connect(copy, BTreeMap::new()).await?;
        Ok(sessions.change(&self.source, &self.name).await?.is_none().then_some(sessions))
    }

    /// Nothing is removed on either side before the checks have passed.
    async fn copy_afresh(&mut self, databases: Databases, reporter: &Reporter) -> Result<Sessions> {
        let found = checks::run(&self.source, &self.name, &databases, Some(&Target::read().await?)).await?;
        if let Some(refusal) = Check::refusal(found) {
            return Err(self.give_up(Error::Unexpected(refusal)).await);
        }
        let target = local("postgres").await?;
        Marker::default().write(&target).await?;
        self.is_spoiled = false;
        copy::clear(&target).await?;
        self.release().await?;
        self.write_passfile()?;
        let source = self.source.administration().await?;
        let (source_timeline, total_bytes) =
            (marker::timeline(&source).await?, size(&source, &databases).await?);
        Globals::new(&self.job, &source).await?.mirror(&source, &target, &Databases::new()).await?;
        drop(source);

        // The dump has the guards' event triggers, which only a superuser may own.
        upkeep::elevate(&target, &self.job.import.source.user).await?;
        let outcome = tokio::select! {
            outcome = self.transfer(&databases) => outcome,
            never = report_progress(&target, &databases, total_bytes, reporter) => match never {},
        };
        upkeep::revoke_elevations(&target).await?;
        let (digests, views) = match outcome {
            Ok(copied) => copied,
            Err(error) => return Err(self.give_up(error).await),
        };
        let copy = Copy { epoch: self.job.epoch, source_timeline, databases, digests, is_compared: false };
        Marker { copy: Some(copy.clone()), fence: None }.write(&target).await?;
        self.connect(copy, views).await
    }

    /// A slot that nobody reads would fill the source's disk, and its guards would keep the cause from being mended.
    async fn give_up(&mut self, cause: Error) -> Error {
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "could not clean up the source");
        }
        cause
    }

    async fn transfer(
        &self,
        databases: &Databases,
    ) -> Result<(BTreeMap<String, String>, BTreeMap<String, Views>)> {
        let (mut digests, mut views) = (BTreeMap::new(), BTreeMap::new());
        for (database, id) in databases {
            let source = self.source.session(database).await?;
            views.insert(database.clone(), link::views(&source).await?.into_iter().collect());
            let transfer = Transfer {
                import: &self.job.import,
                layout: &self.layout,
                name: &self.name,
                database,
                slot: self.slot(*id),
            };
            digests.insert(database.clone(), transfer.run(&source).await?);
        }
        Ok((digests, views))
    }

    /// Without it the subscriptions that a new primary inherits cannot log in.
    fn write_passfile(&self) -> Result<()> {
        Ok(files::write(&source::passfile(&self.layout), config::passfile(&self.job.password))?)
    }

    async fn keep_up(&mut self, reporter: &Reporter) -> Result<Infallible> {
        self.sessions = None;
        self.unfence().await?;
        let databases = self.source.databases(&self.source.administration().await?).await?;
        let mut sessions = match self.resume(&databases).await? {
            Some(sessions) => sessions,
            None => self.copy_afresh(databases, reporter).await?,
        };
        self.write_passfile()?;
        for Link { database, slot, target, .. } in &sessions.links {
            // The manifest may name the same server in another way by now.
            let conninfo = escape_literal(&source::conninfo(&self.job.import, database, &self.layout));
            target
                .execute(&format!(
                    "ALTER SUBSCRIPTION {slot} CONNECTION {conninfo}; ALTER SUBSCRIPTION {slot} ENABLE"
                ))
                .await?;
        }
        if !sessions.copy.is_compared {
            reporter.report(ImportStatus::Comparing);
            self.compare(&mut sessions).await?;
        }
        let sessions = self.sessions.insert(sessions);
        loop {
            if let Some(change) = sessions.change(&self.source, &self.name).await? {
                return Err(Error::Unexpected(format!("{change}, so the copy begins again")));
            }
            checks::repeat(&self.source, sessions.source()?, &self.name).await?;
            let round = async {
                try_join_all(sessions.links.iter().map(Link::catch_up)).await?;
                // A role that was renamed cannot be dropped from the copy.
                sessions
                    .mirror()
                    .await
                    .inspect_err(|error| self.is_spoiled |= error.to_string().contains("cannot be dropped"))
            };
            reporter.lag_of(round).await?;
            self.failures = 0;
            sleep(BETWEEN_ROUNDS).await;
        }
    }

    async fn compare(&mut self, sessions: &mut Sessions) -> Result<()> {
        for link in &sessions.links {
            let tables = compare::run(&self.source, link).await?;
            if !tables.is_empty() {
                self.is_spoiled = true;
                let cause =
                    format!("in the database {}, the copy of {} differs", link.database, list(&tables));
                return Err(self.give_up(Error::Unexpected(cause)).await);
            }
        }
        sessions.copy.is_compared = true;
        sessions.mark(None).await
    }
}

#[async_trait]
impl Importer for PgImporter {
    type Error = Error;

    async fn follow(&mut self, reporter: &Reporter) -> Result<Infallible> {
        let Err(error) = self.keep_up(reporter).await;
        self.failures += u8::from(matches!(error, Error::Subscription(_)));
        if self.failures >= MOST_FAILURES {
            (self.is_spoiled, self.failures) = (true, 0);
            return Err(self.give_up(error).await);
        }
        Err(error)
    }

    async fn drain(&mut self) -> Result<()> {
        let sessions =
            self.sessions.as_mut().ok_or_else(|| unexpected("the import was interrupted just before"))?;
        if !self.source.is_for_upgrade() {
            // Nobody waits for this yet.
            sessions.mirror().await?;
        }
        try_join_all(sessions.links.iter().map(Link::check_views)).await?;
        let mut fence = None;
        // In an upgrade, the old primary's own agent has turned the clients away.
        if !self.source.is_for_upgrade() {
            let source = self.source.administration().await?;
            let planned = fence.insert(Fence::plan(&sessions.links).await?);
            sessions.mark(Some(planned.clone())).await?;
            planned.raise(&source).await?;
        }
        let prepared =
            "SELECT gid FROM pg_prepared_xacts WHERE database IN (SELECT json_array_elements_text($1::json))";
        if let Some(name) = sessions
            .source()?
            .column::<String>(prepared, &[&json(sessions.copy.databases.keys())])
            .await?
            .pop()
        {
            return Err(Error::Unexpected(format!(
                "the transaction {name} is prepared; commit it or roll it back"
            )));
        }
        checks::repeat(&self.source, sessions.source()?, &self.name).await?;
        let end = compare::flush(sessions.source()?).await?;
        let applied = try_join_all(sessions.links.iter().map(|link| link.apply_up_to(&end)));
        if let (Some(change), _) = tokio::try_join!(sessions.change(&self.source, &self.name), applied)? {
            return Err(Error::Unexpected(change));
        }
        sessions.mirror().await?;
        sessions.stop_applying().await?;
        sessions.mark(fence).await?;
        await_asynchronous_replicas(&sessions.target).await
    }

    async fn abandon_source(&mut self) -> Result<()> {
        let target = local("postgres").await?;
        let marker = Marker::read(&target).await?;
        if marker.copy.is_none() {
            return Err(unexpected("the copy is not whole"));
        }
        for session in upkeep::disable_subscriptions().await? {
            link::advance_sequences_past_rows(&session).await?;
        }
        marker.write(&target).await
    }

    async fn unfence(&mut self) -> Result<()> {
        let target = local("postgres").await?;
        let mut marker = Marker::read(&target).await?;
        if let Some(fence) = marker.fence.take() {
            fence.lift(&self.source.administration().await?).await?;
            marker.write(&target).await?;
        }
        Ok(())
    }

    /// A fenced database is not opened for this, since a client could then write to it. Its guards may so be left, idle.
    async fn release(&mut self) -> Result<()> {
        let links = self.sessions.take().map(|it| it.links).unwrap_or_default();
        // A worker would take its slot again before that is dropped. After a cut-over they are being dropped meanwhile.
        if let Err(error) = upkeep::disable_subscriptions().await {
            tracing::debug!(%error, "could not disable the subscriptions");
        }
        files::remove(&source::passfile(&self.layout))?;
        let source = self.source.administration().await?;
        guards::drop_slots(&source, &self.name).await?;
        let (open, databases) = (source.databases().await?, self.source.databases(&source).await?);
        drop(source);
        for database in databases.keys() {
            match links.iter().find(|it| it.database == *database && !it.source.is_closed()) {
                Some(link) => guards::remove(&link.source, &self.name).await?,
                None if open.contains(database) => {
                    guards::remove(&self.source.session(database).await?, &self.name).await?
                }
                None => {}
            }
        }
        Ok(())
    }
}

async fn size(session: &Session, databases: &Databases) -> Result<u64> {
    let query = "SELECT coalesce(sum(pg_database_size(oid)), 0)::int8 FROM pg_database WHERE datname IN (SELECT json_array_elements_text($1::json))";
    Ok(session.value::<i64>(query, &[&json(databases.keys())]).await?.unsigned_abs())
}

async fn report_progress(
    target: &Session,
    databases: &Databases,
    total_bytes: u64,
    reporter: &Reporter,
) -> Infallible {
    loop {
        if let Ok(done_bytes) = size(target, databases).await {
            reporter.report(ImportStatus::Copying(Progress {
                done_bytes: done_bytes.min(total_bytes),
                total_bytes,
            }));
        }
        sleep(2 * BETWEEN_ROUNDS).await;
    }
}

/// Without this, a failover just after the cut-over could lose writes that the source had long acknowledged.
async fn await_asynchronous_replicas(target: &Session) -> Result<()> {
    let (_, end) = target.write_position().await?;
    let have_it = "SELECT current_setting('synchronous_standby_names') <> '' OR NOT EXISTS \
                   (SELECT FROM pg_stat_replication WHERE starts_with(application_name, $1) AND flush_lsn < $2::pg_lsn)";
    target.until(have_it, &[SLOT_PREFIX, &tokio_postgres::types::PgLsn::from(end).to_string()]).await
}
