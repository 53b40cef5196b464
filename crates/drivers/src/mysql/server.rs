//! Starting and stopping the server's process.

use std::{fs, path::Path, time::Duration};

use ballast_protocol::{
    GroupPhase,
    member::{Configuration, Shutdown},
};
use rustix::process::Signal;
use tokio::{
    process::Command,
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    Mysql, Result, config,
    contact::{Contact, Login, Sessions},
    grant_tables::GrantTables,
    gtid::Uuid,
    layout::{ADMIN_PORT, BINARY_LOG, PORT, RELAY_LOG, RUN_DIR, option},
    logs, own_accounts,
    password::{self, Hash},
    primary::PrimaryState,
    query_log,
    session::{DEADLINE, Session},
    set_persist::Persisting,
    standby::Link,
    table_names::TableNames,
    tuning::Tuned,
    unexpected,
    upgrade_check::UpgradeCheck,
};
use crate::{
    Context, blocking, files,
    process::{self, Line, Process},
    task::Task,
    tls,
};

pub enum Role {
    /// Its member counts it as stopped.
    Parked,
    Standby,
    Primary(Box<PrimaryState>),
}

pub struct Mysqld {
    pub process: Process,
    pub role: Role,
    pub is_open: bool,
    /// The primary whose history it was last found to share.
    pub link: Option<Link>,
    pub tuned: Tuned,
    /// What its account for other members' agents was given.
    pub peer_hash: Hash,
    pub agent_hash: Hash,
    /// Of the accounts that are Ballast's to keep.
    pub last_reading: Option<GrantTables>,
    pub last_upkeep: Instant,
    /// It would not start with the parameters on trial, and has the accepted ones.
    pub is_stand_in: bool,
    pub persisting: Persisting,
    /// It receives nothing until its applier has made room.
    pub is_relay_log_full: bool,
    pub bookmark: super::archive::Bookmark,
    pub upgrade_check: Option<UpgradeCheck>,
    pub login: Login,
    contact: watch::Receiver<Contact>,
    _dialler: Task,
    _query_log: Task,
}

impl Mysqld {
    pub fn contact(&self) -> Contact {
        self.contact.borrow().clone()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.status().is_none()
    }

    /// A server that is starting gets as long as it takes: crash recovery has no bound.
    pub async fn sessions(&mut self) -> Result<Sessions> {
        let patience = if matches!(self.contact(), Contact::Awaited) { Duration::MAX } else { DEADLINE };
        let settled = self.contact.wait_for(|it| matches!(it, Contact::Made(_) | Contact::Denied(_)));
        tokio::select! {
            biased;
            () = self.process.wait() => return Err(unexpected("the server has ended")),
            settled = timeout(patience, settled) => drop(settled?),
        }
        match self.contact() {
            Contact::Made(sessions) => Ok(sessions),
            Contact::Denied(words) => Err(unexpected(words)),
            Contact::Awaited | Contact::Lost => Err(unexpected("the agent's session was ended")),
        }
    }

    /// What is done in it is replicated.
    pub async fn new_session(&self) -> Result<Session> {
        self.login.session().await
    }
}

