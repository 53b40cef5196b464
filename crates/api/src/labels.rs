//! The labels, annotations and finalizer that are the same in every dialect.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

pub const PREFIX: &str = "ballast.dev/";
/// The UID of the cluster that an object belongs to. It stands in for an owner reference, which
/// would let the garbage collector delete data.
pub const OWNER: &str = "ballast.dev/owner";
/// As the value of [`OWNER`]: the next cluster that needs an object of this name may take it.
pub const RELEASED: &str = "released";
pub const CLUSTER: &str = "ballast.dev/cluster";
pub const COMPONENT: &str = "ballast.dev/component";
/// On everything of a shard: `<cluster>-<sharding>`. A Service that selects by it spans the shards.
pub const SHARDING: &str = "ballast.dev/sharding";
/// A pod's own name, so that a Service can select exactly one.
pub const MEMBER: &str = "ballast.dev/member";
/// A digest of the user's inputs that a pod or a Service was made from.
pub const INPUTS: &str = "ballast.dev/inputs";

/// The images that a pod was given. Its spec may differ, because admission controllers rewrite them.
pub const IMAGES: &str = "ballast.dev/images";
/// On an add-on's pod: a digest of the files that its init containers were given.
pub const FILES: &str = "ballast.dev/files";
/// On the Secret of an add-on's `initAccount`: the change of password that a person has made in the engine.
pub const PASSWORD_SET: &str = "ballast.dev/password-set";
/// On a pod: the engine's version in the spec that it was made from.
pub const VERSION: &str = "ballast.dev/version";
/// On a pod: the resources that its spec was given, for the same reason.
pub const RESOURCES: &str = "ballast.dev/resources";
/// On a pod: the memory that its engine sizes itself by.
pub const MEMORY_BYTES: &str = "ballast.dev/memory-bytes";
/// On a pod whose resources may be neither the old nor the new ones.
pub const RESIZING: &str = "ballast.dev/resizing";
/// On a claim whose driver cannot grow it in use: the size that it is unmounted for, and then `@` and since when.
pub const UNMOUNT_FOR: &str = "ballast.dev/unmount-for";
/// On a pod: the digest of inputs whose resources its node could never give it.
pub const EXCEEDS_NODE: &str = "ballast.dev/exceeds-node";
/// On a pod: the node that a rebuild asked for.
pub const PINNED: &str = "ballast.dev/pinned-to";
/// The labels and annotations that Ballast put on an object, so that it can take them off again.
pub const OWN_LABELS: &str = "ballast.dev/labels";
pub const OWN_ANNOTATIONS: &str = "ballast.dev/annotations";
/// On a cluster: the UIDs of the unfinished OpsRequests whose edits it has. They are written together.
pub const APPLIED: &str = "ballast.dev/applied-requests";
/// On a Component: the generation of its cluster that its spec was made from.
pub const CLUSTER_GENERATION: &str = "ballast.dev/cluster-generation";
/// The class that a claim asked for. Its spec cannot tell that from a default filled in later.
pub const STORAGE_CLASS: &str = "ballast.dev/storage-class";
/// The size in the template that a claim last agreed with.
pub const STORAGE_SIZE: &str = "ballast.dev/storage-size";
/// When and why a claim last grew by itself, and to which size.
pub const GROWN: &str = "ballast.dev/grown";
pub const GROWN_TO: &str = "ballast.dev/grown-to";
/// On a claim: the folder of its volume that has the data.
pub const SUB_PATH: &str = "ballast.dev/sub-path";

/// On a claim: the version that its data last ran under. It outlives the cluster when claims are kept.
pub const DATA_VERSION: &str = "ballast.dev/data-version";

