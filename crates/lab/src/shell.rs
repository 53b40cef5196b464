//! Running other programs, with errors that say what was run and what it said.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Where Debian keeps system programs; root's own PATH sometimes lacks the `sbin` folders.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub trait Run {
    /// Runs quietly and returns the standard output, trimmed.
    fn read(&mut self) -> Result<String>;

    /// Runs quietly.
    fn run(&mut self) -> Result<()> {
        self.read().map(drop)
    }

    /// Runs on the caller's terminal.
    fn show(&mut self) -> Result<()>;
}

impl Run for Command {
    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output().with_context(|| cannot_run(self))?;
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{stdout}{}",
            words(self),
            output.status,
            stderr.trim()
        );
        Ok(stdout.trim().to_owned())
    }

    fn show(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_run(self))?;
        ensure!(status.success(), "`{}` failed ({status})", words(self));
        Ok(())
    }
}

/// A program of the distribution.
pub fn system(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", SYSTEM_PATH);
    command
}

/// Says what a long command is doing. Standard output is kept for results.
pub fn progress(message: impl std::fmt::Display) {
    eprintln!("==> {message}");
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

fn words(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_command_and_repeats_its_complaint() {
        let error = system("sh").args(["-c", "echo $((6 * 7)) >&2; exit 3"]).run().unwrap_err().to_string();
        assert!(error.starts_with("`sh -c"), "{error}");
        assert!(error.ends_with("42"), "{error}");
    }
}
