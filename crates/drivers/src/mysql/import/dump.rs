//! The first copy: `mysqldump` piped into `mysql`.

use std::{
    convert::Infallible,
    io::{self, BufRead, BufReader, PipeReader, Write},
    path::Path,
    time::Duration,
};

use ballast_model::Progress;
use ballast_protocol::appointed::ImportStatus;
use tokio::{process::Command, sync::oneshot, time::sleep};

use super::{
    accounts::{self, Accounts},
    source::{self, SYSTEM_DATABASES, Source},
};
use crate::{
    blocking, files,
    import::{Job, Reporter},
    mysql::{
        Result, config,
        contact::Login,
        gtid::Gtids,
        layout::{ADMIN_PORT, option},
        own_accounts::AGENT,
        session::{Session, identifier},
        unexpected,
    },
    process::{Line, Process},
};

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const POSITION: &[u8] = b"/* SET @@GLOBAL.GTID_PURGED=";
const OPTIONS: [&str; 11] = [
    "--single-transaction",
    "--set-gtid-purged=COMMENTED",
    "--routines",
    "--events",
    "--hex-blob",
    "--no-tablespaces",
    "--skip-add-locks",
    "--column-statistics=0",
    "--max-allowed-packet=1G",
    "--get-server-public-key",
    "--databases",
];

/// Removes an earlier copy. `unlogged` writes no binary log.
pub async fn clear(unlogged: &Session, job: &Job) -> Result<()> {
    let databases =
        source::databases(unlogged).await?.into_iter().map(|it| format!("DROP DATABASE {}", identifier(&it)));
    let accounts = accounts::names(unlogged, job).await?.into_iter().map(|it| format!("DROP USER {it}"));
    // There is no deadline: the tables may be of any size.
    unlogged
        .send(
            ["SET foreign_key_checks = 0".to_owned()].into_iter().chain(databases).chain(accounts).collect(),
        )
        .await
        .map(drop)
}

pub struct Dump<'a> {
    pub job: &'a Job,
    pub source: &'a Source,
    pub login: &'a Login,
    /// In memory, for the files that hold the passwords.
    pub folder: &'a Path,
}

impl Dump<'_> {
    /// Returns the source's GTIDs that the copy has.
    pub async fn load(&self, unlogged: &Session, reporter: &Reporter) -> Result<Gtids> {
        let (session, reporter) = (&self.source.session, reporter.clone());
        let read = async || {
            Result::Ok((source::databases(session).await?, Accounts::read(session, self.job).await?))
        };
        let before = read().await?;
        let size = format!(
            "(SELECT COALESCE(SUM(data_length), 0) FROM information_schema.tables WHERE table_schema NOT IN {SYSTEM_DATABASES})"
        );
        let total_bytes = session.value(&size).await?;
        reporter.report(ImportStatus::Copying(Progress { done_bytes: 0, total_bytes }));

        // The other lines repeat users' statements.
        let sort = |line: &str| {
            if line.starts_with("ERROR ") || line.starts_with("mysqldump: ") {
                Line::Evidence
            } else {
                Line::Drop
            }
        };
        let (dumper, stream) = Process::printing(self.dumper(&before.0)?, sort)?;
        let ((input, output), (sender, position)) = (io::pipe()?, oneshot::channel());
        let loader = Process::reading(self.loader()?, input, sort)?;
        let report = move |done_bytes: u64| {
            reporter.report(ImportStatus::Copying(Progress {
                done_bytes,
                total_bytes: total_bytes.max(done_bytes),
            }))
        };
        let relay = blocking(move || relay(stream, output, sender, report));
        // The snapshot has been taken by then. Replication would repeat, or miss, a change on the wrong side of it.
        let at_snapshot = async {
            let position = tokio::select! { position = position => position.ok(), Err(error) = spare_writers(session) => return Err(error) };
            Ok((position, read().await?))
        };
        let (loaded, dumped, relayed, at_snapshot) =
            tokio::join!(loader.finish(""), dumper.finish(""), relay, at_snapshot);
        let (position, after) = at_snapshot?;
        loaded.and(dumped).and(relayed)?;
        if after != before {
            return Err(unexpected("an account or a database changed as the copy began"));
        }
        before.1.create(unlogged).await?;
        accounts::share_managed_passwords(unlogged, self.job).await?;
        position
            .as_deref()
            .and_then(parse_position)
            .ok_or_else(|| unexpected("the dump does not say which GTIDs it has"))
    }

    fn dumper(&self, databases: &[String]) -> io::Result<Command> {
        let source = &self.job.import.source;
        let mode = if self.source.is_encrypted { "REQUIRED" } else { "DISABLED" };
        let mut command =
            self.client("mysqldump", (&source.host, source.port), &source.user, self.job.password.expose())?;
        command.arg(format!("--ssl-mode={mode}")).args(OPTIONS).arg("--").args(databases);
        Ok(command)
    }

    fn loader(&self) -> io::Result<Command> {
        let mut command = self.client(
            "mysql",
            (&self.login.address.to_string(), ADMIN_PORT),
            AGENT,
            self.login.password.expose(),
        )?;
        // In binary mode it takes nothing in the dump for one of its own commands, which can run a shell.
        command.args(["--binary-mode", "--comments", "--max-allowed-packet=1G", "--get-server-public-key"]);
        command.arg("--init-command=SET sql_log_bin = 0, sql_log_off = 1, sql_require_primary_key = 0");
        Ok(command)
    }

    fn client(
        &self,
        program: &str,
        (host, port): (&str, u16),
        user: &str,
        password: &str,
    ) -> io::Result<Command> {
        let options = [
            ("host", host),
            ("port", &port.to_string()),
            ("protocol", "tcp"),
            ("user", user),
            ("password", password),
        ];
        let file = self.folder.join(format!("import-{program}.cnf"));
        files::write(
            &file,
            format!("[client]\n{}", options.map(|(name, value)| config::line(name, value)).concat()),
        )?;
        let mut command = Command::new(program);
        command.arg(option("defaults-file", &file));
        Ok(command)
    }
}

