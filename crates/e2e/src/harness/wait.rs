use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// Only there to end a test that will never pass. It is no claim about how long anything takes.
const PATIENCE: Duration = Duration::from_secs(300);
const ATTEMPT: Duration = Duration::from_secs(30);

/// Does `work`, and fails as soon as `check` does, which runs ten times a second meanwhile.
pub async fn throughout<T>(
    work: impl Future<Output = Result<T>>,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<T> {
    let watch = async {
        loop {
            check().await?;
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        failure = watch => failure,
    }
}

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
                sleep((started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_millis(500)))
                    .await
            }
        }
    }
}
