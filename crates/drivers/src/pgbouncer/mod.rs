//! PgBouncer. It holds its clients while the primary changes, so that they see a wait and no error.

mod config;
mod former;

use std::{io, path::PathBuf, time::Duration};

use ballast_engines::pgbouncer::PORT;
use ballast_member::{Configuration, Data, Health, Outcome, Probe, Shutdown, Step};
use ballast_model::{Peer, Uptake, protocol::Backend};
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
    Context, Driver, Environment, files,
    postgresql::{Error, session::Session},
    process::{self, Line, Process},
    task::Task,
};

/// If the operator is lost in the middle of a handover, clients are not held for ever.
const LONGEST_HUSH: Duration = Duration::from_secs(30);
/// Time for the Services to drop the pod, and then for transactions to end.
const LEAVING: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];
const BETWEEN_LOGINS: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, Error>;

pub struct PgBouncer {
    program: PathBuf,
    folder: PathBuf,
    life: Option<Life>,
}

/// What ends with the server's process.
struct Life {
    server: Process,
    console: Option<Session>,
    configuration: Configuration,
    backend: Backend,
    former: FormerServers,
    hush: Option<Hush>,
    /// Why it cannot sign in to the primary, until it once has.
    login: (watch::Receiver<Option<String>>, Task),
}

struct Hush {
    named: Timestamp,
    since: Instant,
    /// Absent once it has lasted too long. It says when no transaction is left.
    pause: Option<(watch::Receiver<bool>, Task)>,
}

impl Life {
    fn is_paused(&self) -> bool {
        self.hush.as_ref().is_some_and(|it| it.pause.is_some())
    }

    fn has_chores(&self, context: &Context) -> bool {
        let is_overdue =
            self.hush.as_ref().is_some_and(|it| it.pause.is_some() && it.since.elapsed() > LONGEST_HUSH);
        is_overdue
            || context
                .backend
                .as_ref()
                .is_some_and(|it| *it != self.backend || it.hush != self.hush.as_ref().map(|it| it.named))
    }
}

