//! What a self-electing member knows about its attempts to start the server.

use std::time::Duration;

use crate::ensemble::JoinToken;

#[derive(Clone, Debug, Default)]
pub struct Launches {
    /// Why the server may not start, and when to try again.
    pub waiting: Option<(String, Duration)>,
    /// In an ensemble: the token that the server was last started under.
    pub join_token: Option<JoinToken>,
    /// In an ensemble: the token whose data is gone.
    pub lost_token: Option<JoinToken>,
}

impl Launches {
    pub fn why_waiting(&self) -> Option<String> {
        self.waiting.as_ref().map(|(why, _)| why.clone())
    }
}
