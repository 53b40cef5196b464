//! Child processes: their output, their end, and what they leave behind.

use std::{
    collections::VecDeque,
    env, fs, io,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, setpriority_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader},
    net::unix::pipe::Receiver,
    process::{Child, Command},
    task::JoinHandle,
    time::{sleep, timeout},
};

const LINES_KEPT: usize = 5;
/// The agent shares a CPU limit with the database, and must not be starved into a false alarm.
const NICENESS: i32 = 10;

/// What to do with a line of a child's error output.
pub enum Line {
    /// Log it, and quote it if the child fails.
    Evidence,
    /// As evidence, and remember that there was such a line.
    Milestone,
    /// Only log it: it may hold users' data.
    Log,
    Drop,
}

#[derive(Default)]
struct Heard {
    lines: VecDeque<String>,
    has_milestone: bool,
}

/// A child and whatever it forks. Dropping it kills them.
pub struct Process {
    child: Child,
    last_lines: Arc<Mutex<Heard>>,
    reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(command: &mut Command, sort: impl FnMut(&str) -> Line + Send + 'static) -> io::Result<Self> {
        Self::start(command, Stdio::piped(), Stdio::null(), sort)
    }

    /// With another program's output as its input.
    pub fn reading(
        mut command: Command,
        input: io::PipeReader,
        sort: impl FnMut(&str) -> Line + Send + 'static,
    ) -> io::Result<Self> {
        Self::start(&mut command, input.into(), Stdio::null(), sort)
    }

    /// For a program of which nothing is known: all that it prints is logged, and may be quoted.
    pub fn spawn_quoting_all(mut command: Command) -> io::Result<(Self, Family)> {
        let (output, input) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
        let child = command.process_group(0).kill_on_drop(true).spawn()?;
        let family = Family::of(&child);
        Ok((Self::follow(child, Some(Receiver::from_owned_fd(output.into())?), |_| Line::Evidence), family))
    }

