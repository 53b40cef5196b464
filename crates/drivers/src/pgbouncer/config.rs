//! `pgbouncer.ini`, and the file with the pooler's own password.

use std::path::Path;

use ballast_engines::pgbouncer::PORT;
use ballast_model::Parameters;
use ballast_protocol::messages::Backend;
use postgres_protocol::escape::escape_identifier;

use crate::tls;

pub const USERS: &str = "users.txt";
/// Another name for the database `postgres`. A lookup that waits for a lost server can be ended only with every
/// client of its database, so lookups have one to themselves.
const LOOKUPS: &str = "ballast_password_lookups";

pub fn users(backend: &Backend) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    format!("{} {}\n", quoted(&backend.lookup.user), quoted(backend.password.expose()))
}

/// Its files have no way to write a line break.
pub fn objection(backend: &Backend) -> Option<&'static str> {
    let texts = [&backend.lookup.user, &backend.lookup.schema, backend.password.expose()];
    texts
        .iter()
        .any(|it| it.contains(['\n', '\r']))
        .then_some("the pooler's user, schema and password must each be one line")
}

pub fn ini(backend: &Backend, parameters: &Parameters, folder: &Path) -> String {
    let own = [
        ("listen_addr", "*".to_owned()),
        ("listen_port", PORT.to_string()),
        ("unix_socket_dir", folder.display().to_string()),
        // It takes SCRAM wherever a role has that.
        ("auth_type", "md5".into()),
        ("auth_file", folder.join(USERS).display().to_string()),
        ("auth_user", backend.lookup.user.clone()),
        ("auth_dbname", LOOKUPS.into()),
        (
            "auth_query",
            format!("SELECT * FROM {}.user_lookup($1)", escape_identifier(&backend.lookup.schema)),
        ),
        ("max_client_conn", "10000".into()),
        // JDBC always sends it, and asks for what the server does anyway. Any other that PgBouncer cannot apply is refused.
        ("ignore_startup_parameters", "extra_float_digits".into()),
        // The defaults would outlast a failover many times over.
        ("server_login_retry", "0.2".into()),
        ("server_connect_timeout", "3".into()),
        ("tcp_keepidle", "5".into()),
        ("tcp_keepintvl", "2".into()),
        ("tcp_keepcnt", "3".into()),
        ("log_connections", "0".into()),
        ("log_disconnections", "0".into()),
        ("log_stats", "0".into()),
    ];
    let mut all: Parameters = own.map(|(name, value)| (name.to_owned(), value)).into();
    all.extend(
        parameters
            .iter()
            .filter(|(name, _)| tls::is_on() || !name.contains("_tls_"))
            .map(|it| (it.0.clone(), it.1.clone())),
    );
    if tls::is_on() {
        all.extend(
            ["client_tls_key_file", "client_tls_cert_file"].map(|name| (name.to_owned(), tls::pair())),
        );
        // It asks for no client's certificate, and yet would look for the system's authorities, which an image may lack.
        all.insert("client_tls_ca_file".into(), tls::authorities().unwrap_or_else(tls::pair));
    }
    let authorities = tls::authorities().filter(|_| backend.has_tls);
    let mode = match authorities {
        Some(_) => "verify-ca",
        None if backend.has_tls => "require",
        None => "prefer",
    };
    all.insert("server_tls_sslmode".into(), mode.into());
    all.extend(authorities.map(|file| ("server_tls_ca_file".to_owned(), file)));
    let lines: String = all.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
    let replicas: Vec<String> = backend.replicas.iter().map(ToString::to_string).collect();
    let hosts = if replicas.is_empty() { backend.host.clone() } else { replicas.join(",") };
    let servers = format!("host={hosts} port={}", backend.port);
    format!("[databases]\n{LOOKUPS} = {servers} dbname=postgres\n* = {servers}\n\n[pgbouncer]\n{lines}")
}