/// The agent is leaving. A parked server has no client and no commit left, and can stop cleanly.
impl Drop for Mysql {
    fn drop(&mut self) {
        if let Some(server) = self.server.as_mut().filter(|it| matches!(it.role, Role::Parked)) {
            server.process.signal(Signal::TERM);
            let started = std::time::Instant::now();
            while server.is_running() && started.elapsed() < DEADLINE {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

impl Mysql {
    /// Starts a parked server on the member's data.
    pub(super) async fn boot(&mut self, configuration: &Configuration, context: &Context) -> Result<()> {
        self.kill().await?;
        let folder = self.layout.logs.clone();
        files::create_dir(&folder)?;
        blocking(move || logs::mend_relay_log(&folder)).await?;
        let (data, logs) = (self.layout.data.clone(), &self.layout.logs);
        let identity = fs::read_to_string(data.join("auto.cnf")).map_err(files::naming(&data))?;
        let uuid = identity.rsplit('=').next().unwrap_or_default().trim().parse::<Uuid>();
        let uuid = uuid.map_err(|error| unexpected(format!("auto.cnf: {error}")))?;
        let arguments = [
            option("log-bin", &logs.join(BINARY_LOG)),
            option("relay-log", &logs.join(RELAY_LOG)),
            format!("--server-id={}", (uuid.0 as u32).max(1)).into(),
            format!("--report-user={}", self.environment.incarnation).into(),
        ];
        self.launch(&data, configuration, context, |command| command.args(arguments))
    }

    pub(super) fn launch(
        &mut self,
        data: &Path,
        configuration: &Configuration,
        context: &Context,
        adapt: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<()> {
        let login = Login {
            address: self.network.address,
            password: password::random(),
            owes_guard: Default::default(),
        };
        let (tuned, peer_hash) = (Tuned::at_start(configuration), self.peer_secret(context)?.hash);
        let agent_hash = Hash::new(&login.password);
        let (options, script) = (self.layout.config.join("my.cnf"), self.layout.config.join("start.sql"));
        let run = Path::new(RUN_DIR);
        files::create_dir(&self.layout.config)?;
        files::write(&options, config::file(&tuned.values, configuration.sizes))?;
        files::write(&script, own_accounts::at_start(&agent_hash, &peer_hash))?;
        // No server is left, and a new container reuses process ids.
        files::remove(&run.join("mysqld.sock.lock"))?;
        query_log::clear()?;
        let mut command = self.layout.mysqld(&options, data);
        command.args(config::FIXED).args([
            option("init-file", &script),
            option("socket", &run.join("mysqld.sock")),
            option("pid-file", &self.layout.config.join("mysqld.pid")),
            TableNames::of(data).argument().into(),
            format!("--port={PORT}").into(),
            format!("--admin-address={}", login.address).into(),
            format!("--admin-port={ADMIN_PORT}").into(),
        ]);
        if tls::is_on() {
            command.args(["cert", "key"].map(|name| format!("--ssl-{name}={}", tls::pair())));
            command.arg(format!("--ssl-ca={}", tls::issuers()));
        }
        if config::is_small(configuration.sizes) {
            // Otherwise it is eight for each of the node's cores, and each keeps what was freed in it.
            command.env("MALLOC_ARENA_MAX", "2");
        }
        let (sender, contact) = watch::channel(Contact::Awaited);
        self.server = Some(Mysqld {
            process: Process::spawn(adapt(&mut command), sort_log_line)?,
            role: Role::Parked,
            is_open: false,
            link: None,
            tuned,
            peer_hash,
            agent_hash,
            last_reading: None,
            last_upkeep: Instant::now(),
            is_stand_in: false,
            persisting: Persisting::at_start(),
            is_relay_log_full: false,
            bookmark: Default::default(),
            upgrade_check: None,
            _dialler: Task::spawn(login.clone().keep_contact(sender)),
            _query_log: Task::spawn(query_log::forward()),
            login,
            contact,
        });
        Ok(())
    }

    /// Fails in the server's last words if it has ended.
    pub(super) async fn sessions(&mut self) -> Result<Sessions> {
        let server = self.server()?;
        match server.sessions().await {
            Err(_) if !server.is_running() => Err(unexpected(self.bury().await)),
            outcome => outcome,
        }
    }

    /// Takes up a parked server, or starts one. One that the member knows of is left as it is.
    pub(super) async fn take_up(&mut self, context: &Context) -> Result<&mut Mysqld> {
        let wanted = &context.configuration;
        let will_do = |server: &mut Mysqld| {
            let has_others = server.is_stand_in && server.tuned.configuration.parameters != wanted.parameters;
            !matches!(server.role, Role::Parked) || (server.is_running() && !has_others)
        };
        if !self.server.as_mut().is_some_and(will_do) {
            self.shut_down().await?;
            self.boot(wanted, context).await?;
        }
        self.server()
    }

    pub(super) async fn stop_server(&mut self, shutdown: Shutdown, context: &Context) -> Result<()> {
        if shutdown == Shutdown::Immediate {
            return self.kill().await;
        }
        if self.server.as_ref().is_some_and(|server| matches!(server.role, Role::Primary(_))) {
            // A server that shuts down reports success for the commits that wait, so none may be left.
            if let Err(error) = self.step_down(context).await {
                tracing::warn!(%error, "the server could not be brought to rest, and is killed");
                return self.kill().await;
            }
            if context.assignment.as_ref().is_some_and(|it| it.phase() == GroupPhase::SwitchingOver) {
                return Ok(());
            }
        }
        self.shut_down().await
    }

    pub(super) async fn shut_down(&mut self) -> Result<()> {
        if let Some(server) = &mut self.server {
            server.process.signal(Signal::TERM);
            if timeout(DEADLINE, server.process.wait()).await.is_err() {
                tracing::warn!("the server did not shut down in time, and is killed");
            }
        }
        self.kill().await
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        if let Some(server) = &mut self.server {
            server.process.signal(Signal::KILL);
            timeout(DEADLINE, server.process.wait()).await?;
        }
        self.server = None;
        Ok(())
    }

    pub(super) async fn bury(&mut self) -> String {
        process::last_words(self.server.take().map(|server| server.process)).await
    }
}

/// Status may quote the server's errors, but not those of replication or events, which hold users' data.
pub fn sort_log_line(line: &str) -> Line {
    let is_own = line.contains("[ERROR]") && !line.contains("[Repl]") && !line.contains("Event Scheduler");
    if is_own || line.contains("mysqld got signal") || line.starts_with("mysqld: ") {
        Line::Evidence
    } else {
        Line::Log
    }
}
