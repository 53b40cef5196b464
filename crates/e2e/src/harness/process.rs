//! The processes of one pod, as the host sees them.

use std::{
    fs,
    io::Write,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rustix::process::{Pid, Signal, kill_process};

use super::{Engine, Sql};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    id: Pid,
    /// The pod's own cgroup. It holds the pod's UID, so nothing outside the lab can match it.
    cgroup: String,
    arguments: Vec<String>,
}

/// In KiB.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// PSS: a page that several processes share counts for each in part.
    pub proportional: u64,
    /// RSS: it counts for each in full.
    pub resident: u64,
}

/// It thaws when dropped, even if its container has gone.
pub struct FrozenVolume(fs::File);

impl FrozenVolume {
    fn set(&self, state: &str) -> Result<()> {
        let mut fsfreeze = std::process::Command::new("fsfreeze");
        let status = fsfreeze.args([state, "/proc/self/fd/0"]).stdin(self.0.try_clone()?).status()?;
        ensure!(status.success(), "fsfreeze {state} failed");
        Ok(())
    }
}

impl Drop for FrozenVolume {
    fn drop(&mut self) {
        let _ = self.set("--unfreeze");
    }
}

impl Process {
    pub fn all_in(pod: &Pod) -> Result<Vec<Self>> {
        let cgroup = format!("/pod{}/", pod.uid().context("the pod has no UID")?);
        let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(ids.filter_map(|id| Self::read(Pid::from_raw(id)?, &cgroup)).collect())
    }

    pub fn postmaster(pod: &Pod) -> Result<Self> {
        Self::server::<Sql>(pod)
    }

    /// The children of a server retitle themselves, so only it keeps the program's name.
    pub fn server<E: Engine>(pod: &Pod) -> Result<Self> {
        // Redis adds its address to that name.
        let is_server = |process: &Self| {
            let program = process.arguments.first().and_then(|title| title.split(' ').next());
            program.is_some_and(|program| Path::new(program).ends_with(E::SERVER))
        };
        Self::find(pod, E::SERVER, |process| {
            is_server(process) && process.parent().is_some_and(|it| !is_server(&it))
        })
    }

    /// The container's first process, which watches the agent.
    pub fn watchdog(pod: &Pod) -> Result<Self> {
        Self::find(pod, "watchdog", |process| {
            process.has_name(0, "ballast-agent") && process.has_name(1, "run")
        })
    }

    /// It outlives the pod's containers.
    pub fn sandbox(pod: &Pod) -> Result<Self> {
        Self::find(pod, "sandbox", |process| process.has_name(0, "pause"))
    }

    pub fn operator(pod: &Pod) -> Result<Self> {
        Self::find(pod, "operator", |process| process.has_name(0, "ballast-operator"))
    }

    pub fn agent(pod: &Pod) -> Result<Self> {
        Self::find(pod, "agent", |process| {
            process.has_name(0, "ballast-agent") && process.has_name(1, "supervise")
        })
    }

    pub fn find(pod: &Pod, what: &str, is_wanted: impl Fn(&Self) -> bool) -> Result<Self> {
        // A child looks like its parent for a moment after a fork.
        let is_eldest = |process: &Self| process.parent().is_none_or(|it| it.arguments != process.arguments);
        let found = Self::all_in(pod)?.into_iter().find(|process| is_wanted(process) && is_eldest(process));
        found.with_context(|| format!("{} has no {what}", pod.name_any()))
    }

    /// Whether this word of its command line is `name`, or a path that ends in it.
    pub fn has_name(&self, position: usize, name: &str) -> bool {
        self.arguments.get(position).is_some_and(|word| Path::new(word).ends_with(name))
    }

    /// PostgreSQL's processes say in their title what they are.
    pub fn title_contains(&self, text: &str) -> bool {
        self.arguments.first().is_some_and(|title| title.contains(text))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Its id may have passed to another process since it was found.
        ensure!(Self::read(self.id, &self.cgroup).is_some(), "{:?} has ended", self.arguments);
        Ok(kill_process(self.id, signal)?)
    }

