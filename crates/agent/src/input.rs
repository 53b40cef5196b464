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
