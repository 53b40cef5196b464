//! `zoo.cfg`, and Java's own options.

use std::net::{Ipv4Addr, SocketAddrV4};

use ballast_engines::zookeeper::{ADMINISTRATOR, CLIENT_PORT, LOCAL_PORT};
use ballast_model::{Parameters, Sizes};
use ballast_protocol::member::Configuration;

use super::purge;
use crate::{tls, unquoted};

const WORDS: &str = "4lw.commands.whitelist";
/// What upstream's script gives it.
const HEAP_WITHOUT_LIMIT: u64 = 1000 << 20;
/// Java's own needs.
const BESIDE_HEAP: u64 = 160 << 20;
/// 3.4 can only count writes between snapshots, so their size is a guess.
const GUESSED_WRITE: u64 = 16 << 10;
/// It is among the settings so that a new memory limit restarts the server. No parameter can have this name.
const HEAP: &str = "-Xmx";

/// A pod that is made anew has another address, and for a moment none.
pub const SECURITY: &str = "networkaddress.cache.ttl=1\nnetworkaddress.cache.negative.ttl=0\n";

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> impl Iterator<Item = (String, String)> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()))
}

pub fn heap_bytes(sizes: Sizes) -> u64 {
    sizes
        .memory_bytes
        .map_or(HEAP_WITHOUT_LIMIT, |limit| (limit / 3 * 2).min(limit.saturating_sub(BESIDE_HEAP)))
}

/// Ballast's defaults, and the user's parameters over them.
pub fn settings(Configuration { parameters, sizes, .. }: &Configuration, is_fixed: bool) -> Parameters {
    // Up to five logs are there at once.
    let log_bytes = (sizes.volume_bytes / 10).min(512 << 20);
    let mut all: Parameters = pairs([
        (HEAP, &format!("{}m", heap_bytes(*sizes) >> 20)),
        // Users' limits and clients' timeouts count in the usual tick.
        ("tickTime", "2000"),
        ("initLimit", "10"),
        ("syncLimit", "2"),
        // Otherwise a voter can wait for a peer that is gone, or sleep through its return, for a minute.
        ("cnxTimeout", "2000"),
        ("connectToLearnerMasterLimit", "2"),
        ("leader.maxTimeToWaitForEpoch", "4000"),
        ("fastleader.maxNotificationInterval", "2000"),
        ("tcpKeepAlive", "true"),
        (WORDS, "ruok,isro,stat,mntr,conf"),
        ("admin.enableServer", "false"),
        (purge::INTERVAL, "1"),
        (purge::KEPT, "3"),
        ("preAllocSize", &((log_bytes / 8) >> 10).to_string()),
    ])
    .collect();
    all.extend(match is_fixed {
        true => pairs([("snapCount", &(log_bytes / GUESSED_WRITE).to_string())]).collect::<Vec<_>>(),
        false => pairs([("snapSizeLimitInKb", &(log_bytes >> 10).to_string())]).collect(),
    });
    all.extend(parameters.iter().map(|(name, value)| (name.clone(), unquoted(value).to_owned())));
    // The agent probes with it.
    all.entry(WORDS.into()).or_default().push_str(",srvr");
    all
}

/// What the user cannot change.
pub fn essentials(super_digest: &str, may_start_empty: bool) -> impl Iterator<Item = (String, String)> {
    pairs([
        ("reconfigEnabled", "true"),
        ("standaloneEnabled", "false"),
        // The defaults. This file outranks `JVMFLAGS`.
        ("forceSync", "yes"),
        ("leaderServes", "yes"),
        ("snapshot.trust.empty", "false"),
        // Without it, a server that finds no data has no vote until it has copied the leader's.
        ("db.autocreate", &may_start_empty.to_string()),
        // A new pod's name may not resolve yet.
        ("quorumListenOnAllIPs", "true"),
        ("electionPortBindRetry", "0"),
        ("quorum.auth.enableSasl", "true"),
        ("quorum.auth.learnerRequireSasl", "true"),
        ("quorum.auth.serverRequireSasl", "true"),
        ("authProvider.ballast", "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"),
        ("DigestAuthenticationProvider.superDigest", super_digest),
        ("superUser", ADMINISTRATOR),
    ])
    .collect::<Vec<_>>()
    .into_iter()
}

