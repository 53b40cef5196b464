//! Running one action, here or in a helper's container. It has a deadline, and only the end of what it prints is kept.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    io::{self, BufRead},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use ballast_model::{Password, addon::SOCKETS_DIR};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    process::Command,
    time::{sleep, timeout},
};

use crate::{
    files,
    process::{self, Family},
};

const KEPT_BYTES: usize = 4096;
/// For what it has printed to arrive. A process that it left behind may keep the pipes open.
const LAST_WORDS: Duration = Duration::from_millis(200);
const HELPER_GRACE: Duration = Duration::from_secs(5);
const INTERPRETERS: [&str; 7] = ["sh", "bash", "ash", "dash", "perl", "python", "python3"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub command: Vec<String>,
    pub env: BTreeMap<String, Password>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub termination: Termination,
    pub output: String,
    pub errors: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Termination {
    #[default]
    Succeeded,
    /// With how it ended.
    Failed(String),
    /// Waiting will not help: the image or the definition has to change.
    Impossible(String),
}

impl From<Termination> for Ending {
    fn from(termination: Termination) -> Self {
        Self { termination, ..Self::default() }
    }
}

pub async fn run(call: &Call, helper: Option<&str>) -> Ending {
    let Some(helper) = helper else { return here(call).await };
    let outcome = timeout(call.timeout + HELPER_GRACE, ask(&socket(helper), call))
        .await
        .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    outcome.unwrap_or_else(|error| {
        Termination::Failed(format!("could not be run by the container {helper}: {error}")).into()
    })
}

async fn here(call: &Call) -> Ending {
    let Some((program, arguments)) = call.command.split_first() else {
        return Termination::Impossible("is empty".into()).into();
    };
    let mut command = Command::new(program);
    command.args(arguments).envs(call.env.iter().map(|(name, value)| (name, value.expose())));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            return Termination::Impossible(format!("cannot run: {}", why_not(program, &error))).into();
        }
    };
    let _family = Family::of(&child);
    let (mut output, mut errors) = (Tail::default(), Tail::default());
    let termination = {
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let mut printing =
            std::pin::pin!(async { tokio::join!(output.follow(stdout), errors.follow(stderr)) });
        let mut ending = std::pin::pin!(timeout(call.timeout, child.wait()));
        let status = tokio::select! {
            _ = &mut printing => ending.await,
            status = &mut ending => {
                let _ = timeout(LAST_WORDS, printing).await;
                status
            }
        };
        match status.map(|it| it.map(|status| (status.code(), status))) {
            Ok(Ok((Some(0), _))) => Termination::Succeeded,
            Ok(Ok((Some(127), _))) => Termination::Impossible(
                "exited with code 127, as when a program or an interpreter is not in the image".into(),
            ),
            Ok(Ok((Some(code), _))) => Termination::Failed(format!("exited with code {code}")),
            Ok(Ok((None, status))) => Termination::Failed(format!("was ended by {status}")),
            Ok(Err(error)) => Termination::Failed(format!("was lost: {error}")),
            Err(_) => Termination::Failed(format!("did not end within {} s", call.timeout.as_secs())),
        }
    };
    Ending { termination, output: output.text(), errors: errors.text() }
}

