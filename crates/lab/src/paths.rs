//! Where the lab keeps things. There is one lab a machine, whichever checkout started it.

use std::path::PathBuf;

use crate::Host;

/// Downloads and built images, which outlive `lab down`.
pub fn cache() -> PathBuf {
    PathBuf::from("/var/cache/ballast-lab")
}

/// Everything about the running lab. Not under `/var/lib` or `/run`, which each node covers with its own.
pub fn state() -> PathBuf {
    PathBuf::from("/var/opt/ballast-lab")
}

pub fn socket() -> PathBuf {
    state().join("control.sock")
}

/// A copy of the daemon, which a rebuild cannot disturb.
pub fn daemon() -> PathBuf {
    state().join("ballast-labd")
}

/// Reaches the API through the loopback relay, on the host and on the client host.
pub fn kubeconfig() -> PathBuf {
    state().join("kubeconfig")
}

/// The programs that `lab env` puts on PATH.
pub fn bin() -> PathBuf {
    state().join("bin")
}

pub fn logs() -> PathBuf {
    state().join("logs")
}

pub fn daemon_log() -> PathBuf {
    logs().join("lab.log")
}

/// The folder of the files behind volumes. Its name alone identifies the lab's loop devices,
/// since the kernel shortens their paths once the daemon's mounts are gone.
pub const DISKS: &str = "ballast-lab-disks";

pub fn disks() -> PathBuf {
    state().join(DISKS)
}

/// Where volumes are mounted, for the daemon and the nodes only.
pub fn volumes() -> PathBuf {
    state().join("volumes")
}

/// Exists only in the daemon's mount namespace.
pub fn network_namespace(host: Host) -> PathBuf {
    PathBuf::from(format!("/run/netns/{host}"))
}