/// With TLS for clients, their port takes nothing else, and the agent has one of its own.
pub fn plain_address() -> SocketAddrV4 {
    match tls::is_for_clients() {
        true => SocketAddrV4::new(Ipv4Addr::LOCALHOST, LOCAL_PORT),
        false => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, CLIENT_PORT),
    }
}

/// Members prove themselves to each other by certificate. Clients need none.
pub fn certificates() -> Parameters {
    let Some(authorities) = tls::authorities() else { return Parameters::new() };
    let store = |stem: &str| {
        [
            ("keyStore.location", tls::pair()),
            ("keyStore.type", "PEM".into()),
            ("trustStore.location", authorities.clone()),
            ("trustStore.type", "PEM".into()),
            // It would look the caller's address up in DNS, which lags behind a new pod.
            ("hostnameVerification", "false".into()),
        ]
        .map(|(name, value)| (format!("{stem}.{name}"), value))
    };
    let mut all = Parameters::from(store("ssl.quorum"));
    all.extend(pairs([("sslQuorum", "true"), ("sslQuorumReloadCertFiles", "true")]));
    if tls::is_for_clients() {
        all.extend(store("ssl"));
        all.extend(pairs([
            ("secureClientPort", &CLIENT_PORT.to_string()),
            ("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory"),
            ("ssl.clientAuth", "none"),
            ("client.certReload", "true"),
        ]));
    }
    all
}

/// The server reads `jute.*` only from Java's properties.
pub fn java_options(settings: &Parameters) -> impl Iterator<Item = String> {
    let fixed = [
        "-XX:+ExitOnOutOfMemoryError",
        "-XX:+DisplayVMOutputToStderr",
        // From 3.9.4 on, the default forbids the mechanism by which members sign in.
        "-Dzookeeper.fips-mode=false",
    ];
    let own = settings.iter().filter_map(|(name, value)| match name.as_str() {
        HEAP => Some(format!("{HEAP}{value}")),
        _ => name.starts_with("jute.").then(|| format!("-D{name}={value}")),
    });
    fixed.into_iter().map(String::from).chain(own)
}

/// As Java's properties files have it.
pub fn spelled(listed: &Parameters) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let line = |(name, value): (&String, &String)| {
        format!("{name}={}\n", value.encode_utf16().map(escape).collect::<String>())
    };
    listed.iter().filter(|(name, _)| *name != HEAP).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(memory_mib: u64, volume_mib: u64, parameters: &[(&str, &str)]) -> Parameters {
        let sizes = Sizes { memory_bytes: Some(memory_mib << 20), volume_bytes: volume_mib << 20 };
        let parameters =
            parameters.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        settings(&Configuration { parameters, sizes, refuses_writes: false, tls: None }, false)
    }

    #[test]
    fn the_heap_and_the_logs_follow_the_limits() {
        assert_eq!(
            [256, 768, 3072].map(|memory| with(memory, 1000, &[])[HEAP].clone()),
            ["96m", "512m", "2048m"]
        );
        assert_eq!(
            [1000, 99_000].map(|it| with(512, it, &[])["snapSizeLimitInKb"].clone()),
            ["102400", "524288"]
        );
    }

    #[test]
    fn a_value_cannot_add_a_line_or_take_the_probe_away() {
        let text = spelled(&with(512, 1000, &[("a", "é\\\nforceSync=no"), (WORDS, "ruok")]));
        assert!(
            text.contains("a=\\u00e9\\u005c\\u000aforceSync=no\n") && text.contains("=ruok,srvr\n"),
            "{text}"
        );
    }
}
