//! Getting data: creating the first, or cloning the primary's.

use std::{fs, net::IpAddr, path::Path, process::Stdio, time::Duration};

use ballast_model::{Origin, Progress};
use ballast_protocol::{
    appointed::{History, Upstream},
    member::Configuration,
};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::{
    Mysql, Result, accounts, assignment,
    config::{self, MIB},
    contact::Sessions,
    gtid::Uuid,
    layout::{ADMIN_PORT, option},
    load,
    server::sort_log_line,
    session::{DEADLINE, Session, identifier, literal},
    standby::primarys_authorities,
    table_names::TableNames,
    unexpected,
};
use crate::{Context, Server, blocking, files, persisted::Persisted, process::Process};

const TOO_MANY_CLONES: u16 = 3634;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const TIME_ZONES: &str = "/usr/share/zoneinfo";
/// A server refuses to be cloned by one that differs in these.
const SHARED_SETTINGS: [&str; 3] = ["character_set_server", "collation_server", "character_set_filesystem"];

const SEED_OPTIONS: [&str; 5] = [
    "--server-id=1",
    "--skip-log-bin",
    "--innodb-buffer-pool-size=32M",
    "--innodb-redo-log-capacity=8M",
    "--max-connections=20",
];

type Version = (u16, u16, u16);

impl Mysql {
    pub(super) async fn create_data(&mut self, context: &Context) -> Result<()> {
        self.clear_data().await?;
        let accounts = context.accounts.clone();
        let mut script = blocking(move || Ok(accounts::at_bootstrap(&accounts))).await?.into_bytes();
        script.extend(time_zones().await);
        let names = match &assignment(context)?.origin {
            Origin::Custom { options } => TableNames::wanted(options),
            Origin::Import(import) => TableNames::wanted(&import.options),
            _ => TableNames::AsWritten,
        };
        self.create(&self.layout.data, names, &script).await?;
        self.mark_whole().await
    }

    async fn create(&self, data: &Path, names: TableNames, script: &[u8]) -> Result<()> {
        let (options, file) = (self.layout.config.join("create.cnf"), self.layout.config.join("create.sql"));
        files::create_dir(&self.layout.config)?;
        files::write(&options, "[mysqld]\n")?;
        files::write(&file, script)?;
        let mut mysqld = self.layout.mysqld(&options, data);
        mysqld.arg(option("init-file", &file)).arg(names.argument()).args([
            "--initialize-insecure",
            "--secure-file-priv=NULL",
            "--tmpdir=/tmp",
            "--performance-schema=OFF",
            "--innodb-buffer-pool-size=64M",
            "--innodb-log-buffer-size=8M",
            "--innodb-redo-log-capacity=8M",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-doublewrite=OFF",
        ]);
        Process::spawn(&mut mysqld, sort_log_line)?.finish("").await?;
        names.note_in(data)?;
        Ok(files::remove(&file)?)
    }

    pub(super) async fn clear_data(&mut self) -> Result<()> {
        self.kill().await?;
        self.discard()?;
        [&self.layout.led, &self.layout.loading, &self.layout.persisted]
            .into_iter()
            .try_for_each(|it| files::remove(it))?;
        self.persisted = Persisted::read(self.layout.persisted.clone())?;
        let folders = [&self.layout.data, &self.layout.logs, &self.layout.seed].map(Clone::clone);
        Ok(blocking(move || folders.iter().try_for_each(|it| files::remove_tree(it))).await?)
    }

    /// Each copy gets a new UUID. With its old one, a former primary would number new transactions
    /// as it did those that were dropped, and a member that still had these would seem to agree.
    pub(super) fn draw_uuid(&self) -> std::io::Result<()> {
        files::write(
            &self.layout.data.join("auto.cnf"),
            format!("[auto]\nserver-uuid={}\n", Uuid(rand::random())),
        )
    }

    pub(super) async fn mark_whole(&self) -> Result<()> {
        self.draw_uuid()?;
        let layout = self.layout.clone();
        blocking(move || {
            files::remove_tree(&layout.seed)?;
            crate::backup::sync_volume(&layout.root)
        })
        .await?;
        // Not in the same job, which would go on even if this step were abandoned.
        Ok(files::remove(&self.layout.incomplete)?)
    }

