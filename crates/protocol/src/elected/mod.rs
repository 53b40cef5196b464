//! Groups whose engine picks the primary. The record follows that pick, and never overrules it.
//!
//! Ballast only asks: for a switchover, or for a member to stand when the engine has nobody that it could elect. The
//! epoch counts the changes of primary that the record has followed.
//!
//! `state` is this kind's part of the assignment, `planner` changes it, `member` obeys it, and `status` is what each
//! member reports back. Ensembles, add-ons and leaderless groups build on these four. [`redis`] has what the
//! agents decide in Redis's two ways of electing.

mod launches;
pub(crate) mod member;
pub(crate) mod planner;
pub mod redis;
mod state;
mod status;
mod step;

pub(crate) use launches::Launches;
pub use state::{ElectedPhase, ElectedState};
pub use status::{Peer, PeerDetails};
pub use step::{Launch, SelfElectingStep};
