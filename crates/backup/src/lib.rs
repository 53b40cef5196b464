//! The stored form of backups, and the way to a repository.
//!
//! Everything is a stream that is compressed, perhaps encrypted, and cut into parts. A part is one object, which is
//! sent whole, tried again by itself, and checked before any of it is used.
//!
//! `writing` and `reading` turn streams into parts and back, with the `keys` that encrypt them, and `client` moves
//! parts through a repository's gateway. On these, `full` stores full backups and [`log`] the segments of a log.
//! [`spool`] keeps segments on a member's volume until they are archived.

mod client;
mod full;
mod keys;
pub mod log;
mod reading;
pub mod spool;
mod writing;

use std::io;

pub use client::{Gateway, Patience, Route};
pub use full::{Manifest, Subject, Upload};
pub use keys::Keys;
pub use reading::{Chunks, Consumer, Download, Reader};
pub use writing::Writer;

/// Runs `work` on a thread of its own, which yields to the agent's heartbeats as the database does.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    const NICENESS: i32 = 10;
    let (sender, outcome) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        // On Linux this is about the calling thread alone.
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let _ = sender.send(work());
    })?;
    outcome.await.map_err(io::Error::other)?
}

fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn suffix(is_encrypted: bool) -> &'static str {
    if is_encrypted { ".zst.age" } else { ".zst" }
}

/// Tells one attempt's objects from another's.
pub fn fresh_run_id() -> String {
    format!("{:08x}", rand::random::<u32>())
}