impl PgBouncer {
    /// Fails if the image has no PgBouncer.
    pub fn new(environment: Environment) -> io::Result<Self> {
        Ok(Self { program: process::program("pgbouncer")?, folder: environment.volume, life: None })
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        match (step, &context.backend) {
            (Step::Launch, None) => return Ok(Outcome::Waiting("the database has no primary yet".into())),
            (Step::Launch, Some(backend)) => self.launch(backend, &context.configuration)?,
            (Step::Stop(shutdown), _) => self.stop(*shutdown).await,
            (Step::Configure(wanted), _) => {
                self.reload(None, Some(wanted)).await?;
                return Ok(Outcome::Configured(Uptake::InForce));
            }
            (Step::Attend, backend) => self.attend(backend.as_ref()).await?,
            _ => return Ok(Outcome::Failed("PgBouncer has no such step".into())),
        }
        Ok(Outcome::Done)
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

    fn launch(&mut self, backend: &Backend, configuration: &Configuration) -> Result<()> {
        let ini = self.write_files(backend, configuration)?;
        // No server is left, and a new container reuses process ids.
        files::remove(&self.folder.join(format!(".s.PGSQL.{PORT}.lock")))?;
        let sort = |line: &str| {
            if line.contains(" FATAL ") || line.contains(" ERROR ") { Line::Evidence } else { Line::Log }
        };
        self.life = Some(Life {
            server: Process::spawn(Command::new(&self.program).arg(ini), sort)?,
            console: None,
            configuration: configuration.clone(),
            backend: backend.clone(),
            former: FormerServers::default(),
            hush: None,
            login: try_login(backend),
        });
        Ok(())
    }

    fn life(&mut self) -> Result<&mut Life> {
        self.life.as_mut().ok_or_else(|| Error::Unexpected("it is not running".into()))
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
        let console = match self.life()?.console.take().filter(|it| !it.is_closed()) {
            Some(console) => console,
            None => self.open_console().await?,
        };
        let life = self.life()?;
        Ok((life.console.insert(console), &mut life.former))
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
        let life = self.life()?;
        let (backend, configuration) =
            (backend.unwrap_or(&life.backend).clone(), configuration.unwrap_or(&life.configuration).clone());
        let is_elsewhere =
            Backend { hush: None, ..life.backend.clone() } != Backend { hush: None, ..backend.clone() };
        if is_elsewhere || configuration != life.configuration {
            self.write_files(&backend, &configuration)?;
            self.tell("RELOAD").await?;
        }
        let life = self.life()?;
        if is_elsewhere {
            life.login = try_login(&backend);
            life.former.note_change(&life.backend, &backend);
        }
        (life.backend, life.configuration) = (backend, configuration);
        Ok(())
    }

    /// The new address comes first, so that no client is let go to the old one.
    async fn attend(&mut self, backend: Option<&Backend>) -> Result<()> {
        self.reload(backend, None).await?;
        let life = self.life()?;
        let (wanted, pools_sessions) = (
            life.backend.hush,
            life.configuration.parameters.get("pool_mode").is_some_and(|it| it == "session"),
        );
        let is_over = |hush: &Hush| Some(hush.named) != wanted || hush.since.elapsed() > LONGEST_HUSH;
        if life.hush.as_ref().is_some_and(|it| is_over(it) && it.pause.is_some()) {
            match self.tell("RESUME").await {
                Err(error) if !error.to_string().contains("not paused") => return Err(error),
                _ => self.life()?.hush.iter_mut().for_each(|hush| hush.pause = None),
            }
        }
        self.life()?.hush.take_if(|hush| Some(hush.named) != wanted);
        if let (Some(named), None) = (wanted, &self.life()?.hush) {
            // A pause would wait for every session to end, and a client of that mode cannot be moved anyway.
            let (sender, is_quiet) = watch::channel(pools_sessions);
            let console = self.open_console().await?;
            let pause = Task::spawn(async move {
                if !pools_sessions && console.execute_patiently("PAUSE").await.is_ok() {
                    sender.send_replace(true);
                }
            });
            self.life()?.hush = Some(Hush { named, since: Instant::now(), pause: Some((is_quiet, pause)) });
        }
        if self.life()?.is_paused() {
            return Ok(());
        }
        let (console, former) = self.console().await?;
        former.disconnect(console).await
    }

    async fn stop(&mut self, shutdown: Shutdown) {
        if let Some(Life { server, .. }) = self.life.as_mut().filter(|_| shutdown == Shutdown::Clean) {
            sleep(LEAVING[0]).await;
            server.signal(Signal::INT);
            let _ = timeout(LEAVING[1], server.wait()).await;
        }
        self.life = None;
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

impl Driver for PgBouncer {
    fn data(&self) -> Data {
        Data::Usable
    }

    fn discard(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        self.try_perform(step, context).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        let answer = self.look().await;
        let is_running = self.life.as_mut().is_some_and(|life| life.server.status().is_none());
        let Some(life) = self.life.as_ref().filter(|_| is_running) else {
            return Health::Exited(process::last_words(self.life.take().map(|life| life.server)).await)
                .into();
        };
        let has_chores = match answer {
            Err(hung @ Error::Timeout(_)) => return Health::Unresponsive(hung.to_string()).into(),
            Err(_) => return Health::Starting.into(),
            Ok(has_stranded) => (has_stranded && !life.is_paused()) || life.has_chores(context),
        };
        let is_quiet = |hush: &&Hush| hush.pause.as_ref().is_some_and(|(is_quiet, _)| *is_quiet.borrow());
        let peer = Peer {
            is_working: true,
            is_electable: true,
            waits_for: life.login.0.borrow().clone(),
            hushed: life.hush.as_ref().filter(is_quiet).map(|hush| hush.named),
            ..Peer::default()
        };
        let version =
            life.console.as_ref().and_then(|it| Some(it.version.as_ref()?.split('/').next()?.to_owned()));
        Probe { version, ..Health::Peer { peer, has_followers: false, has_chores }.into() }
    }

    async fn exited(&mut self) {
        match &mut self.life {
            Some(life) => life.server.wait().await,
            None => std::future::pending().await,
        }
    }
}
