//! PgBouncer. It holds its clients while the primary changes, so that they see a wait and no error.

mod config;
mod former;

use std::{io, path::PathBuf, time::Duration};

use async_trait::async_trait;
use ballast_engines::pgbouncer::PORT;
use ballast_protocol::{
    ConfigStatus,
    elected::{Launch, Peer, PeerDetails},
    member::{Configuration, Data, Health, Probe, Shutdown},
    messages::Backend,
};
use jiff::Timestamp;
use rustix::process::Signal;
use tokio::{
    process::Command,
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_postgres::{Config, config::SslMode};

use self::former::FormerServers;
use crate::{
    Context, Environment, SelfElecting, Server, StepResult, files,
    postgresql::{Error, session::Session},
    process::{self, Line, Process},
    task::Task,
};

/// If the operator is lost in the middle of a switchover, clients are not held for ever.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Time for the Services to drop the pod, and then for transactions to end.
const LEAVING: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];
const BETWEEN_LOGINS: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, Error>;

pub struct PgBouncer {
    program: PathBuf,
    folder: PathBuf,
    runtime: Option<Runtime>,
}

/// What ends with the server's process.
struct Runtime {
    server: Process,
    console: Option<Session>,
    configuration: Configuration,
    backend: Backend,
    former: FormerServers,
    pooler_pause: Option<Pause>,
    /// Why it cannot sign in to the primary, until it once has.
    login: (watch::Receiver<Option<String>>, Task),
}

struct Pause {
    named: Timestamp,
    since: Instant,
    /// Absent once it has lasted too long. It says when no transaction is left.
    pause: Option<(watch::Receiver<bool>, Task)>,
}

impl Runtime {
    fn is_paused(&self) -> bool {
        self.pooler_pause.as_ref().is_some_and(|it| it.pause.is_some())
    }

    fn needs_reconcile(&self, context: &Context) -> bool {
        let is_overdue = self
            .pooler_pause
            .as_ref()
            .is_some_and(|it| it.pause.is_some() && it.since.elapsed() > LONGEST_PAUSE);
        is_overdue
            || context.backend.as_ref().is_some_and(|it| {
                *it != self.backend || it.pooler_pause != self.pooler_pause.as_ref().map(|it| it.named)
            })
    }
}

impl PgBouncer {
    /// Fails if the image has no PgBouncer.
    pub fn new(environment: Environment) -> io::Result<Self> {
        Ok(Self { program: process::program("pgbouncer")?, folder: environment.volume, runtime: None })
    }

    fn write_files(&self, backend: &Backend, configuration: &Configuration) -> Result<PathBuf> {
        if let Some(why) = config::objection(backend) {
            return Err(Error::Unexpected(why.into()));
        }
        let ini = self.folder.join("pgbouncer.ini");
        files::write(&self.folder.join(config::USERS), config::users(backend))?;
        files::write(&ini, config::ini(backend, &configuration.parameters, &self.folder))?;
        Ok(ini)
    }

    fn start_server(&mut self, backend: &Backend, configuration: &Configuration) -> Result<()> {
        let ini = self.write_files(backend, configuration)?;
        // No server is left, and a new container reuses process ids.
        files::remove(&self.folder.join(format!(".s.PGSQL.{PORT}.lock")))?;
        let sort = |line: &str| {
            if line.contains(" FATAL ") || line.contains(" ERROR ") { Line::Evidence } else { Line::Log }
        };
        self.runtime = Some(Runtime {
            server: Process::spawn(Command::new(&self.program).arg(ini), sort)?,
            console: None,
            configuration: configuration.clone(),
            backend: backend.clone(),
            former: FormerServers::default(),
            pooler_pause: None,
            login: try_login(backend),
        });
        Ok(())
    }

    fn runtime(&mut self) -> Result<&mut Runtime> {
        self.runtime.as_mut().ok_or_else(|| Error::Unexpected("it is not running".into()))
    }

    /// Its own user may use the socket without a password.
    async fn open_console(&self) -> Result<Session> {
        let mut config = Config::new();
        Session::connect(
            config
                .host_path(&self.folder)
                .port(PORT)
                .user("pgbouncer")
                .dbname("pgbouncer")
                .ssl_mode(SslMode::Disable),
        )
        .await
    }

    async fn console(&mut self) -> Result<(&Session, &mut FormerServers)> {
        let console = match self.runtime()?.console.take().filter(|it| !it.is_closed()) {
            Some(console) => console,
            None => self.open_console().await?,
        };
        let runtime = self.runtime()?;
        Ok((runtime.console.insert(console), &mut runtime.former))
    }

    async fn tell(&mut self, command: &str) -> Result<()> {
        self.console().await?.0.execute(command).await
    }

    /// Whether it answers, and if so whether clients wait for a server that is lost.
    async fn look(&mut self) -> Result<bool> {
        let (console, former) = self.console().await?;
        console.execute("SHOW VERSION").await?;
        former.review(console).await
    }

    async fn reload(
        &mut self,
        backend: Option<&Backend>,
        configuration: Option<&Configuration>,
    ) -> Result<()> {
        let runtime = self.runtime()?;
        let (backend, configuration) = (
            backend.unwrap_or(&runtime.backend).clone(),
            configuration.unwrap_or(&runtime.configuration).clone(),
        );
        let is_elsewhere = Backend { pooler_pause: None, ..runtime.backend.clone() }
            != Backend { pooler_pause: None, ..backend.clone() };
        if is_elsewhere || configuration != runtime.configuration {
            self.write_files(&backend, &configuration)?;
            self.tell("RELOAD").await?;
        }
        let runtime = self.runtime()?;
        if is_elsewhere {
            runtime.login = try_login(&backend);
            runtime.former.note_change(&runtime.backend, &backend);
        }
        (runtime.backend, runtime.configuration) = (backend, configuration);
        Ok(())
    }

