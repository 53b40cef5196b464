//! How a probe of the server changes what the member knows.

use std::time::Duration;

use super::outcome::GET_ANSWER;
use crate::{
    Trouble,
    member::{
        Health, Member, Probe,
        server::{Liveness, Server},
    },
};

const KEEP_RUNNING: &str = "keep the server running";

impl Member {
    /// Whether there is a server to probe.
    pub fn wants_probes(&self) -> bool {
        matches!(self.server, Server::Standby(_) | Server::Primary(_) | Server::Peer(_))
    }

    pub fn probed(&mut self, probe: Probe, now: Duration) {
        self.findings.server_version = probe.version.or(self.findings.server_version.take());
        match &probe.health {
            Health::Exited(evidence) | Health::Unresponsive(evidence) if self.blames_trial(evidence) => {
                return self.server = Server::Uncertain;
            }
            Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. } => {
                self.tuning.server_answered()
            }
            _ => {}
        }
        let findings = &mut self.findings;
        (findings.provisioning, findings.blockers, findings.persisted) =
            (probe.provisioning, probe.blockers, probe.persisted);
        (findings.upgrade, findings.import) = (probe.upgrade, probe.import);
        self.accounts.have_drifted = probe.accounts_drifted;
        self.accounts.are_applied &= !probe.accounts_drifted;
        if probe.drifted {
            self.tuning.reconsider();
        }
        match (probe.health, &self.server) {
            (Health::Exited(evidence), _) => {
                self.stopped();
                self.fail(
                    KEEP_RUNNING,
                    evidence,
                    if probe.out_of_memory { Trouble::Memory } else { Trouble::Engine },
                    now,
                );
            }
            (Health::Unresponsive(evidence), _) => {
                self.server.set_liveness(Liveness::Unresponsive);
                self.fail(GET_ANSWER, evidence, Trouble::Engine, now);
            }
            (Health::Starting, _) => self.server.set_liveness(Liveness::Starting),
            (Health::Standby { streaming, received }, Server::Standby(_)) => {
                self.probed_standby(streaming, received, now);
                self.recovered_from(GET_ANSWER);
            }
            (Health::Primary { followers, tampered }, Server::Primary(_)) => {
                self.probed_primary(followers, tampered, now);
                self.server_is_well();
            }
            (Health::Peer { peer, has_followers, needs_reconcile }, Server::Peer(_)) => {
                self.probed_peer(peer, has_followers, needs_reconcile, now);
                self.server_is_well();
            }
            // Somebody has changed the server's role by hand.
            (Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. }, _) => {
                self.server = Server::Uncertain;
                self.appointed.forget_log();
            }
        }
        if let Some(retry) = &mut self.retry {
            retry.probed = true;
        }
    }

    fn server_is_well(&mut self) {
        self.recovered_from(KEEP_RUNNING);
        self.recovered_from(GET_ANSWER);
    }
}
