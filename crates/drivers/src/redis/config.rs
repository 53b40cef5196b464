//! The server's settings, and the file that it starts from.

use std::{collections::BTreeMap, fmt::Write, net::IpAddr, path::Path};

use ballast_engines::redis::MEMBERS_PORT;
use ballast_model::{Sizes, TlsScope};
use ballast_protocol::member::Configuration;

use super::{Mode, Redis, accounts::PEER, layout};
use crate::{Context, tls, unquoted};

const MIB: u64 = 1 << 20;
/// More than any group has, so that a primary takes no write. Unlike a pause, it does not lapse.
const TOO_MANY_REPLICAS: &str = "1000";
/// The user's own values for these give way to a fence.
pub const FENCE: [&str; 2] = ["min-replicas-to-write", "min-replicas-max-lag"];
/// A cluster's node has it until its agent finds that its primary is gone.
pub const NO_FAILOVER: &str = "cluster-replica-no-failover";

/// By names in lower case.
pub type Values = BTreeMap<String, String>;

fn values<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> Values {
    entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn tls_files() -> Values {
    values([
        ("tls-cert-file", tls::pair()),
        ("tls-key-file", tls::pair()),
        ("tls-ca-cert-file", tls::authorities().unwrap_or_default()),
    ])
}

fn sized(sizes: Sizes) -> Values {
    let mut sized =
        values([("auto-aof-rewrite-min-size", (sizes.volume_bytes / 16).min(64 * MIB).to_string())]);
    // The rest is for the agent, for buffers, and for the pages that a snapshot's fork has to copy.
    sized.extend(sizes.memory_bytes.into_iter().flat_map(|memory| {
        values([
            ("maxmemory", (memory.saturating_sub(16 * MIB) / 3 * 2).to_string()),
            ("repl-backlog-size", (memory / 32).min(256 * MIB).to_string()),
            ("client-output-buffer-limit", format!("replica {} 0 0", memory / 8)),
        ])
    }));
    sized
}

pub fn parameters(configuration: &Configuration) -> Values {
    configuration
        .parameters
        .iter()
        .map(|(name, value)| (name.to_lowercase(), unquoted(value).to_owned()))
        .collect()
}

/// What follows from the parameters and the pod's size.
pub fn tuned(configuration: &Configuration, context: &Context, mode: Mode) -> Values {
    let parameters = parameters(configuration);
    let mut all = values([
        ("appendonly", "yes".into()),
        ("maxmemory-policy", "volatile-lru".into()),
        ("repl-diskless-sync-delay", "0".into()),
    ]);
    if parameters.get("appendonly").is_none_or(|it| it.eq_ignore_ascii_case("yes")) {
        all.insert("save".into(), String::new());
    }
    if let Some(assignment) = context.assignment.as_ref().filter(|_| mode == Mode::Cluster) {
        all.extend(values([
            ("cluster-node-timeout", assignment.suspect_after_ms.to_string()),
            // The loss of one shard is no reason to stop the others.
            ("cluster-require-full-coverage", "no".into()),
        ]));
    }
    all.into_iter().chain(sized(configuration.sizes)).chain(parameters).collect()
}

impl Redis {
    /// The settings that follow from the server's role and from the members' addresses.
    pub(super) fn aligned(&self, context: &Context) -> Values {
        let (role_config, parameters) = (self.runtime.role_config, parameters(&self.configuration));
        let is_fenced = role_config.is_fenced || self.configuration.refuses_writes;
        let fence =
            FENCE.into_iter().zip([(TOO_MANY_REPLICAS, "0"), ("10", "10")]).map(|(name, (up, down))| {
                (
                    name,
                    if is_fenced { up } else { parameters.get(name).map_or(down, String::as_str) }.to_owned(),
                )
            });
        // Sentinel would promote a replica that is still copying, and its emptiness would spread.
        let priority = match (self.runtime.has_synced, role_config.is_preferred) {
            (false, _) => "0",
            (true, true) => "1",
            (true, false) => "100",
        };
        let mut all = values(fence.chain([("replica-priority", priority.into())]));
        all.extend(
            context.replication_password.iter().map(|it| ("masterauth".to_owned(), it.expose().to_owned())),
        );
        let membership = super::membership(&self.incarnation, context);
        let Some((membership, endpoint)) = membership.and_then(|it| Some((it, it.address()?))) else {
            return all;
        };
        all.extend(values([
            ("replica-announce-ip", endpoint.host.clone()),
            ("replica-announce-port", endpoint.port.to_string()),
        ]));
        let bus = membership
            .address_book
            .own
            .contact(membership.me)
            .and_then(|it| super::client::pod_ports().bus(it));
        if let Some(bus) = bus.filter(|_| self.mode(context) == Mode::Cluster) {
            let name = endpoint.host.parse::<IpAddr>().is_err().then_some(&endpoint.host);
            all.extend(values([
                ("cluster-announce-ip", bus.address.host),
                ("cluster-announce-bus-port", bus.port.to_string()),
                ("cluster-announce-hostname", name.cloned().unwrap_or_default()),
                ("cluster-preferred-endpoint-type", if name.is_some() { "hostname" } else { "ip" }.into()),
            ]));
            // Redis sends each client on to the port of the kind that it came by.
            let plain = (!tls::is_for_clients()).then_some(("cluster-announce-port", bus.client_port));
            let encrypted = tls::is_on().then_some(("cluster-announce-tls-port", bus.address.port));
            all.extend(values(
                plain.into_iter().chain(encrypted).map(|(name, port)| (name, port.to_string())),
            ));
        }
        all
    }

    /// What every mode's file begins with.
    pub(super) fn common_file(&self, port: u16) -> File {
        let mut file = File::default();
        let (plain, encrypted) = match tls::scope() {
            None => (port, None),
            Some(TlsScope::Members) => (port, Some(MEMBERS_PORT)),
            Some(TlsScope::All) => (0, Some(port)),
        };
        file.line(["port", &plain.to_string()]);
        if let Some(port) = encrypted {
            file.line(["tls-port", &port.to_string()]).values(&tls_files());
            file.line(["tls-auth-clients", "no"])
                .line(["tls-replication", "yes"])
                .line(["tls-cluster", "yes"]);
        }
        file.line(["bind", "*", "-::*"]).line(["protected-mode", "no"]);
        file.line(["logfile", "/dev/stderr"]).path("unixsocket", &self.layout.socket());
        file.path("dir", &self.layout.data).path("aclfile", &self.layout.users());
        file
    }

    pub(super) fn server_file(&self, mode: Mode) -> File {
        let mut file = self.common_file(layout::PORT);
        file.modules(&self.layout.modules)
            .values(&self.runtime.tuned)
            .values(&self.runtime.aligned)
            .line(["masteruser", PEER]);
        if mode == Mode::Cluster {
            // A member stays with its own shard, also when that has given its last slot away.
            file.line(["cluster-enabled", "yes"]).line(["cluster-allow-replica-migration", "no"]);
            file.line([NO_FAILOVER, "yes"]);
            // The agent may hold an election back for longer than the server would think its data fresh.
            file.line(["cluster-replica-validity-factor", "0"]);
            // It would otherwise follow from the TLS port.
            file.line(["cluster-port", &layout::BUS_PORT.to_string()]);
        }
        file
    }
}

/// Every word is quoted, so a value can never become a directive.
#[derive(Default)]
pub struct File(pub String);

impl File {
    pub fn line<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> &mut Self {
        let quoted = words.into_iter().map(|word| {
            let is_plain = |byte: u8| byte == b' ' || (byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
            word.bytes().fold(String::from('"'), |mut text, byte| {
                let _ =
                    if is_plain(byte) { text.write_char(byte.into()) } else { write!(text, "\\x{byte:02x}") };
                text
            }) + "\""
        });
        self.0 += &(quoted.collect::<Vec<_>>().join(" ") + "\n");
        self
    }

    pub fn path(&mut self, name: &str, path: &Path) -> &mut Self {
        self.line([name, &path.to_string_lossy()])
    }

    pub fn values(&mut self, values: &Values) -> &mut Self {
        values.iter().fold(self, |file, (name, value)| file.line([name.as_str(), value]))
    }

    pub fn modules(&mut self, modules: &[std::path::PathBuf]) -> &mut Self {
        modules.iter().fold(self, |file, module| file.path("loadmodule", module))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_leave_its_quotes() {
        assert_eq!(File::default().line(["a", "x\"\nport 1\\"]).0, "\"a\" \"x\\x22\\x0aport 1\\x5c\"\n");
    }

    #[test]
    fn only_a_value_that_is_one_quoted_whole_loses_its_quotes() {
        assert_eq!(["\"\"", "'900 1'", "\"a\" \"b\"", "'"].map(unquoted), ["", "900 1", "\"a\" \"b\"", "'"]);
    }

    #[test]
    fn memory_follows_the_limit_and_leaves_room_for_a_fork() {
        let of = |memory_bytes| sized(Sizes { memory_bytes, volume_bytes: 256 * MIB });
        assert_eq!(of(Some(316 * MIB))["maxmemory"], (200 * MIB).to_string());
        assert!(!of(None).contains_key("maxmemory"));
    }
}