/// The dump's lock waits for any long query, and every writer then waits behind it. This ends a dump that has to wait.
async fn spare_writers(source: &Session) -> Result<Infallible> {
    let waiting = "SELECT id FROM information_schema.processlist \
                   WHERE user = SUBSTRING_INDEX(USER(), '@', 1) AND info LIKE 'FLUSH%TABLES%' AND time >= 2";
    loop {
        sleep(BETWEEN_LOOKS).await;
        if let Some(id) = source.column(waiting).await?.pop() {
            source.run([format!("KILL {id}")]).await?;
            return Err(unexpected("a long query on the source keeps the dump from taking its lock"));
        }
    }
}

/// Passes the dump on, and sends the comment that has its GTIDs.
fn relay(
    dump: PipeReader,
    mut output: impl Write,
    position: oneshot::Sender<String>,
    report: impl Fn(u64),
) -> io::Result<()> {
    let (mut dump, mut position, mut line, mut done) = (BufReader::new(dump), Some(position), Vec::new(), 0);
    while dump.read_until(b'\n', &mut line)? > 0 {
        if let Some(sender) = position.take_if(|_| line.starts_with(POSITION)) {
            while !line.trim_ascii_end().ends_with(b"*/") && dump.read_until(b'\n', &mut line)? > 0 {}
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
        }
        output.write_all(&line)?;
        done += line.len() as u64;
        report(done);
        line.clear();
    }
    Ok(())
}

fn parse_position(comment: &str) -> Option<Gtids> {
    comment.rsplit('\'').nth(1)?.trim_start_matches('+').parse().ok()
}

#[test]
fn the_gtids_are_read_from_a_comment_of_several_lines() {
    let ((dump, mut input), (sender, mut position), mut passed) =
        (io::pipe().unwrap(), oneshot::channel(), Vec::new());
    let text = "-- head\n/* SET @@GLOBAL.GTID_PURGED='+a:1-5,\nb:7'; */\nDO 1;\n";
    input.write_all(text.as_bytes()).unwrap();
    drop(input);
    relay(dump, &mut passed, sender, |_| ()).unwrap();
    assert_eq!(parse_position(&position.try_recv().unwrap()), "a:1-5,b:7".parse().ok());
    assert_eq!(passed, text.as_bytes());
}
