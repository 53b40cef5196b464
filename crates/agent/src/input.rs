//! What the agent's tasks tell the supervisor.

use std::net::IpAddr;

use ballast_protocol::messages::{Heartbeat, HeartbeatAck, ToAgent};
use tokio::sync::oneshot;

pub enum Input {
    Operator(ToAgent),
    HeartbeatAck(HeartbeatAck),
    Heartbeat { heartbeat: Heartbeat, from: IpAddr, reply: oneshot::Sender<HeartbeatAck> },
    PrimaryHungUp,
    VolumeStalled(bool),
    Space(Space),
    Folders(ballast_model::LargestFolders),
    Terminate,
}

#[derive(Clone, Copy)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

impl Space {
    pub fn of(path: &std::path::Path) -> std::io::Result<Self> {
        let blocks = rustix::fs::statvfs(path)?;
        let bytes = |count: u64| count.saturating_mul(blocks.f_frsize);
        Ok(Self { free_bytes: bytes(blocks.f_bavail), total_bytes: bytes(blocks.f_blocks) })
    }
}
