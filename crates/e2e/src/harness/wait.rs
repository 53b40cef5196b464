use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// Only there to end a test that will never pass. It is no claim about how long anything takes.
const PATIENCE: Duration = Duration::from_secs(300);
const ATTEMPT: Duration = Duration::from_secs(30);

/// Tries until `attempt` succeeds. If it never does, the error is its last one.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match timeout(ATTEMPT, attempt()).await.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > PATIENCE => {
                return Err(error.context(format!("gave up waiting for {what}")));
            }
            Err(_) => {
                sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500)))
                    .await
            }
        }
    }
}
