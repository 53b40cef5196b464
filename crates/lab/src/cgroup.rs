//! The lab's cgroups, on v1 and v2. Every lab process is in one, which is how they are frozen and killed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::{paths, wait};

const NAME: &str = "ballast-lab";
pub const MOUNT_POINT: &str = "/sys/fs/cgroup";

/// A group's folder in one v1 hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// As mount options: "cpu,cpuacct" or "name=systemd".
    pub controllers: String,
    folder: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cgroup {
    V1(Vec<Hierarchy>),
    V2(PathBuf),
}

impl Cgroup {
    /// Chooses where a new lab's cgroup goes and records it, so that any later process can clean up.
    pub(crate) fn establish() -> Result<()> {
        let root = Path::new(MOUNT_POINT);
        let group = if root.join("cgroup.controllers").exists() {
            // Not under the caller's: on v2, a group that holds processes cannot pass controllers down.
            Cgroup::V2(root.join(NAME))
        } else {
            let (mounts, own) =
                (fs::read_to_string("/proc/self/mountinfo")?, fs::read_to_string("/proc/self/cgroup")?);
            Cgroup::V1(own_hierarchies(&mounts, &own)).child(NAME)
        };
        fs::write(record(), serde_json::to_vec(&group)?)?;
        group.create()?;
        if let Cgroup::V2(folder) = &group {
            pass_controllers_down(root)?;
            pass_controllers_down(folder)?;
        }
        Ok(())
    }

    /// The group that holds the whole lab.
    pub fn lab() -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(record())?)?)
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Cgroup::V1(hierarchies) => Cgroup::V1(
                hierarchies
                    .iter()
                    .map(|each| Hierarchy { folder: each.folder.join(name), ..each.clone() })
                    .collect(),
            ),
            Cgroup::V2(folder) => Cgroup::V2(folder.join(name)),
        }
    }

    /// Creates the group and moves this process into it.
    pub fn join(&self) -> Result<()> {
        self.create()?;
        self.folders().into_iter().try_for_each(|folder| write(&folder.join("cgroup.procs"), "0"))
    }

    pub fn freeze(&self) -> Result<()> {
        let (request, value, report, frozen) = match self {
            Cgroup::V1(_) => ("freezer.state", "FROZEN", "freezer.state", "FROZEN"),
            Cgroup::V2(_) => ("cgroup.freeze", "1", "cgroup.events", "frozen 1"),
        };
        let folder = self.freezer()?;
        wait::until("processes to freeze", Duration::from_secs(20), || {
            write(&folder.join(request), value)?;
            ensure!(fs::read_to_string(folder.join(report))?.contains(frozen), "some are still running");
            Ok(())
        })
    }

    pub fn thaw(&self) -> Result<()> {
        self.thaw_folder(self.freezer()?)
    }

    /// Kills every process in and under the group, and removes it. A frozen process dies without running again.
    pub fn destroy(&self) -> Result<()> {
        wait::until("the lab's processes to end", Duration::from_secs(60), || {
            let freezers = deepest_first(self.freezer()?);
            freezers.iter().for_each(|folder| kill_members(folder));
            freezers.iter().try_for_each(|folder| self.thaw_folder(folder))?;
            for folder in self.folders().into_iter().flat_map(deepest_first) {
                fs::remove_dir(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
            }
            Ok(())
        })
    }

    fn create(&self) -> Result<()> {
        for folder in self.folders().into_iter().filter(|folder| !folder.exists()) {
            fs::create_dir(folder)
                .with_context(|| format!("cannot create the cgroup {}", folder.display()))?;
            // A new v1 cpuset is empty, and admits no process.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if matches!(self, Cgroup::V1(_)) && folder.join(file).exists() {
                    write(&folder.join(file), &fs::read_to_string(folder.with_file_name(file))?)?;
                }
            }
        }
        Ok(())
    }

    fn thaw_folder(&self, folder: &Path) -> Result<()> {
        match self {
            Cgroup::V1(_) => write(&folder.join("freezer.state"), "THAWED"),
            Cgroup::V2(_) => write(&folder.join("cgroup.freeze"), "0"),
        }
    }

    fn folders(&self) -> Vec<&Path> {
        match self {
            Cgroup::V1(hierarchies) => hierarchies.iter().map(|each| each.folder.as_path()).collect(),
            Cgroup::V2(folder) => vec![folder],
        }
    }

    fn freezer(&self) -> Result<&Path> {
        match self {
            Cgroup::V1(hierarchies) => {
                let freezer = hierarchies.iter().find(|each| each.controllers.contains("freezer"));
                Ok(&freezer.context("the freezer cgroup is not mounted")?.folder)
            }
            Cgroup::V2(folder) => Ok(folder),
        }
    }
}

/// Lets the children of a v2 group use every controller that it has.
pub fn pass_controllers_down(folder: &Path) -> Result<()> {
    let control = folder.join("cgroup.subtree_control");
    let enabled = fs::read_to_string(&control)?;
    for controller in fs::read_to_string(folder.join("cgroup.controllers"))?.split_whitespace() {
        let needed = ["cpu", "cpuset", "hugetlb", "io", "memory", "pids"].contains(&controller);
        if needed && !enabled.split_whitespace().any(|each| each == controller) {
            write(&control, &format!("+{controller}")).context(
                "cannot enable a cgroup controller; in a container, the root cgroup must hold no process",
            )?;
        }
    }
    Ok(())
}

fn record() -> PathBuf {
    paths::state().join("cgroup.json")
}

fn write(file: &Path, value: &str) -> Result<()> {
    fs::write(file, value).with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

fn kill_members(folder: &Path) {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        // It may have ended by itself since the list was read.
        let _ = rustix::process::kill_process(pid, Signal::KILL);
    }
}

fn deepest_first(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| deepest_first(&child.path())).chain([folder.to_owned()]).collect()
}

/// The caller's own v1 groups. Nesting under them keeps the caller's limits in force for every pod.
fn own_hierarchies(mountinfo: &str, own_cgroups: &str) -> Vec<Hierarchy> {
    let locate = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let first = controllers.split(',').next()?;
        mountinfo.lines().find_map(|mount| {
            let (place, filesystem) = mount.split_once(" - cgroup ")?;
            filesystem.split([' ', ',']).find(|option| *option == first)?;
            let mut fields = place.split(' ').skip(3);
            let (root, mount_point) = (fields.next()?, fields.next()?);
            let folder = Path::new(mount_point).join(Path::new(path).strip_prefix(root).ok()?);
            Some(Hierarchy { controllers: controllers.to_owned(), folder })
        })
    };
    own_cgroups.lines().filter_map(locate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_callers_folder_in_each_mounted_v1_hierarchy() {
        let mountinfo = "\
30 25 0:26 / /sys/fs/cgroup/cpuset rw shared:8 - cgroup cgroup rw,cpuset
31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let own = "4:rdma:/\n3:memory:/box/job\n2:cpu,cpuacct:/user.slice\n0::/user.slice";
        let expected = [
            ("memory", "/sys/fs/cgroup/memory/job"),
            ("cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct/user.slice"),
        ]
        .map(|(controllers, folder)| Hierarchy { controllers: controllers.into(), folder: folder.into() });
        assert_eq!(own_hierarchies(mountinfo, own), expected);
    }
}