    /// The new address comes first, so that no client is let go to the old one.
    async fn follow(&mut self, backend: Option<&Backend>) -> Result<()> {
        self.reload(backend, None).await?;
        let runtime = self.runtime()?;
        let (wanted, pools_sessions) = (
            runtime.backend.pooler_pause,
            runtime.configuration.parameters.get("pool_mode").is_some_and(|it| it == "session"),
        );
        let is_over = |pooler_pause: &Pause| {
            Some(pooler_pause.named) != wanted || pooler_pause.since.elapsed() > LONGEST_PAUSE
        };
        if runtime.pooler_pause.as_ref().is_some_and(|it| is_over(it) && it.pause.is_some()) {
            match self.tell("RESUME").await {
                Err(error) if !error.to_string().contains("not paused") => return Err(error),
                _ => {
                    self.runtime()?.pooler_pause.iter_mut().for_each(|pooler_pause| pooler_pause.pause = None)
                }
            }
        }
        self.runtime()?.pooler_pause.take_if(|pooler_pause| Some(pooler_pause.named) != wanted);
        if let (Some(named), None) = (wanted, &self.runtime()?.pooler_pause) {
            // A pause would wait for every session to end, and a client of that mode cannot be moved anyway.
            let (sender, is_quiet) = watch::channel(pools_sessions);
            let console = self.open_console().await?;
            let pause = Task::spawn(async move {
                if !pools_sessions && console.execute_patiently("PAUSE").await.is_ok() {
                    sender.send_replace(true);
                }
            });
            self.runtime()?.pooler_pause =
                Some(Pause { named, since: Instant::now(), pause: Some((is_quiet, pause)) });
        }
        if self.runtime()?.is_paused() {
            return Ok(());
        }
        let (console, former) = self.console().await?;
        former.disconnect(console).await
    }

    async fn stop_server(&mut self, shutdown: Shutdown) {
        if let Some(Runtime { server, .. }) = self.runtime.as_mut().filter(|_| shutdown == Shutdown::Clean) {
            sleep(LEAVING[0]).await;
            server.signal(Signal::INT);
            let _ = timeout(LEAVING[1], server.wait()).await;
        }
        self.runtime = None;
    }
}

/// A pooler that cannot sign in would otherwise seem well until the first client came.
fn try_login(backend: &Backend) -> (watch::Receiver<Option<String>>, Task) {
    let Backend { host, port, lookup, password, has_tls, is_primary, .. } = backend.clone();
    let (sender, trouble) =
        watch::channel(is_primary.then(|| "it has yet to sign in to the primary".to_owned()));
    let task = Task::spawn(async move {
        while sender.borrow().is_some() {
            let error = Session::over_tcp(&host, port, &lookup.user, &password, has_tls).await.err();
            sender.send_replace(error.map(|error| format!("it cannot sign in to the primary: {error}")));
            sleep(BETWEEN_LOGINS).await;
        }
    });
    (trouble, task)
}

#[async_trait(?Send)]
impl Server for PgBouncer {
    fn data(&self) -> Data {
        Data::Usable
    }

    fn discard(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn initialize(&mut self, _: &Context) -> StepResult {
        Ok(())
    }

    async fn stop(&mut self, shutdown: Shutdown, _: &Context) -> StepResult {
        self.stop_server(shutdown).await;
        Ok(())
    }

    async fn configure(&mut self, wanted: &Configuration, _: &Context) -> StepResult<ConfigStatus> {
        self.reload(None, Some(wanted)).await?;
        Ok(ConfigStatus::InForce)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        let answer = self.look().await;
        let is_running = self.runtime.as_mut().is_some_and(|runtime| runtime.server.status().is_none());
        let Some(runtime) = self.runtime.as_ref().filter(|_| is_running) else {
            return Health::Exited(
                process::last_words(self.runtime.take().map(|runtime| runtime.server)).await,
            )
            .into();
        };
        let needs_reconcile = match answer {
            Err(hung @ Error::Timeout(_)) => return Health::Unresponsive(hung.to_string()).into(),
            Err(_) => return Health::Starting.into(),
            Ok(has_stranded) => (has_stranded && !runtime.is_paused()) || runtime.needs_reconcile(context),
        };
        let is_quiet = |pooler_pause: &&Pause| {
            pooler_pause.pause.as_ref().is_some_and(|(is_quiet, _)| *is_quiet.borrow())
        };
        let peer = Peer {
            is_working: true,
            is_electable: true,
            waits_for: runtime.login.0.borrow().clone(),
            details: runtime
                .pooler_pause
                .as_ref()
                .filter(is_quiet)
                .map(|it| PeerDetails::PausedPooler(it.named)),
            ..Peer::default()
        };
        let version =
            runtime.console.as_ref().and_then(|it| Some(it.version.as_ref()?.split('/').next()?.to_owned()));
        Probe { version, ..Health::Peer { peer, has_followers: false, needs_reconcile }.into() }
    }

    async fn exited(&mut self) {
        match &mut self.runtime {
            Some(runtime) => runtime.server.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_self_electing(&mut self) -> Option<&mut dyn SelfElecting> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl SelfElecting for PgBouncer {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch> {
        let Some(backend) = &context.backend else {
            return Ok(Launch::Waiting("the database has no primary yet".into()));
        };
        self.start_server(backend, &context.configuration)?;
        Ok(Launch::Started)
    }

    async fn reconcile(&mut self, context: &Context) -> StepResult {
        Ok(self.follow(context.backend.as_ref()).await?)
    }
}
