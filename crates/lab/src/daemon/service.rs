//! A program that is kept running.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

use crate::log;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Restarts its program whenever that ends. Dropping it kills the program.
pub struct Service {
    stop: Sender<()>,
    keeper: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(mut command: Command, log_file: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log_file)?;
        command.stdout(output.try_clone()?).stderr(output);
        let (stop, stopped) = mpsc::channel();
        let name = log_file.display().to_string();
        let keeper = std::thread::spawn(move || {
            if let Err(error) = keep_running(command, &name, &stopped) {
                log(format_args!("gave up on the program of {name}: {error}"));
            }
        });
        Ok(Self { stop, keeper: Some(keeper) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Both fail only if the keeper has already ended, and logged why.
        let _ = self.stop.send(());
        let _ = self.keeper.take().map(JoinHandle::join);
    }
}

fn keep_running(mut command: Command, name: &str, stopped: &Receiver<()>) -> Result<()> {
    let mut child = command.spawn()?;
    while stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        if let Some(status) = child.try_wait()? {
            log(format_args!("restarting a program that ended ({status}); see {name}"));
            child = command.spawn()?;
        }
    }
    child.kill()?;
    child.wait()?;
    Ok(())
}
