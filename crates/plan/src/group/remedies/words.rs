//! Finds the cause of an agent's failure in the words that it quotes. The step that failed does not tell: a copy
//! can fail on a password as well as on the network.

use ballast_model::{Blocker, Code};
use ballast_protocol::GroupPhase;

use crate::group::Group;

const ENGINE: &str = "Fix what the engine names; the agent keeps trying.";

#[derive(Clone, Copy)]
enum Cause {
    Repository,
    Passphrase,
    Connections,
    Login,
    Network,
}

/// In lower case. The first that matches counts, since a driver wraps a refusal in words about connecting.
const SIGNS: [(Cause, &[&str]); 5] = [
    (Cause::Repository, &["the repository", "the gateway", "the store"]),
    (Cause::Passphrase, &["passphrase"]),
    (
        Cause::Connections,
        &[
            "too many clients",
            "too many connections",
            "connection slots",
            "max number of clients",
            "max_wal_senders",
        ],
    ),
    (Cause::Login, &["password authentication failed", "access denied for user", "wrongpass", "noauth"]),
    (
        Cause::Network,
        &[
            "hears nothing",
            "sends nothing",
            "no answer",
            "timed out",
            "timeout",
            "deadline",
            "connection refused",
            "connection reset",
            "no route to host",
            "unreachable",
            "error connecting",
            "can't connect",
            "host name",
        ],
    ),
];

pub fn tailor(group: &Group, blocker: Blocker) -> Blocker {
    let words = blocker.evidence.to_lowercase();
    let cause = SIGNS.iter().find(|(_, signs)| signs.iter().any(|it| words.contains(it))).map(|it| it.0);
    let outside =
        group.assignment().filter(|it| matches!(it.phase(), GroupPhase::Bootstrapping | GroupPhase::Standby));
    let source = outside.and_then(|it| it.origin.source());
    let secret = group.observed.component.spec.bootstrap.source_password.as_ref();
    match (cause, blocker.code, source.zip(secret)) {
        (Some(Cause::Repository), Code::ArchiveFailing, _) => blocker,
        (Some(Cause::Passphrase), Code::ArchiveFailing, _) => {
            blocker.with_remedy("Put the passphrase into the Secret that the BackupPolicy names.")
        }
        (Some(Cause::Connections), ..) => blocker
            .with_remedy("The server has no connection to spare. Close idle ones, or raise its limit in the parameters."),
        (Some(Cause::Login), _, Some((source, secret))) => blocker.with_remedy(format!(
            "Put the password that {} has on {} into the key {:?} of the Secret {}.",
            source.user, source.host, secret.key, secret.name
        )),
        (Some(Cause::Login), Code::ReplicationBroken, None) => match group.health.promoted.as_ref() {
            Some(primary) => blocker
                .with_remedy("The password of Ballast's own account was changed. The primary sets it again when it restarts:")
                .with_command(group.view.commands.kubectl(format_args!("delete pod {primary}"))),
            None => blocker.with_remedy(ENGINE),
        },
        (Some(Cause::Network), _, Some((source, _))) => blocker.with_remedy(format!(
            "Check that {} runs, and that the pod can reach it on port {}.",
            source.host, source.port
        )),
        (Some(Cause::Network), Code::ReplicationBroken, None) => blocker,
        _ => blocker.with_remedy(ENGINE),
    }
}
