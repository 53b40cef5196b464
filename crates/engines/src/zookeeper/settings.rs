//! What ZooKeeper would pass over in silence: it takes any name as a setting, and any word but `true` as false.

use ballast_model::{Parameters, Version};

use crate::Flaw;

pub const REQUIRE_LOGIN: &str = "sessionRequireClientSASLAuth";
/// The keys of `zoo.cfg` that the servers of 3.4.13, 3.8.0 and 3.9.3 read, but for the reserved ones. They are from
/// the jars, because the administrator's guide heads many settings with names that no server reads.
const KNOWN: &str = include_str!("settings.txt");
/// Each follows `ssl.` and `ssl.quorum.`.
const OF_TLS: &str = "allowReverseDnsLookup authProvider ciphersuites clientAuth clientHostnameVerification \
    context.supplier.class crl enabledProtocols handshakeDetectionTimeoutMillis hostnameVerification \
    keyStore.location keyStore.password keyStore.passwordPath keyStore.type ocsp protocol sslProvider \
    trustStore.location trustStore.password trustStore.passwordPath trustStore.type";
/// What follows these is up to the user or to a plugin.
const OPEN_STEMS: [&str; 2] = ["authProvider.", "metricsProvider."];
/// `zoo.cfg` sets only the properties that begin with `zookeeper.`, which these do not.
const JAVA_PROPERTIES: &str = "follower.nodelay leader.nodelay readonlymode.enabled znode.container.checkIntervalMs \
    znode.container.maxNeverUsedIntervalMs znode.container.maxPerMinute";
/// The share of its letters that a suggestion has in common with what was written.
const LEAST_LIKENESS: f64 = 0.6;

pub fn requires_login(settings: &Parameters) -> bool {
    settings.get(REQUIRE_LOGIN).is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

pub fn flaw(version: &Version, name: &str, value: &str) -> Option<Flaw> {
    if name.eq_ignore_ascii_case(REQUIRE_LOGIN) {
        return login_objection(version, name, value).map(Flaw::Refused);
    }
    if JAVA_PROPERTIES.split(' ').any(|it| it == name) {
        return Some(Flaw::Unknown(format!(
            "ZooKeeper does not read it from zoo.cfg; add -D{name} to JVMFLAGS in env"
        )));
    }
    if known().any(|it| it == name) || OPEN_STEMS.iter().any(|stem| name.starts_with(stem)) {
        return None;
    }
    let suggestion = nearest(name).map(|it| format!("; did you mean {it}?")).unwrap_or_default();
    Some(Flaw::Unknown(format!("ZooKeeper has no such setting{suggestion}")))
}

fn known() -> impl Iterator<Item = String> {
    let of_tls = OF_TLS.split(' ').flat_map(|it| [format!("ssl.{it}"), format!("ssl.quorum.{it}")]);
    KNOWN.lines().map(String::from).chain(of_tls)
}

fn nearest(name: &str) -> Option<String> {
    // The guide also gives each setting as a Java property.
    let written = name.trim_start_matches("zookeeper.").to_lowercase();
    let scored = known().map(|it| (strsim::normalized_damerau_levenshtein(&written, &it.to_lowercase()), it));
    scored
        .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|it| it.1)
}

/// Each of these would leave logins optional without an error.
fn login_objection(version: &Version, name: &str, value: &str) -> Option<String> {
    if *version < Version::new(&[3, 6, 0]) {
        Some(format!("ZooKeeper {version} cannot require a login; 3.6 and later can"))
    } else if name != REQUIRE_LOGIN {
        Some(format!("ZooKeeper knows it only as {REQUIRE_LOGIN}"))
    } else {
        let is_boolean = ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value));
        (!is_boolean).then(|| "it must be true or false".into())
    }
}
