//! Proving a backup, in a pod that is no member of any group.

use std::time::{Duration, Instant};

use ballast_drivers::{Context, Driver};
use ballast_member::Configuration;
use ballast_model::{Incarnation, Password, Sizes, backup::Restore, pod::env};

use crate::{
    backups::{self, Restoration},
    engine,
    options::Options,
};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Verification {
    #[command(flatten)]
    options: Options,
    #[arg(long, env = env::RESTORE, value_parser = |json: &str| serde_json::from_str::<Restore>(json))]
    restore: Restore,
}

/// Returns what the engine found.
pub async fn run(verification: Verification) -> anyhow::Result<String> {
    engine::run(&verification.options, Incarnation::from_random(rand::random()), &verification).await
}

impl engine::Task for &Verification {
    type Output = String;

    async fn run(self, mut driver: impl Driver) -> anyhow::Result<String> {
        let Verification { options, restore } = self;
        ballast_drivers::files::create_dir(&options.volume.join("ballast"))?;
        let sizes = Sizes {
            memory_bytes: options.memory_bytes.filter(|bytes| *bytes > 0),
            volume_bytes: options.volume_bytes,
        };
        let context = Context {
            replication_password: Some(Password::new(format!("{:032x}", rand::random::<u128>()))),
            configuration: Configuration { sizes, ..Configuration::default() },
            ..Context::default()
        };
        let restoration = Restoration {
            restore: restore.clone(),
            gateway: backups::gateway(options, &restore.vault, PATIENCE, Default::default()),
            passphrases: restore
                .passphrases()
                .chain(&restore.former_passphrases)
                .enumerate()
                .filter_map(|(index, at)| {
                    let value = std::env::var(format!("{}{index}", env::PASSPHRASE)).ok()?;
                    Some((at.label(), Password::new(value)))
                })
                .collect(),
        };
        let started = Instant::now();
        restoration.attempt(&mut driver, &context).await?;
        let took = started.elapsed().as_secs_f32();
        Ok(format!("restored in {took:.1} s\n{}", driver.examine(&context).await?))
    }
}
