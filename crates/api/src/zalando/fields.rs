//! What becomes of each field. Lowering refuses and warns by this table, and the manual prints it.

use super::PostgresqlSpec;
use crate::{Opaque, lowering::findings::Findings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Works,
    Ignored,
    Refused,
}

pub struct Field {
    /// Paths below `spec`, with spaces between.
    pub paths: &'static str,
    pub support: Support,
    pub note: &'static str,
}

const fn works(paths: &'static str, note: &'static str) -> Field {
    Field { paths, support: Support::Works, note }
}

const fn ignored(paths: &'static str, note: &'static str) -> Field {
    Field { paths, support: Support::Ignored, note }
}

const fn refused(paths: &'static str, note: &'static str) -> Field {
    Field { paths, support: Support::Refused, note }
}

pub const FIELDS: &[Field] = &[
    works("teamId resources podAnnotations", ""),
    works("numberOfInstances", "0 stops the cluster; claims are kept when it is lowered"),
    works("postgresql.version", "13 to 19; raising the major upgrades the data"),
    works(
        "postgresql.parameters",
        "tried on one member first; those that failover rests on keep Ballast's values, and archive_command is refused",
    ),
    works("volume.size volume.storageClass volume.selector", ""),
    works("volume.sizeLimit", "Ballast's own: the volumes grow by themselves up to this size"),
    works("volume.subPath volume.isSubPathExpr", "it cannot change, and cannot have variables"),
    works("users databases preparedDatabases", "secretNamespace needs that namespace's consent"),
    works("usersWithSecretRotation usersWithInPlaceSecretRotation usersIgnoringSecretRotation", ""),
    works("patroni.pg_hba", "Ballast's own lines come first"),
    works("patroni.initdb", "encodings and locales; checksums are always on"),
    works(
        "patroni.synchronous_mode patroni.synchronous_mode_strict",
        "false is durability Async, true or absent is Preferred, and strict is Required",
    ),
    works("patroni.synchronous_node_count", "1, or 2 from five instances on"),
    works("patroni.slots", ""),
    works(
        "enableConnectionPooler enableReplicaConnectionPooler connectionPooler.numberOfInstances connectionPooler.mode \
         connectionPooler.schema connectionPooler.user connectionPooler.maxDBConnections connectionPooler.resources",
        "",
    ),
    works(
        "enableMasterLoadBalancer enableReplicaLoadBalancer enableMasterPoolerLoadBalancer \
         enableReplicaPoolerLoadBalancer allowedSourceRanges",
        "",
    ),
    works(
        "enableMasterNodePort enableReplicaNodePort enableMasterPoolerNodePort enableReplicaPoolerNodePort \
         masterNodePort replicaNodePort masterPoolerNodePort replicaPoolerNodePort",
        "",
    ),
    works("serviceAnnotations masterServiceAnnotations replicaServiceAnnotations", ""),
    works(
        "env envFrom",
        "ALLOW_NOSSL works, and in env WAL-G's variables turn backups to the default repository on",
    ),
    works(
        "sidecars initContainers additionalVolumes",
        "containers run as the database's user unless they say otherwise",
    ),
    works("tolerations nodeAffinity topologySpreadConstraints podPriorityClassName schedulerName", ""),
    works("spiloRunAsUser spiloRunAsGroup spiloFSGroup", "101, 103 and 103 by default; never root"),
    works("enableShmVolume", "it is always there"),
    works("tls", "file names are keys of the Secret, not paths"),
    works("maintenanceWindows", "they hold back replacing or restarting the primary for a change"),
    works(
        "clone.cluster clone.timestamp clone.uid",
        "from a cluster that runs, or with a timestamp from Ballast's archive of it",
    ),
    works(
        "enableLogicalBackup logicalBackupSchedule logicalBackupRetention",
        "physical backups and an archive of the log, in the default repository",
    ),
    works(
        "standby.standby_host standby.standby_port standby.standby_primary_slot_name",
        "every instance follows the host itself",
    ),
    works("init_containers pod_priority_class_name useLoadBalancer replicaLoadBalancer", "old spellings"),
    works("dockerImage", "for its programs and extensions; data that has run without it needs image as well"),
    works(
        "image upgradeStrategy import connectionPooler.image connectionPooler.parameters",
        "Ballast's additions",
    ),
    ignored("connectionPooler.dockerImage", "Ballast runs the upstream image; to run another, set image"),
    ignored(
        "patroni.ttl patroni.loop_wait patroni.retry_timeout",
        "Ballast runs no Patroni; the annotation ballast.dev/suspect-after-ms sets how soon it fails over",
    ),
    ignored("patroni.maximum_lag_on_failover", "the replica with the longest log always wins"),
    ignored(
        "patroni.failsafe_mode",
        "a primary that hears its replicas always outlasts an outage of the API server",
    ),
    ignored("livenessProbe", "the agent restarts a server that hangs"),
    ignored("volume.iops volume.throughput volume.type", "set it in the StorageClass"),
    ignored(
        "clone.s3_wal_path clone.s3_endpoint clone.s3_access_key_id clone.s3_secret_access_key \
         clone.s3_force_path_style",
        "archives are found through their BackupRepo",
    ),
    refused("standby.s3_wal_path standby.gs_wal_path", "Ballast does not read WAL-G's archives"),
    refused("streams", "they need a consumer that only Zalando has; use patroni.slots"),
];

/// As Markdown.
pub fn fields_table() -> String {
    let row = |Field { paths, support, note }: &Field| {
        let paths: Vec<String> = paths.split_whitespace().map(|path| format!("`{path}`")).collect();
        format!("| {} | {support:?} | {note} |\n", paths.join(", "))
    };
    format!("| `spec.` | Support | Note |\n|---|---|---|\n{}", FIELDS.iter().map(row).collect::<String>())
}

pub fn sort_out(spec: &PostgresqlSpec, findings: &mut Findings) {
    let written = Opaque::of(spec).0;
    for Field { paths, support, note } in FIELDS.iter().filter(|field| field.support != Support::Works) {
        let value = |path: &str| Opaque(path.split('.').fold(&written, |parent, name| &parent[name]).clone());
        for field in
            paths.split_whitespace().filter(|path| !value(path).is_unset()).map(|it| format!("spec.{it}"))
        {
            if *support == Support::Refused {
                findings.refuse(field, note)
            } else {
                findings.ignore(field, note)
            }
        }
    }
}
