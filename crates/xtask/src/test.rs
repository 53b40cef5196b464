//! `cargo xtask test`.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::Result;
use ballast_lab::image::debian_postgresql;
use ballast_lab::shell::{Run, progress};
use ballast_lab::{Lab, Network};
use clap::Args;
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::lab::{self, Purpose, UpOptions};
use crate::{cargo, digest, released, root, suite};

#[derive(Args)]
pub struct Options {
    /// Also run the end-to-end tests that are left out by default
    #[arg(long)]
    all: bool,
    /// Run instead those that need a lab with only IPv6 and another cluster domain
    #[arg(long)]
    ipv6: bool,
    /// Print the end-to-end tests that would run, and run nothing
    #[arg(long)]
    list: bool,
    /// Run one of several even shares of the end-to-end tests, such as 2/4
    #[arg(long, value_name = "N/COUNT")]
    shard: Option<String>,
    /// Skip the tests that have passed on exactly these files
    #[arg(long)]
    resume: bool,
    /// Skip the unit tests
    #[arg(long)]
    no_unit: bool,
    /// How many end-to-end tests run at once
    #[arg(long, default_value = "3")]
    jobs: NonZeroUsize,
    /// Run only the end-to-end tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

impl Options {
    fn networks(&self) -> &[Network] {
        match (self.ipv6, self.all && self.filters.is_empty()) {
            (true, _) => &[Network::Unusual],
            (false, true) => &[Network::Usual, Network::Unusual],
            (false, false) => &[Network::Usual],
        }
    }
}

/// Of the end-to-end tests.
#[derive(Default, Deserialize)]
struct Tally {
    passed: u64,
    failed: u64,
    skipped: u64,
}

pub async fn run(options: &Options) -> Result<ExitCode> {
    let (started, session) = (Instant::now(), Session::new(options)?);
    if options.list {
        for network in options.networks() {
            session.on_host(*network).arg("--list").show()?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    ballast_lab::check_prerequisites()?;
    // A mistake in the options shows now, and not after the unit tests.
    session.list(options.networks()[0])?;
    session.unit_tests()?;

    let had_lab = Lab::open().is_ok();
    let outcome = session.end_to_end().await;
    let has_passed = outcome.as_ref().is_ok_and(|tally| tally.failed == 0);
    let mut removal = Ok(());
    if !had_lab {
        if !has_passed && let Err(error) = save_logs() {
            eprintln!("warning: cannot save the lab's logs: {error:#}");
        }
        progress("Taking the lab down");
        removal = ballast_lab::down();
    }
    let (Tally { passed, failed, skipped }, seconds) = (outcome?, started.elapsed().as_secs());
    println!(
        "{passed} passed, {failed} failed, {skipped} skipped in {} min {} s",
        seconds / 60,
        seconds % 60
    );
    removal.map(|()| if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Session<'a> {
    options: &'a Options,
    runner: PathBuf,
    /// It has a file for each test that has passed on this tree.
    passes: PathBuf,
    tally: NamedTempFile,
}

impl<'a> Session<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let passes = root().join("target/e2e/passes").join(digest(root())?);
        fs::create_dir_all(&passes)?;
        progress("Building");
        let runner = cargo::build(["--workspace"])?.get("ballast-e2e")?;
        Ok(Self { options, runner, tally: NamedTempFile::new_in(&passes)?, passes })
    }

    fn arguments(&self, network: Network) -> Vec<String> {
        let Options { all, shard, resume, jobs, filters, .. } = self.options;
        let mut arguments = vec![
            "test".to_owned(),
            format!("--jobs={jobs}"),
            format!("--passes={}", self.passes.display()),
            format!("--tally={}", self.tally.path().display()),
        ];
        arguments.extend(all.then(|| "--all".into()));
        arguments.extend(resume.then(|| "--resume".into()));
        arguments.extend((network == Network::Unusual).then(|| "--ipv6".into()));
        arguments.extend(shard.iter().map(|shard| format!("--shard={shard}")));
        arguments.extend(filters.iter().cloned());
        arguments
    }

    /// For what needs no lab.
    fn on_host(&self, network: Network) -> Command {
        let mut command = Command::new(&self.runner);
        command.args(self.arguments(network));
        command
    }

    fn list(&self, network: Network) -> Result<String> {
        self.on_host(network).arg("--list").read()
    }

    fn unit_tests(&self) -> Result<()> {
        let pass = self.passes.join("unit-tests");
        if self.options.no_unit || (self.options.resume && pass.exists()) {
            return Ok(());
        }
        if pass.exists() {
            fs::remove_file(&pass)?;
        }
        progress("Unit tests");
        cargo::command().args(["test", "--workspace"]).show()?;
        Ok(fs::write(pass, "")?)
    }

    async fn end_to_end(&self) -> Result<Tally> {
        let mut total = Tally::default();
        for &network in self.options.networks() {
            // A listing leaves a tally too, in which every test is skipped.
            let chosen = self.list(network)?;
            if !chosen.trim().is_empty() {
                let mut setup = UpOptions::default();
                setup.ipv6 = network == Network::Unusual;
                let (lab, binaries) = lab::up(&setup, Purpose::Suite).await?;
                if chosen.contains("patronis_volumes") {
                    ballast_lab::image::patroni::publish()?;
                }
                if chosen.contains("extensions::") {
                    [debian_postgresql::UPSTREAM, debian_postgresql::SPILO]
                        .iter()
                        .try_for_each(|it| it.publish())?;
                }
                if chosen.contains("with_vector_data") {
                    ballast_lab::image::pgvector::publish()?;
                }
                if chosen.contains("postgresql_19") {
                    debian_postgresql::NEWEST.publish()?;
                }
                if chosen.contains("outlasts_the_upgrade") {
                    released::build()?;
                }
                let arguments = self.arguments(network);
                suite::on_client_host(
                    &lab,
                    &binaries,
                    &Vec::from_iter(arguments.iter().map(String::as_str)),
                )?;
            }
            let Tally { passed, failed, skipped } = serde_json::from_slice(&fs::read(self.tally.path())?)?;
            total.passed += passed;
            total.failed += failed;
            total.skipped += skipped;
        }
        Ok(total)
    }
}

/// Taking the lab down deletes its logs, which may be all that explains a failure.
fn save_logs() -> Result<()> {
    let archive = root().join("target/lab-logs.tar.gz");
    fs::create_dir_all(root().join("target"))?;
    let mut tar = Command::new("tar");
    // tar also fails when a log grows while it is read, which does no harm.
    tar.args(["--warning=no-file-changed", "-czf"]).arg(&archive).arg("-C").arg(ballast_lab::paths::logs());
    tar.arg(".").status()?;
    progress(format_args!("Saved the lab's logs in {}", archive.display()));
    Ok(())
}