/// The kernel says "no such file" of a script whose interpreter is missing, too.
pub fn why_not(program: &str, error: &io::Error) -> String {
    if error.kind() != io::ErrorKind::NotFound {
        return format!("{program}: {error}");
    }
    let file =
        if program.contains('/') { Some(PathBuf::from(program)) } else { process::program(program).ok() };
    let first_line =
        file.and_then(|it| io::BufReader::new(fs::File::open(it).ok()?).split(b'\n').next()?.ok());
    let is_interpreter = INTERPRETERS.iter().any(|it| Path::new(program).ends_with(it));
    match first_line.as_deref().map(String::from_utf8_lossy) {
        Some(line) => match line.strip_prefix("#!").and_then(|it| it.trim_start().split(' ').next()) {
            Some(interpreter) => {
                format!("the interpreter {interpreter:?}, which {program} names, is not in the image")
            }
            None => format!("the loader that {program} needs is not in the image"),
        },
        None => format!(
            "the {} {program:?} is not in the image",
            if is_interpreter { "interpreter" } else { "program" }
        ),
    }
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl Tail {
    async fn follow(&mut self, pipe: Option<impl AsyncRead + Unpin>) -> Option<()> {
        let (mut pipe, mut chunk) = (pipe?, vec![0; KEPT_BYTES]);
        loop {
            let count = pipe.read(&mut chunk).await.ok().filter(|count| *count > 0)?;
            self.bytes.extend(&chunk[..count]);
            self.is_cut |= self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_BYTES)).count() > 0;
        }
    }

    /// A line that was cut is dropped: half a password could not be masked.
    fn text(mut self) -> String {
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        if self.is_cut { text.split_once('\n').map_or("", |it| it.1).into() } else { text.into() }
    }
}

fn socket(helper: &str) -> PathBuf {
    Path::new(SOCKETS_DIR).join(helper)
}

async fn ask(socket: &Path, call: &Call) -> io::Result<Ending> {
    let (mut stream, mut answer) = (UnixStream::connect(socket).await?, Vec::new());
    stream.write_all(&[serde_json::to_vec(call)?, b"\n".into()].concat()).await?;
    stream.read_to_end(&mut answer).await?;
    Ok(serde_json::from_slice(&answer)?)
}

/// Runs what the pod's agent asks for. Only this pod's containers can reach the socket.
pub async fn help_out(name: &str) -> io::Result<()> {
    files::remove(&socket(name))?;
    let listener = UnixListener::bind(socket(name))?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream))),
            Err(_) => sleep(LAST_WORDS).await,
        }
    }
}

async fn answer(mut stream: UnixStream) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    let call = serde_json::from_str(&timeout(HELPER_GRACE, lines.next_line()).await??.unwrap_or_default())?;
    tokio::select! {
        ending = here(&call) => writer.write_all(&serde_json::to_vec(&ending)?).await,
        // The agent has given the action up.
        _ = lines.next_line() => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    async fn shell(script: &str, timeout: Duration) -> Ending {
        here(&Call { command: ["sh", "-c", script].map(String::from).into(), env: BTreeMap::new(), timeout })
            .await
    }

    #[tokio::test]
    async fn endless_output_is_cut_and_the_deadline_holds() {
        let Ending { termination, output, .. } = shell("yes some words", Duration::from_secs(1)).await;
        assert_eq!(termination, Termination::Failed("did not end within 1 s".into()));
        assert!(output.len() <= KEPT_BYTES && output.starts_with("some words\n"), "{output}");
    }

    #[tokio::test]
    async fn what_it_leaves_behind_neither_holds_it_up_nor_lives_on() {
        let Ending { termination, output, errors } =
            shell("sleep 600 & echo $!; echo oops >&2; exit 3", Duration::from_secs(600)).await;
        assert_eq!(
            (termination, errors.as_str()),
            (Termination::Failed("exited with code 3".into()), "oops\n")
        );
        while fs::read_link(format!("/proc/{}/exe", output.trim())).is_ok() {
            tokio::task::yield_now().await;
        }
    }

    #[test]
    fn a_missing_interpreter_is_named() {
        let (folder, missing) = (tempfile::tempdir().unwrap(), io::Error::from(io::ErrorKind::NotFound));
        let script = folder.path().join("probe");
        fs::write(&script, "#!/bin/no-shell -e\n").unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(why_not(script.to_str().unwrap(), &missing).starts_with("the interpreter \"/bin/no-shell\""));
        assert_eq!(why_not("/no/bash", &missing), "the interpreter \"/no/bash\" is not in the image");
        assert_eq!(why_not("no-client", &missing), "the program \"no-client\" is not in the image");
    }
}
