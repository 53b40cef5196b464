//! Slowing the processes that write a log faster than it can be archived. Neither engine has a setting for that.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

/// A stopped process may hold a lock that readers need, so no stop is long.
const STOPPED: Duration = Duration::from_millis(100);
const RUNNING: Duration = Duration::from_millis(3);
/// A store that takes longer over one segment has most likely failed, and the database must not wait for that.
const LONGEST: Duration = Duration::from_secs(10);

pub async fn slow(writers: &[Pid]) -> ! {
    let alternate = async {
        loop {
            let stopped = Stopped::new(writers);
            sleep(STOPPED).await;
            drop(stopped);
            sleep(RUNNING).await;
        }
    };
    let _: Result<(), _> = timeout(LONGEST, alternate).await;
    std::future::pending().await
}

/// They go on when this is dropped. If the agent dies instead, the kernel kills them with it.
struct Stopped<'a>(&'a [Pid]);

impl<'a> Stopped<'a> {
    fn new(processes: &'a [Pid]) -> Self {
        signal(processes, Signal::STOP);
        Self(processes)
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        signal(self.0, Signal::CONT);
    }
}

fn signal(processes: &[Pid], signal: Signal) {
    // It fails only for a process that has ended.
    processes.iter().for_each(|it| _ = kill_process(*it, signal));
}