    /// MySQL cannot take a transaction back.
    pub(super) async fn rebuild(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        self.copy(upstream, context).await?;
        match self.compare(upstream, context).await? {
            History::Continues => self.follow(upstream, context).await,
            other => Err(unexpected(format!("the fresh copy cannot follow the primary: {other:?}"))),
        }
    }

    /// Only a running server can receive a clone, so one is created for the purpose.
    pub(super) async fn copy(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        // Nothing is erased until the primary has answered, and could be cloned.
        let primary = self.visit(upstream, context).await?.session;
        let ours = self.own_version().await?.unwrap_or(primary.version);
        let method = method(ours, primary.version).map_err(unexpected)?;
        load::await_primary(&primary).await?;
        if method == Method::LocalClone {
            return self.copy_local_clone(upstream).await;
        }
        let mut parameters = config::users(&context.configuration.parameters);
        parameters.retain(|name, _| name.starts_with("clone_"));
        for name in SHARED_SETTINGS {
            parameters.insert(name.into(), primary.value(&format!("@@global.{name}")).await?);
        }
        parameters.insert(config::PERFORMANCE_SCHEMA.into(), "OFF".into());
        let names = TableNames::from_value(&primary.value::<String>("@@lower_case_table_names").await?);
        self.clear_data().await?;
        let seed = self.layout.seed.clone();
        self.create(&seed, names, b"DO 0;\n").await?;
        let configuration = Configuration { parameters, ..context.configuration.clone() };
        self.launch(&seed, &configuration, context, |command| command.args(SEED_OPTIONS))?;
        let sessions = self.sessions().await?;
        // Owned by this step, so that it ends if that is abandoned.
        let receiver = self.server.take();
        self.receive_clone(&sessions, upstream, context).await?;
        self.server = receiver;
        self.kill().await?;
        names.note_in(&self.layout.data)?;
        self.mark_whole().await
    }

    /// The server upgrades the clone when it first starts on it.
    async fn copy_local_clone(&mut self, upstream: &Upstream) -> Result<()> {
        let explain = |error| {
            unexpected(format!("the primary runs an earlier MySQL, and must make the clone itself: {error}"))
        };
        let read = (self.fetch_clone)(upstream.address).await.map_err(explain)?;
        self.clear_data().await?;
        let data = self.layout.data.clone();
        read(Box::new(move |stream| crate::backup::unpack(stream, &data))).await?;
        self.mark_whole().await
    }

    async fn receive_clone(
        &mut self,
        sessions: &Sessions,
        upstream: &Upstream,
        context: &Context,
    ) -> Result<()> {
        // The statement takes no IPv6 address.
        let host = match upstream.address {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(_) => format!("{}.{}", upstream.primary.name, self.network.peer_domain),
        };
        let mut replication_account = self.visit(upstream, context).await?.replication_account;
        replication_account.acknowledges = false;
        let statements = vec![
            "SET GLOBAL super_read_only = OFF".to_owned(),
            format!("SET GLOBAL clone_ssl_ca = {}", literal(&primarys_authorities(context))),
            format!("SET GLOBAL clone_valid_donor_list = {}", literal(&format!("{host}:{ADMIN_PORT}"))),
            format!(
                "CLONE INSTANCE FROM {}@{}:{ADMIN_PORT} IDENTIFIED BY {} DATA DIRECTORY = {}{}",
                identifier(&replication_account.account()),
                literal(&host),
                literal(self.peer_secret(context)?.password.expose()),
                literal(&self.layout.data.to_string_lossy()),
                if context.primary_has_tls { " REQUIRE SSL" } else { "" },
            ),
        ];
        // There is no deadline: this is a copy of any size. A primary serves one at a time.
        let clone = async {
            loop {
                match sessions.work.send(statements.clone()).await {
                    Err(error) if error.to_string().contains(&TOO_MANY_CLONES.to_string()) => {
                        sleep(BETWEEN_LOOKS).await;
                        files::remove_tree(&self.layout.data)?;
                    }
                    outcome => return outcome.map(drop),
                }
            }
        };
        tokio::select! {
            outcome = clone => outcome,
            outcome = report_progress(&sessions.watch, context) => outcome,
        }
    }

