//! Limits on the messages between an operator and an agent.

/// It can never rise: agents of every release close a connection that carries more.
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// How many backups a group's agents are told of at once. They take one at a time.
pub const MOST_JOBS: usize = 16;
