//! A consumer of changes, which is the engine's own client. It follows the write Service wherever that leads.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ballast_lab::tools::{MYSQL_CLIENT, POSTGRESQL};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Database, Engine, eventually};

/// The name of its account and of its slot, and its password. [`Engine::customize`] makes them.
pub const CONSUMER: &str = "consumer";
/// A lost node closes no connection, so the client is started afresh when it has printed nothing for this long.
const SILENCE: Duration = Duration::from_secs(10);
const BETWEEN_RUNS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    LogicalSlot,
    BinaryLog,
}

pub struct Consumer {
    stream: Stream,
    /// The rows that are older than the consumer.
    snapshot: BTreeSet<u64>,
    received: watch::Receiver<Received>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Received {
    rows: BTreeSet<u64>,
    /// By source, the first and last number of each run of GTIDs. It is where a reader of the binary log goes on from.
    gtids: BTreeMap<String, Vec<(u64, u64)>>,
    /// The GTID of a transaction whose end has not been printed.
    open: Option<(String, u64)>,
    is_in_ledger: bool,
    last_error: String,
}

impl Consumer {
    /// Nothing, for an engine that has no stream of changes. Nobody may be writing to the ledger.
    pub async fn start<E: Engine>(db: &Database<E>) -> Result<Option<Self>> {
        let Some(stream) = E::STREAM else { return Ok(None) };
        let (session, host) = (db.connect().await?, db.service_address(&db.write_service()).await?);
        session.create_ledger().await?;
        let mut start = Received::default();
        if stream == Stream::BinaryLog {
            start.gtids = parse_gtids(&session.setting("gtid_executed").await?).context("no GTIDs")?;
        }
        let (snapshot, (sender, received)) =
            (session.ledger().await?.into_iter().collect(), watch::channel(start));
        let task = tokio::spawn(async move {
            loop {
                if let Err(error) = run(stream, &host, &sender).await {
                    sender.send_modify(|it| it.last_error = format!("{error:#}"));
                }
                sleep(BETWEEN_RUNS).await;
            }
        });
        Ok(Some(Self { stream, snapshot, received, task }))
    }

    /// Waits until it has been sent every row that the database has.
    pub async fn verify<E: Engine>(&self, db: &Database<E>) -> Result<()> {
        // A borrow that lasted through a wait would block the task that receives, and with it the runtime's thread.
        let sent = self.received.borrow().rows.clone();
        let session = db.connect().await?;
        let rows = BTreeSet::from_iter(session.ledger().await?);
        // Other servers send a commit before any replica has it.
        if self.stream == Stream::LogicalSlot && session.outlook().await?.version.as_str() >= "17" {
            eventually("the database to have all that the consumer was sent", async || {
                let lacking = sent.difference(&session.ledger().await?.into_iter().collect()).count();
                ensure!(lacking == 0, "it lacks {lacking} rows");
                Ok(())
            })
            .await?;
        }
        eventually("the consumer to have every row", async || {
            let received = self.received.borrow();
            let missed = rows.difference(&self.snapshot).filter(|it| !received.rows.contains(it)).count();
            ensure!(missed == 0, "it lacks {missed}; its last error: {}", received.last_error);
            Ok(())
        })
        .await
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(stream: Stream, host: &str, received: &watch::Sender<Received>) -> Result<()> {
    received.send_modify(|it| it.open = None);
    let mut command = stream.command(host, &received.borrow());
    let mut client = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(client.stdout.take().context("no pipe")?).split(b'\n');
    loop {
        match timeout(SILENCE, lines.next_segment()).await {
            Ok(line) => match line? {
                Some(line) => received.send_modify(|it| it.read(&String::from_utf8_lossy(&line))),
                None => break,
            },
            // It may have confirmed what it has just printed, so the pipe is still read to its end.
            Err(_) => client.start_kill()?,
        }
    }
    let complaint = client.wait_with_output().await?.stderr;
    ensure!(complaint.is_empty(), "{}", String::from_utf8_lossy(&complaint));
    Ok(())
}

impl Stream {
    fn command(self, host: &str, received: &Received) -> Command {
        let mut command = Command::new(match self {
            Self::LogicalSlot => POSTGRESQL.program("pg_recvlogical"),
            Self::BinaryLog => MYSQL_CLIENT.program("mysqlbinlog"),
        });
        match self {
            Self::LogicalSlot => command
                .args(["--start", "--no-loop", "--file=-", "--fsync-interval=1", "--status-interval=1"])
                .args(["--dbname=postgres", "--host", host, "--username", CONSUMER, "--slot", CONSUMER])
                .envs([("PGPASSWORD", CONSUMER), ("PGCONNECT_TIMEOUT", "2")]),
            Self::BinaryLog => command
                .args(["--no-defaults", "--read-from-remote-source=BINLOG-DUMP-GTIDS", "--stop-never"])
                .args(["--verbose", "--base64-output=DECODE-ROWS", "--get-server-public-key"])
                .args(["--host", host, "--user", CONSUMER, "--exclude-gtids", &received.position(), ""])
                .env("MYSQL_PWD", CONSUMER),
        };
        command
    }
}

impl Received {
    fn read(&mut self, line: &str) {
        if let Some(id) = line.strip_prefix("table public.ledger: INSERT: id[bigint]:") {
            self.rows.extend(id.parse::<u64>());
        } else if let Some(rest) = line.strip_prefix("SET @@SESSION.GTID_NEXT= '") {
            let gtid = rest.split('\'').next().and_then(|it| it.split_once(':'));
            // The client prints AUTOMATIC as it ends, even in the middle of a transaction.
            if let Some((source, Ok(number))) = gtid.map(|(source, number)| (source, number.parse())) {
                self.close();
                self.open = Some((source.to_owned(), number));
            }
        } else if line.starts_with("COMMIT") {
            self.close();
        } else if let Some(id) = line.strip_prefix("###   @1=").filter(|_| self.is_in_ledger) {
            self.rows.extend(id.parse::<u64>());
        } else if line.starts_with("### ") && line != "### SET" {
            self.is_in_ledger = line == "### INSERT INTO `test`.`ledger`";
        }
    }

    fn close(&mut self) {
        let Some((source, number)) = self.open.take() else { return };
        let runs = self.gtids.entry(source).or_default();
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => runs.push((number, number)),
        }
    }

    fn position(&self) -> String {
        let runs = self.gtids.iter().flat_map(|(source, runs)| runs.iter().map(move |run| (source, run)));
        runs.map(|(source, (first, last))| format!("{source}:{first}-{last}")).collect::<Vec<_>>().join(",")
    }
}

fn parse_gtids(set: &str) -> Option<BTreeMap<String, Vec<(u64, u64)>>> {
    let run = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse().ok().zip(last.parse().ok())
    };
    let source = |text: &str| {
        let (source, runs) = text.trim().split_once(':')?;
        Some((source.to_owned(), runs.split(':').map(run).collect::<Option<_>>()?))
    };
    set.split(',').map(source).collect()
}
