//! The order of an import's work.

use std::{convert::Infallible, path::PathBuf};

use async_trait::async_trait;
use ballast_model::Check;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    channel::{self, Trouble},
    checks,
    dump::{self, Dump},
    marker::{Fence, Marker},
    source::Source,
};
use crate::{
    import::{BETWEEN_ROUNDS, Importer, Job, Reporter},
    mysql::{
        Error, Result,
        contact::Login,
        gtid::Gtids,
        session::{Session, literal, pause},
        unexpected,
    },
};

const NEEDS_PRIVILEGE: u16 = 1227;

pub(super) struct MysqlImporter {
    job: Job,
    login: Login,
    folder: PathBuf,
    cloned: watch::Receiver<Gtids>,
    /// The copy has been found unable to follow the source.
    is_spoiled: bool,
}

async fn executed(session: &Session) -> Result<Gtids> {
    session.value("@@global.gtid_executed").await
}

impl MysqlImporter {
    pub fn new(job: Job, login: Login, folder: PathBuf, cloned: watch::Receiver<Gtids>) -> Self {
        Self { job, login, folder, cloned, is_spoiled: false }
    }

    /// `read_only` stays on, and the server admits no clients anyway.
    async fn target(&self) -> Result<Session> {
        let session = self.login.session().await?;
        session.run(["SET GLOBAL super_read_only = OFF"]).await?;
        Ok(session)
    }

    /// Nothing is removed before the checks have passed.
    async fn copy_afresh(&mut self, source: &Source, target: &Session, reporter: &Reporter) -> Result<()> {
        if let Some(refusal) = Check::refusal(checks::run(&self.job, &source.session, target).await?) {
            return Err(unexpected(refusal));
        }
        channel::forget_source(target).await?;
        // It is logged, so that no replica goes on from the earlier copy if it becomes primary.
        Marker::remove(target).await?;
        self.is_spoiled = false;
        let unlogged = self.target().await?;
        unlogged.run(["SET sql_log_bin = 0"]).await?;
        dump::clear(&unlogged, &self.job).await?;
        let dump = Dump { job: &self.job, source, login: &self.login, folder: &self.folder };
        Marker::create(&unlogged, &dump.load(&unlogged, reporter).await?).await
    }

    /// Returns once the replicas have been cloned. Until then a commit could wait for a replica, and hold up that one's clone.
    async fn spread(&mut self, target: &Session) -> Result<()> {
        let Marker { dumped, own, .. } = whole(target).await?;
        let missing = dumped.with(&own).without(&executed(target).await?);
        if !missing.is_empty() {
            target.run([format!("SET GLOBAL gtid_purged = {}", literal(&format!("+{missing}")))]).await?;
        }
        self.cloned
            .wait_for(|it| it.contains(&own))
            .await
            .map(drop)
            .map_err(|_| unexpected("it is primary no longer"))
    }

    /// Returns once all that the source has now is committed here.
    async fn catch_up(&mut self, source: &Source, target: &Session) -> Result<()> {
        let (goal, started) = (source.executed().await?, Instant::now());
        loop {
            match channel::trouble(target).await? {
                Some(Trouble::Unreachable(words)) => return Err(unexpected(words)),
                Some(Trouble::Broken(words)) => {
                    self.is_spoiled = true;
                    return Err(unexpected(format!("{words}; so the copy begins again")));
                }
                None if executed(target).await?.contains(&goal) => return Ok(()),
                None => pause(started).await,
            }
        }
    }
}

async fn whole(target: &Session) -> Result<Marker> {
    Marker::read(target).await?.ok_or_else(|| unexpected("the copy is not whole"))
}

/// It outlasts a restart of the source, and waits for the commits that are under way.
async fn fence(source: &Session, before: Fence) -> Result<()> {
    match source.run(["SET PERSIST super_read_only = ON"]).await {
        // A hosted service lets nobody set that, and has no user whom `read_only` spares.
        Err(error) if error.code() == Some(NEEDS_PRIVILEGE) && before.was_read_only => Ok(()),
        Err(error) if error.code() == Some(NEEDS_PRIVILEGE) => {
            Err(unexpected("the user may not make the source read-only; turn read_only on there first"))
        }
        outcome => outcome,
    }
}

#[async_trait]
impl Importer for MysqlImporter {
    type Error = Error;

    async fn follow(&mut self, reporter: &Reporter) -> Result<Infallible> {
        self.unfence().await?;
        let (source, target) = (Source::connect(&self.job).await?, self.target().await?);
        let has = source.executed().await?;
        if self.is_spoiled || Marker::read(&target).await?.is_none_or(|it| !has.contains(&it.dumped)) {
            self.copy_afresh(&source, &target, reporter).await?;
        }
        self.spread(&target).await?;
        channel::start(&target, &self.job, source.is_encrypted).await?;
        loop {
            reporter.lag_of(self.catch_up(&source, &target)).await?;
            sleep(BETWEEN_ROUNDS).await;
        }
    }

    async fn drain(&mut self) -> Result<()> {
        let (source, target) = (Source::connect(&self.job).await?, self.target().await?);
        if source
            .session
            .rows("SHOW REPLICA STATUS")
            .await
            .is_ok_and(|all| all.iter().any(|it| it.is("Replica_SQL_Running", "Yes").unwrap_or(false)))
        {
            return Err(unexpected(
                "the source is a replica, and its primary would go on taking writes; name that as the host",
            ));
        }
        let before = match whole(&target).await?.fence {
            Some(before) => before,
            None => Fence { was_read_only: source.session.value::<u8>("@@read_only").await? == 1 },
        };
        Marker::note_fence(&target, Some(before)).await?;
        fence(&source.session, before).await?;
        // A commit counts as executed only once the synchronous replicas have it.
        self.catch_up(&source, &target).await?;
        if source.session.rows("XA RECOVER").await.is_ok_and(|it| !it.is_empty()) {
            return Err(unexpected("an XA transaction is prepared; commit it or roll it back"));
        }
        channel::forget_source(&target).await
    }

    async fn abandon_source(&mut self) -> Result<()> {
        let target = self.target().await?;
        whole(&target).await?;
        self.spread(&target).await?;
        channel::finish_applying(&target).await?;
        channel::forget_source(&target).await
    }

    async fn unfence(&mut self) -> Result<()> {
        let target = self.target().await?;
        let Some(Fence { was_read_only }) = Marker::read(&target).await?.and_then(|it| it.fence) else {
            return Ok(());
        };
        let lift = [
            "RESET PERSIST IF EXISTS super_read_only".to_owned(),
            format!("SET GLOBAL super_read_only = OFF, GLOBAL read_only = {was_read_only}"),
        ];
        match Source::connect(&self.job).await?.session.run(lift).await {
            Err(error) if error.code() != Some(NEEDS_PRIVILEGE) => Err(error),
            _ => Marker::note_fence(&target, None).await,
        }
    }

    /// The import puts nothing on the source.
    async fn release(&mut self) -> Result<()> {
        let target = self.login.session().await?;
        channel::forget_source(&target).await?;
        Marker::remove(&target).await
    }
}
