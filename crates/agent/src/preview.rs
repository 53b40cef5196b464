//! Answers `ballast cluster upgrade --dry-run`, which runs this in the primary's container.

use std::{path::PathBuf, process::ExitCode};

use ballast_drivers::{mysql, postgresql};
use ballast_model::{Engine, UpgradeStrategy, Version, pod::env};

#[derive(clap::Args)]
pub struct Question {
    #[arg(long, env = env::ENGINE)]
    engine: Engine,
    #[arg(long, env = env::VOLUME)]
    volume: PathBuf,
    #[arg(long)]
    to: Version,
    #[arg(long)]
    online: bool,
}

/// It leaves no termination message, which would be taken for the server's.
pub async fn print(question: &Question) -> ExitCode {
    let strategy = if question.online { UpgradeStrategy::Online } else { UpgradeStrategy::InPlace };
    let preview = match question.engine {
        Engine::Mysql => mysql::preview(&question.to).await,
        _ => postgresql::upgrade::preview(strategy, &question.volume).await,
    };
    match preview.and_then(|it| Ok(serde_json::to_string(&it)?)) {
        Ok(json) => {
            println!("{json}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