    /// The volume at this path in its container. An image may have no tools to look at it with.
    fn volume(&self, path: &str) -> Result<fs::File> {
        let folder = fs::File::open(format!("/proc/{}/root/{path}", self.id.as_raw_nonzero()))?;
        // The host's own disk must never be frozen or emptied.
        let is_loop_device = rustix::fs::major(rustix::fs::fstat(&folder)?.st_dev) == 7;
        ensure!(
            is_loop_device && Self::read(self.id, &self.cgroup).is_some(),
            "{path} is not one of the lab's volumes"
        );
        Ok(folder)
    }

    /// Makes every write to it hang.
    pub fn freeze_volume(&self, path: &str) -> Result<FrozenVolume> {
        let volume = FrozenVolume(self.volume(path)?);
        volume.set("--freeze").map(|()| volume)
    }

    pub fn volume_bytes(&self, path: &str) -> Result<u64> {
        let sizes = rustix::fs::fstatvfs(self.volume(path)?)?;
        Ok(sizes.f_blocks * sizes.f_frsize)
    }

    pub fn empty_folder(&self, path: &str) -> Result<()> {
        let folder = self.volume(path)?;
        for entry in fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?
            } else {
                fs::remove_file(entry.path())?
            }
        }
        Ok(())
    }

    /// Overwrites the start of each file whose path has one of these in it.
    pub fn damage_files(&self, path: &str, names: &[&str]) -> Result<()> {
        let volume = self.volume(path)?;
        let (mut folders, mut damaged) =
            (vec![PathBuf::from(format!("/proc/self/fd/{}", volume.as_raw_fd()))], 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let (path, kind) = (entry.path(), entry.file_type()?);
                if kind.is_dir() {
                    folders.push(path);
                } else if kind.is_file() && names.iter().any(|name| path.to_string_lossy().contains(name)) {
                    fs::File::options().write(true).open(path)?.write_all(&[0x5a; 1 << 16])?;
                    damaged += 1;
                }
            }
        }
        ensure!(damaged > 0, "no file is named like {names:?}");
        Ok(())
    }

    /// Runs one of the host's programs, such as iptables, in its pod's network namespace.
    pub fn in_its_network(&self, command: &str) -> Result<()> {
        let network = fs::File::open(format!("/proc/{}/ns/net", self.id.as_raw_nonzero()))?;
        // Checked once the namespace is held, so that it can be no other process's.
        ensure!(Self::read(self.id, &self.cgroup).is_some(), "{:?} has ended", self.arguments);
        let mut nsenter = std::process::Command::new("nsenter");
        let status = nsenter.arg("--net=/proc/self/fd/0").args(command.split(' ')).stdin(network).status()?;
        ensure!(status.success(), "{command} failed");
        Ok(())
    }

    pub fn memory(&self) -> Result<Memory> {
        let totals = read_file(self.id, "smaps_rollup").context("the process has ended")?;
        let size = |name| number(&totals, name).with_context(|| format!("no {name} in {totals}"));
        Ok(Memory { proportional: size("Pss:")?, resident: size("Rss:")? })
    }

    /// The most that it has ever had resident, in KiB.
    pub fn peak_memory(&self) -> Result<u64> {
        read_file(self.id, "status").and_then(|it| number(&it, "VmHWM:")).context("the process has ended")
    }

    /// Of all its threads.
    pub fn processor_time(&self) -> Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = read_file(self.id, "stat").context("the process has ended")?;
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    fn parent(&self) -> Option<Self> {
        let id = number(&read_file(self.id, "status")?, "PPid:")?;
        // The parent of a container's first process is outside the pod.
        Self::read(Pid::from_raw(id.try_into().ok()?)?, "")
    }

    fn read(id: Pid, cgroup: &str) -> Option<Self> {
        read_file(id, "cgroup").filter(|groups| groups.contains(cgroup))?;
        let arguments = read_file(id, "cmdline")?.split_terminator('\0').map(str::to_owned).collect();
        Some(Self { id, cgroup: cgroup.to_owned(), arguments })
    }
}

fn read_file(id: Pid, name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/{}/{name}", id.as_raw_nonzero())).ok()
}

fn number(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
