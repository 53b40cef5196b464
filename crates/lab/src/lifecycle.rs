//! Bringing the lab up and taking it down.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cgroup::Cgroup;
use crate::control::{self, Request, Settings};
use crate::image::catalog::{self, Engines};
use crate::image::{Digest, registry};
use crate::shell::{Run, SYSTEM_PATH, progress, system};
use crate::{Lab, Timings, debian, paths, tools, wait};

pub struct Setup {
    /// The `ballast-labd` binary.
    pub daemon: PathBuf,
    /// Identifies the lab's own source code. A running lab of another revision is replaced.
    pub revision: String,
    pub timings: Timings,
    pub network: crate::Network,
    pub images: Images,
}

/// The images that [`prepare`] has built, by name.
pub struct Images(Vec<(String, Digest)>);

/// Fails with advice if this machine lacks something that the lab cannot install itself.
pub fn check_prerequisites() -> Result<()> {
    require_root()?;
    debian::require_apt()?;
    tools::require_micromamba()
}

/// Installs the programs and builds the images that the cache lacks. It needs none of Ballast's programs.
pub fn prepare(engines: Engines) -> Result<Images> {
    let _lock = lock()?;
    debian::install()?;
    std::thread::scope(|scope| {
        let images = scope.spawn(|| catalog::build(engines));
        let mut packages = tools::SERVERS.into_iter().chain(tools::CLIENTS.map(|(package, _)| package));
        packages.try_for_each(|package| package.install().map(drop))?;
        images.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(Images)
    })
}

/// Starts the lab, or heals the one that is running, and waits until it is ready.
pub fn up(setup: &Setup) -> Result<Lab> {
    let _lock = lock()?;
    let publish_images =
        || setup.images.0.iter().try_for_each(|(name, manifest)| registry::tag(name, manifest));

    let settings =
        Settings { revision: setup.revision.clone(), timings: setup.timings, network: setup.network };
    if Lab::open().is_ok() && Settings::load().is_ok_and(|running| running == settings) {
        progress("Checking the running lab");
        match control::send(Request::Heal) {
            Ok(()) => return publish_images().and_then(|()| Lab::open()),
            Err(error) => progress(format_args!("Replacing it, because it did not recover: {error:#}")),
        }
    }

    remove()?;
    progress("Starting Kubernetes");
    DirBuilder::new().recursive(true).mode(0o700).create(paths::logs())?;
    settings.save()?;
    publish_images()?;
    link_clients()?;
    fs::copy(&setup.daemon, paths::daemon())?;
    start_daemon()
        .and_then(|()| control::send(Request::Heal))
        .with_context(|| format!("the lab did not start; its logs are in {}", paths::logs().display()))?;
    Lab::open()
}

/// Removes the lab, in whatever state it is. The cache stays.
pub fn down() -> Result<()> {
    require_root()?;
    let _lock = lock()?;
    remove()
}

fn require_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the lab needs root. Run the command again after `sudo -E env \"PATH=$PATH\"`"
    );
    Ok(())
}

/// Keeps two commands from starting or removing the lab at once.
fn lock() -> Result<File> {
    fs::create_dir_all(paths::cache())?;
    let file = File::create(paths::cache().join("lock"))?;
    if file.try_lock().is_err() {
        progress("Waiting for another lab command");
        file.lock()?;
    }
    Ok(file)
}

fn link_clients() -> Result<()> {
    fs::create_dir_all(paths::bin())?;
    for (package, programs) in tools::CLIENTS {
        for program in programs {
            symlink(package.program(program), paths::bin().join(program))?;
        }
    }
    Ok(())
}

/// The daemon gets its own PID and mount namespaces, so the kernel takes everything down with it.
fn start_daemon() -> Result<()> {
    Cgroup::establish()?;
    let log = File::options().create(true).append(true).open(paths::daemon_log())?;
    let runtime = debian::runtime();
    let mut command = system("setsid");
    command.env_clear().env("PATH", format!("{0}/usr/bin:{0}/usr/sbin:{SYSTEM_PATH}", runtime.display()));
    // Kubernetes is written in Go. With this it spends memory, which the lab has, to save processor time, which it lacks.
    command.env("GOGC", "300");
    command.arg(paths::daemon()).args(["join", "daemon", "--"]);
    command.args(["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.arg(paths::daemon()).args(["init", "--", "supervise"]);
    let mut daemon =
        command.current_dir("/").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;

    let ended = wait::until("the lab's daemon", Duration::from_secs(180), || match daemon.try_wait()? {
        None => Lab::open().map(|_| false),
        Some(_) => Ok(true),
    })?;
    ensure!(!ended, "{}", fs::read_to_string(paths::daemon_log())?.trim());
    Ok(())
}

fn remove() -> Result<()> {
    if !paths::state().exists() {
        return Ok(());
    }
    // A lab that never recorded its cgroup never started a process.
    if let Ok(cgroup) = Cgroup::lab() {
        cgroup.destroy()?;
    }
    // Mounts and networks end with their namespaces, and each loop device with its mount.
    wait::until("loop devices to detach", Duration::from_secs(60), || {
        let files = system("losetup").args(["--list", "--noheadings", "--output", "BACK-FILE"]).read()?;
        ensure!(!files.contains(paths::DISKS), "still attached:\n{files}");
        Ok(())
    })?;
    fs::remove_dir_all(paths::state()).with_context(|| format!("cannot remove {}", paths::state().display()))
}
