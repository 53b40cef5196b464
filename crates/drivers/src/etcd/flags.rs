//! The server's command line. Unlike a configuration file, it has etcd refuse what it does not know.

use ballast_engines::etcd::LOCAL_URL;
use ballast_model::{Lineage, MemberName, Parameters};
use ballast_protocol::{
    ensemble::{Ensemble, Start},
    member::Configuration,
};

use crate::{tls, unquoted};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
/// Unlike the client port, it answers before there is a quorum.
pub const METRICS_URL: &str = "http://127.0.0.1:2381";
pub const QUOTA: &str = "quota-backend-bytes";

/// The log's files, and the next one's.
const LOG_BYTES: u64 = 512 << 20;
/// The most that etcd advises.
const LARGEST_QUOTA: u64 = 8 << 30;

/// Ballast's defaults, and the user's parameters over them.
pub fn settings(configuration: &Configuration) -> Parameters {
    // Room for the database, its defragmented copy, and a snapshot from the leader.
    let quota =
        (configuration.sizes.volume_bytes.saturating_sub(LOG_BYTES) / 3).clamp(LOG_BYTES / 4, LARGEST_QUOTA);
    let quota = quota.to_string();
    let defaults = [
        (QUOTA, quota.as_str()),
        // Entries stay in memory until a snapshot.
        ("snapshot-count", "10000"),
        ("auto-compaction-mode", "periodic"),
        ("auto-compaction-retention", "1h"),
    ];
    let users = configuration.parameters.iter().map(|(name, value)| (name.as_str(), unquoted(value)));
    defaults.into_iter().chain(users).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn spelled(settings: &Parameters) -> impl Iterator<Item = String> {
    settings.iter().map(|(name, value)| format!("--{name}={value}"))
}

fn scheme(has_tls: bool) -> &'static str {
    if has_tls { "https" } else { "http" }
}

/// Members prove themselves to each other by certificate. Parameters say whether clients must.
pub fn certificates() -> Vec<String> {
    let Some(authorities) = tls::authorities() else { return Vec::new() };
    let of_clients = ["cert", "key"].into_iter().filter(|_| tls::is_for_clients());
    let files =
        of_clients.chain(["peer-cert", "peer-key"]).map(|name| format!("--{name}-file={}", tls::pair()));
    // That check looks the caller's address up in DNS, which lags behind a new pod.
    let rules =
        ["--peer-client-cert-auth", "--experimental-peer-skip-client-san-verification"].map(String::from);
    files.chain(rules).chain([format!("--peer-trusted-ca-file={authorities}")]).collect()
}

pub fn peer_url(name: &MemberName, domain: &str) -> String {
    let scheme = scheme(tls::is_on());
    format!("{scheme}://{name}.{domain}:{PEER_PORT}")
}

/// An entry that is no pod of this group goes by its URL.
pub fn name_in(peer_url: &str, domain: &str) -> MemberName {
    let name = peer_url.split_once("://").and_then(|it| it.1.strip_suffix(&format!(".{domain}:{PEER_PORT}")));
    name.unwrap_or(peer_url).into()
}

/// Who it is and where it belongs. With a log on its volume, etcd goes by that instead of the `initial` ones.
pub fn identity(
    name: &MemberName,
    domain: &str,
    lineage: &Lineage,
    ensemble: &Ensemble,
    start: Start,
) -> Vec<String> {
    let listed =
        ensemble.entries.iter().filter(|it| it.holder.is_some() && (it.id.is_some() || it.name == *name));
    let cluster: Vec<String> =
        listed.map(|it| format!("{}={}", it.name, peer_url(&it.name, domain))).collect();
    let [peers, clients] = [tls::is_on(), tls::is_for_clients()].map(scheme);
    vec![
        format!("--name={name}"),
        format!("--listen-peer-urls={peers}://0.0.0.0:{PEER_PORT}"),
        format!("--listen-client-urls={clients}://0.0.0.0:{CLIENT_PORT},{LOCAL_URL}"),
        format!("--listen-metrics-urls={METRICS_URL}"),
        format!("--advertise-client-urls={clients}://{name}.{domain}:{CLIENT_PORT}"),
        format!("--initial-advertise-peer-urls={}", peer_url(name, domain)),
        format!("--initial-cluster={}", cluster.join(",")),
        format!("--initial-cluster-token={lineage}"),
        format!("--initial-cluster-state={}", if start == Start::Bootstrap { "new" } else { "existing" }),
        format!("--force-new-cluster={}", start == Start::Recover),
    ]
}

#[cfg(test)]
mod tests {
    use ballast_model::Sizes;

    use super::*;

    #[test]
    fn the_quota_follows_the_volume_unless_it_is_set() {
        let quota = |volume_bytes, parameters: Parameters| {
            let sizes = Sizes { memory_bytes: None, volume_bytes };
            settings(&Configuration { parameters, sizes, refuses_writes: false, tls: None })[QUOTA].clone()
        };
        assert_eq!(quota(2 << 30, Parameters::new()), (512u64 << 20).to_string());
        assert_eq!(quota(100 << 30, Parameters::new()), LARGEST_QUOTA.to_string());
        assert_eq!(quota(2 << 30, [(QUOTA.into(), "'7'".into())].into()), "7");
    }

    #[test]
    fn only_a_url_of_this_group_names_a_member() {
        assert_eq!(name_in(&peer_url(&"a-0".into(), "a.ns.svc"), "a.ns.svc").as_str(), "a-0");
        assert_eq!(name_in("http://a-0.b.ns.svc:2380", "a.ns.svc").as_str(), "http://a-0.b.ns.svc:2380");
    }
}