    async fn own_version(&self) -> Result<Option<Version>> {
        let mut mysqld = Command::new(&self.layout.mysqld);
        let output = timeout(DEADLINE, mysqld.arg("--version").kill_on_drop(true).output()).await??;
        Ok(parse_version(&String::from_utf8_lossy(&output.stdout)))
    }
}

/// Returns only if the copy cannot succeed.
async fn report_progress(session: &Session, context: &Context) -> Result<()> {
    let sums = "SELECT COALESCE(SUM(data), 0) AS done, COALESCE(SUM(estimate), 0) AS total \
                FROM performance_schema.clone_progress";
    loop {
        sleep(BETWEEN_LOOKS).await;
        // A server that is slow to say is no reason to begin again.
        let Ok(row) = session.row(sums).await else { continue };
        let progress = Progress { done_bytes: row.get("done")?, total_bytes: row.get("total")? };
        if progress.total_bytes > context.configuration.sizes.volume_bytes {
            return Err(unexpected(format!(
                "No space left: the primary has {} MiB",
                progress.total_bytes / MIB
            )));
        }
        context.progress.send_replace(progress);
    }
}

/// The statements that fill the tables of named time zones, if the image has what that takes.
async fn time_zones() -> Vec<u8> {
    let Some(converter) = crate::process::program("mysql_tzinfo_to_sql")
        .ok()
        .filter(|_| fs::exists(TIME_ZONES).unwrap_or(false))
    else {
        return Vec::new();
    };
    let mut command = Command::new(converter);
    match timeout(DEADLINE, command.arg(TIME_ZONES).stderr(Stdio::null()).kill_on_drop(true).output()).await {
        Ok(Ok(output)) if output.status.success() => [b"USE mysql;\n", &output.stdout[..]].concat(),
        _ => {
            tracing::warn!("the time zones could not be read, and are left out");
            Vec::new()
        }
    }
}

/// From a line such as `/usr/sbin/mysqld  Ver 8.0.33 for Linux on x86_64`.
fn parse_version(line: &str) -> Option<Version> {
    let mut numbers = line.split_once("Ver ")?.1.split(['.', ' ', '-']).map(|it| it.parse().ok());
    Some((numbers.next()??, numbers.next()??, numbers.next()??))
}

#[derive(Debug, PartialEq)]
enum Method {
    RemoteClone,
    /// The primary's agent sends it. It takes room on the primary's volume meanwhile.
    LocalClone,
}

/// A remote clone needs the same series on both, and before 8.0.37 the same version.
fn method(ours: Version, theirs: Version) -> std::result::Result<Method, String> {
    let is_same_series = (ours.0, ours.1) == (theirs.0, theirs.1);
    let text = |(major, minor, patch): Version| format!("{major}.{minor}.{patch}");
    match () {
        () if ours == theirs || (is_same_series && ours.min(theirs) >= (8, 0, 37)) => Ok(Method::RemoteClone),
        () if ours > theirs => Ok(Method::LocalClone),
        () => Err(format!(
            "MySQL {} cannot open the data of the primary's {}; set serviceVersion to that",
            text(ours),
            text(theirs)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_replica_takes_a_local_clone_where_a_remote_one_cannot_work() {
        let ours = parse_version("/usr/sbin/mysqld  Ver 8.0.33-1 for Linux on x86_64").unwrap();
        for (ours, theirs) in [(ours, (8, 0, 33)), ((8, 0, 37), (8, 0, 44)), ((8, 4, 0), (8, 4, 2))] {
            assert_eq!(method(ours, theirs), Ok(Method::RemoteClone));
        }
        for (ours, theirs) in [((8, 0, 39), ours), ((8, 4, 2), (8, 0, 44))] {
            assert_eq!(method(ours, theirs), Ok(Method::LocalClone));
        }
        assert!(
            method(ours, (8, 0, 39))
                .unwrap_err()
                .contains("8.0.33 cannot open the data of the primary's 8.0.39")
        );
    }
}