    /// With what it prints, for a thread to read.
    pub fn printing(
        mut command: Command,
        sort: impl FnMut(&str) -> Line + Send + 'static,
    ) -> io::Result<(Self, io::PipeReader)> {
        let (output, input) = io::pipe()?;
        // Only for speed.
        let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 20);
        Ok((Self::start(&mut command, Stdio::piped(), input.into(), sort)?, output))
    }

    fn start(
        command: &mut Command,
        stdin: Stdio,
        stdout: Stdio,
        sort: impl FnMut(&str) -> Line + Send + 'static,
    ) -> io::Result<Self> {
        let program = command.as_std().get_program().to_owned();
        let piped = command.stdin(stdin).stdout(stdout).stderr(Stdio::piped());
        let mut child = piped
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(crate::files::naming(program.as_ref()))?;
        let stderr = child.stderr.take();
        Ok(Self::follow(child, stderr, sort))
    }

    fn follow(
        child: Child,
        output: Option<impl AsyncRead + Unpin + Send + 'static>,
        sort: impl FnMut(&str) -> Line + Send + 'static,
    ) -> Self {
        let last_lines = Arc::default();
        let reader = tokio::spawn(forward(output, Arc::clone(&last_lines), sort));
        let process = Self { child, last_lines, reader };
        if let Some(Err(error)) = process.pid().map(|pid| setpriority_process(Some(pid), NICENESS)) {
            tracing::debug!(%error, "could not lower a child's priority");
        }
        process
    }

    /// Its input stays open.
    pub async fn feed(&mut self, input: &str) -> io::Result<()> {
        self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(input.as_bytes()).await
    }

    /// Feeds it `input` and waits. There is no deadline: these are copies and rewinds of any size.
    pub async fn finish(mut self, input: &str) -> io::Result<()> {
        if let Some(mut stdin) = self.child.stdin.take() {
            // If it has exited already, its own words say more than a broken pipe.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        if self.child.wait().await?.success() {
            Ok(())
        } else {
            Err(io::Error::other(self.exit_report().await))
        }
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            // It can only fail if the process has ended.
            let _ = kill_process(pid, signal);
        }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub async fn wait(&mut self) {
        let _ = self.child.wait().await;
    }

    /// How it ended, and its last words.
    pub async fn exit_report(mut self) -> String {
        let _ = timeout(Duration::from_millis(200), &mut self.reader).await;
        let status = self.status().map_or("it is still running".to_owned(), |status| status.to_string());
        let lines = self.last_lines.lock().unwrap_or_else(PoisonError::into_inner);
        [&status].into_iter().chain(&lines.lines).map(String::as_str).collect::<Vec<_>>().join("\n")
    }

    pub fn last_line_with(&self, word: &str) -> Option<String> {
        self.last_lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .lines
            .iter()
            .rfind(|it| it.contains(word))
            .cloned()
    }

    pub fn has_passed_milestone(&self) -> bool {
        self.last_lines.lock().unwrap_or_else(PoisonError::into_inner).has_milestone
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

/// The process group that a child leads. It outlives the child, and dropping it kills what is left.
pub struct Family(Option<Pid>);

impl Family {
    pub fn of(child: &Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)))
    }

    pub fn signal(&self, signal: Signal) {
        self.0.inspect(|leader| _ = kill_process_group(*leader, signal));
    }

    pub fn is_alive(&self) -> bool {
        self.0.is_some_and(|leader| rustix::process::test_kill_process_group(leader).is_ok())
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

async fn forward(
    stderr: Option<impl AsyncRead + Unpin>,
    last_lines: Arc<Mutex<Heard>>,
    mut sort: impl FnMut(&str) -> Line,
) {
    let Some(stderr) = stderr else { return };
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        let kind = sort(&line);
        if !matches!(kind, Line::Drop) {
            eprintln!("{line}");
        }
        let mut kept = last_lines.lock().unwrap_or_else(PoisonError::into_inner);
        kept.has_milestone |= matches!(kind, Line::Milestone);
        if matches!(kind, Line::Evidence | Line::Milestone) {
            kept.lines.push_back(line.into_owned());
            let excess = kept.lines.len().saturating_sub(LINES_KEPT);
            kept.lines.drain(..excess);
        }
    }
}

/// The last lines that a program prints. There is no deadline: it reads data of any size.
pub async fn verdict(command: Command) -> io::Result<String> {
    let (process, output) = Process::printing(command, |_| Line::Evidence)?;
    let (printed, outcome) = tokio::join!(crate::blocking(|| io::read_to_string(output)), process.finish(""));
    let printed = printed?;
    let lines: Vec<&str> = printed.lines().collect();
    let last = lines[lines.len().saturating_sub(LINES_KEPT)..].join("\n");
    outcome.map_err(|error| io::Error::other(format!("{error}\n{last}"))).map(|()| last)
}

/// Says how a server ended.
pub async fn last_words(server: Option<Process>) -> String {
    match server {
        Some(server) => server.exit_report().await,
        None => "it is not running".to_owned(),
    }
}

/// With links followed, as `/proc` names it.
pub fn program(name: &str) -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|folder| fs::canonicalize(folder.join(name)).ok());
    found.ok_or_else(|| io::Error::other(format!("this image has no `{name}` on its PATH")))
}

/// The processes of this container that run `program`.
pub fn running(program: &Path) -> io::Result<Vec<Pid>> {
    let running = fs::read_dir("/proc")?
        .flatten()
        .filter(|entry| fs::read_link(entry.path().join("exe")).is_ok_and(|it| it == program));
    Ok(running.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect())
}

/// Kills every process of this container that runs `program`, and returns when none is left.
/// A server's children outlive its death for as long as they are busy.
pub async fn kill_all(program: &Path) -> io::Result<()> {
    loop {
        let pids = running(program)?;
        if pids.is_empty() {
            return Ok(());
        }
        for pid in pids {
            let _ = kill_process(pid, Signal::KILL);
        }
        sleep(Duration::from_millis(2)).await;
    }
}
