//! The disks behind volumes: XFS on a sparse file, mounted while its node has power.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use ballast_lab::shell::{Run, system};
use ballast_lab::{Node, paths, wait};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::mounts;

/// XFS refuses to be smaller.
pub const SMALLEST: u64 = 300 << 20;

#[derive(Clone, Debug)]
pub struct Disk {
    pub node: Node,
    /// Also the name of its PersistentVolume.
    pub name: String,
}

/// Makes later mounts of disks appear on the nodes.
pub fn prepare() -> Result<()> {
    for node in Node::ALL {
        fs::create_dir_all(folder(node))?;
    }
    fs::create_dir_all(paths::volumes())?;
    mounts::bind(paths::volumes(), paths::volumes())?;
    Ok(mount_change(paths::volumes(), MountPropagationFlags::SHARED)?)
}

pub fn of(node: Node) -> Result<Vec<Disk>> {
    let disk = |entry: fs::DirEntry| Disk { node, name: entry.file_name().to_string_lossy().into_owned() };
    fs::read_dir(folder(node))?.map(|entry| Ok(disk(entry?))).collect()
}

fn folder(node: Node) -> PathBuf {
    paths::disks().join(node.to_string())
}

impl Disk {
    /// Exists only while the disk is mounted, so that no pod can write beside it.
    pub fn mount_point(&self) -> PathBuf {
        paths::volumes().join(&self.name)
    }

    pub fn create(&self, bytes: u64) -> Result<()> {
        if self.file().exists() {
            return Ok(());
        }
        let draft = tempfile::NamedTempFile::new_in(paths::disks())?;
        draft.as_file().set_len(bytes)?;
        system("mkfs.xfs").args(["-q", "-K"]).arg(draft.path()).run()?;
        draft.persist(self.file())?;
        Ok(())
    }

    pub fn mount(&self) -> Result<()> {
        if self.mount_point().exists() {
            return Ok(());
        }
        // While the old loop device lasts, mounting would bring back the filesystem that was shut down.
        wait::until("a disk to detach", Duration::from_secs(30), || {
            ensure!(self.loop_device()?.is_empty(), "{} is still in use", self.name);
            Ok(())
        })?;
        fs::create_dir(self.mount_point())?;
        let mounted =
            system("mount").args(["-t", "xfs", "-o", "loop"]).arg(self.file()).arg(self.mount_point()).run();
        if mounted.is_err() {
            fs::remove_dir(self.mount_point())?;
        }
        mounted
    }

    pub fn grow(&self, bytes: u64) -> Result<()> {
        ensure!(self.mount_point().exists(), "{} cannot grow while {} is off", self.name, self.node);
        let file = File::options().write(true).open(self.file())?;
        file.set_len(bytes.max(file.metadata()?.len()))?;
        system("losetup").arg("--set-capacity").arg(self.loop_device()?).run()?;
        system("xfs_growfs").arg(self.mount_point()).run()
    }

    /// Stops the filesystem without flushing its data or its log, and unmounts it.
    pub fn lose_power(&self) -> Result<()> {
        if self.mount_point().exists() {
            system("xfs_io").args(["-x", "-c", "shutdown"]).arg(self.mount_point()).run()?;
            unmount(self.mount_point(), UnmountFlags::DETACH)?;
            fs::remove_dir(self.mount_point())?;
        }
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        self.lose_power()?;
        Ok(fs::remove_file(self.file())?)
    }

    fn file(&self) -> PathBuf {
        folder(self.node).join(&self.name)
    }

    /// Empty if there is none.
    fn loop_device(&self) -> Result<String> {
        system("losetup")
            .args(["--list", "--noheadings", "--output", "NAME", "--associated"])
            .arg(self.file())
            .read()
    }
}
