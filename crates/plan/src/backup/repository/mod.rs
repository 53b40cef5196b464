//! One BackupRepo: its gateway runs, is proved by a write and a read, and is told whom to serve.
//!
//! `pass` chooses each step. `gateway` says why the gateway does not work, and `catalogue` compares the repository's
//! list of backups with Kubernetes'.

mod catalogue;
mod gateway;
mod pass;
#[cfg(test)]
mod tests;

pub use self::{
    catalogue::{compare, entry_key, grant_missing, may_have, may_own_entry, tombstone},
    gateway::Check,
    pass::{GatewayObjects, Observed, Outcomes, Step, credential_name, next},
};
