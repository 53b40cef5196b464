//! What several of these test programs need.

use ballast_model::{Assignment, Incarnation, Report, State};

/// An agent's, with nothing else to say.
pub fn report(incarnation: Incarnation, assignment: Option<&Assignment>, state: State) -> Report {
    Report {
        incarnation,
        assignment: assignment.cloned(),
        state,
        backups: Default::default(),
        blockers: Default::default(),
        persisted: Default::default(),
        replicated: None,
        has_unlogged_writes: false,
        reign: None,
        primary_silent: false,
        is_stale: false,
        terminating: false,
        failure: None,
        server_version: None,
        uptake: Default::default(),
        sizes: None,
        run: Default::default(),
        disk: None,
        inspection: None,
        provisioning: None,
        logical_slots: None,
        tls: None,
    }
}
