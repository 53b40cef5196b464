//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Repeats `attempt` until it succeeds. After the deadline, its last error says what was still wrong.
pub fn until<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(pause),
            outcome => return outcome.with_context(|| format!("waited {limit:?} for {what}")),
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, ensure};

    use super::*;

    #[test]
    fn retries_until_the_attempt_succeeds() {
        let mut attempts = 0;
        let third = until("the third attempt", Duration::from_secs(60), || {
            attempts += 1;
            ensure!(attempts == 3);
            Ok(attempts)
        });
        assert_eq!(third.unwrap(), 3);
    }

    #[test]
    fn a_timeout_keeps_the_last_cause() {
        let error = until::<()>("rain", Duration::ZERO, || Err(anyhow!("no clouds"))).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 0ns for rain: no clouds");
    }
}
