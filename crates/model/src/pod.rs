//! How a pod is laid out for the agent. Old pods outlive operator upgrades, so none of this changes.

pub const BIN_DIR: &str = "/ballast/bin";
pub const AGENT: &str = "/ballast/bin/ballast-agent";
pub const TLS_DIR: &str = "/ballast/tls";
/// Only a pod that has extensions has this volume.
pub const EXTENSIONS_DIR: &str = "/ballast/extensions";
/// Only a pod that is made for a major upgrade has this volume.
pub const UPGRADE_DIR: &str = "/ballast/upgrade";
/// Below `UPGRADE_DIR`. The new major's files keep their paths in it.
pub const PROGRAMS_FOLDER: &str = "programs";
/// Where an image has a folder for each major of PostgreSQL.
pub const MAJORS_DIR: &str = "/usr/lib/postgresql";
pub const SCRATCH_DIR: &str = "/tmp";

/// Where agents reach the operator, and each other.
pub const AGENT_PORT: u16 = 7470;
/// Where the kubelet asks whether a pod is ready, and where metrics are, over plain HTTP.
pub const HEALTH_PORT: u16 = 7471;

pub const CA_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
pub const AGENT_FILES: [&str; 3] = [CA_FILE, CERTIFICATE_FILE, KEY_FILE];
/// The same three for the server, beside the agent's own. The agent starts from these until it hears the operator.
pub const SERVER_FILES: [&str; 3] = ["server-ca.crt", "server.crt", "server.key"];
/// In memory. The agent keeps the server's current ones there.
pub const SERVER_TLS_DIR: &str = "/etc/pki/tls";
pub const AUTHORITIES_FILE: &str = "ca.pem";

pub mod env {
    pub const ENGINE: &str = "BALLAST_ENGINE";
    pub const VERSION: &str = "BALLAST_VERSION";
    /// [`crate::Extensions`], as JSON.
    pub const EXTENSIONS: &str = "BALLAST_EXTENSIONS";
    /// [`crate::UpgradeTarget`], as JSON.
    pub const UPGRADE: &str = "BALLAST_UPGRADE";
    pub const NAMESPACE: &str = "BALLAST_NAMESPACE";
    pub const COMPONENT: &str = "BALLAST_COMPONENT";
    pub const MEMBER: &str = "BALLAST_MEMBER";
    pub const POD_UID: &str = "BALLAST_POD_UID";
    pub const POD_IP: &str = "BALLAST_POD_IP";
    pub const PEER_DOMAIN: &str = "BALLAST_PEER_DOMAIN";
    pub const OPERATOR: &str = "BALLAST_OPERATOR";
    pub const VOLUME: &str = "BALLAST_VOLUME";
    /// Those that the pod has, as JSON.
    pub const EXTRA_VOLUMES: &str = "BALLAST_EXTRA_VOLUMES";
    pub const VOLUME_BYTES: &str = "BALLAST_VOLUME_BYTES";
    pub const MEMORY_BYTES: &str = "BALLAST_MEMORY_BYTES";
    /// The word for its [`crate::TlsScope`].
    pub const TLS: &str = "BALLAST_TLS";
    pub const EXPORTER_PORT: &str = "BALLAST_EXPORTER_PORT";
    /// For the installer of an add-on's pod: the volume to claim.
    pub const ADDON_VOLUME: &str = "BALLAST_ADDON_VOLUME";
    /// In a pod that verifies a backup: what to restore, as JSON.
    pub const RESTORE: &str = "BALLAST_RESTORE";
    /// Likewise, followed by a number: each passphrase that the restore names, in order.
    pub const PASSPHRASE: &str = "BALLAST_PASSPHRASE_";
    /// The volume is another operator's, and is mounted read-only to be looked at.
    pub const INSPECTS: &str = "BALLAST_INSPECTS";
    /// The volume was another operator's. The value tells one move from a later one.
    pub const INHERITS: &str = "BALLAST_INHERITS";
}