/// On a claim, for the same reason: its engine, and "true" if that picks the primary.
pub const DEFINITION: &str = "ballast.dev/definition";
pub const SELF_ELECTING: &str = "ballast.dev/self-electing";
/// On a claim: "true" if its server ran an image that the manifest named.
pub const OWN_IMAGE: &str = "ballast.dev/own-image";
/// On a claim: the names of the other volumes that its member has.
pub const EXTRA_VOLUMES: &str = "ballast.dev/extra-volumes";
/// On a pod or a claim: "true" if its server has a certificate, or "members" if it shows that only to them.
pub const TLS: &str = "ballast.dev/tls";
/// On a claim: "true" if its server required certificates of its clients.
pub const CLIENT_CERTIFICATES: &str = "ballast.dev/client-certificates";
/// On a pod that only looks at another operator's volume.
pub const INSPECTS: &str = "ballast.dev/inspects";
/// On a claim that another operator made: the UID of the Component that took it over.
pub const INHERITED: &str = "ballast.dev/inherited-by";
/// On a cluster whose CRD is another operator's, and has no place for Ballast's status.
pub const STATUS: &str = "ballast.dev/status";

/// Kubernetes' recommended label for an application's name, which KubeBlocks gives the cluster's.
pub const INSTANCE: &str = "app.kubernetes.io/instance";

pub const FINALIZER: &str = "ballast.dev/finalizer";
pub const OPERATOR_LEASE: &str = "ballast-operator";

pub const PAUSED: &str = "ballast.dev/paused";
pub use ballast_model::{CUT_OVER, FORCE_CUT_OVER, FORCE_PROMOTION, SWITCHOVER};
pub const REBUILD_RECORD: &str = "ballast.dev/rebuild-record";
pub const RESTART: &str = "ballast.dev/restart";
pub const CERTIFICATE_LIFETIME: &str = "ballast.dev/certificate-lifetime";
pub const AUTHORITY_LIFETIME: &str = "ballast.dev/authority-lifetime";
pub const MOVE_IN: &str = "ballast.dev/move-in";
pub const MOVE_IN_DESPITE: &str = "ballast.dev/move-in-despite";
pub const RUN_AS: &str = "ballast.dev/run-as";
pub const WHEN_DELETED: &str = "ballast.dev/when-deleted";
pub const PASSWORD_OVERLAP: &str = "ballast.dev/password-overlap-seconds";
pub const SUSPECT_AFTER: &str = "ballast.dev/suspect-after-ms";
/// On the pods of an ensemble that have a role. It goes within seconds of a node's loss, long before readiness does.
pub const SERVING: &str = "ballast.dev/serving";
pub const SLICE_MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "ballast.dev");

/// On a Backup: `<repository>/<id>`. One that comes with this and without a status is read from there.
pub const BACKUP_ID: &str = "ballast.dev/backup-id";
/// On a Backup: each new value has it verified.
pub const VERIFY: &str = "ballast.dev/verify";
/// On an archive's Backup: the time that a restore waits for it to reach.
pub const FLUSH: &str = "ballast.dev/flush";
/// On a BackupRepo, followed by a namespace's name: the UID of the namespace that gets the backups left under that name.
pub const GRANT: &str = "grant.ballast.dev/";
/// On a Namespace: the namespaces, with commas between, whose clusters may put their users' Secrets into it.
pub const ACCEPT_SECRETS_FROM: &str = "ballast.dev/accept-secrets-from";
/// On a BackupSchedule that follows its cluster's manifest.
pub const FOLLOWS_CLUSTER: &str = "ballast.dev/follows-cluster";
/// On a Backup or a cluster: the UID of the OpsRequest that made it.
pub const REQUEST: &str = "ballast.dev/request";
/// On a Backup: the name of the schedule's entry that made it.
pub const SCHEDULE: &str = "ballast.dev/schedule";
/// On a gateway's objects: the name of its repository.
pub const REPO: &str = "ballast.dev/repo";
/// On the definitions that list a built-in engine: a digest of the spec that Ballast gave them.
pub const BUILT_IN: &str = "ballast.dev/built-in";
