//! Why something is not ready, as a value that status, Events and the command line all show.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much a blocker matters, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Something is wrong, and may need a person.
    Fault,
    /// Ordinary work is under way.
    Progress,
    /// Worth knowing, but holds nothing up.
    Notice,
}

macro_rules! codes {
    ($($code:ident: $severity:ident, $remedy:literal;)*) => {
        /// A stable name for a cause. Within a severity, root causes come before their consequences.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Code {
            $($code,)*
            /// Written by a newer release.
            #[serde(other)]
            Unknown,
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code),*];

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$code => Severity::$severity,)*
                    Self::Unknown => Severity::Fault,
                }
            }

            fn remedy(self) -> &'static str {
                match self {
                    $(Self::$code => $remedy,)*
                    Self::Unknown => "Use a newer release of Ballast to read this.",
                }
            }
        }
    };
}

codes! {
    InvalidSpec: Fault, "Correct the field. Whatever is running keeps its last valid spec.";
    TooLarge: Fault, "Shorten the value in the Secret. Members keep what they were last sent, and still fail over.";
    DeletionProtected: Fault, "To delete the cluster and its data, set spec.terminationPolicy to Delete.";
    Paused: Fault, "Remove the annotation ballast.dev/paused.";
    ForeignObject: Fault, "Delete the object, or hand it to this cluster with the label ballast.dev/owner=released.";
    QuotaExceeded: Fault, "Raise the namespace's ResourceQuota, or ask for less.";
    RequestRefused: Fault, "Remove what made the API server refuse, such as an admission policy.";
    SecretMissing: Fault, "Create the Secret, or restore its keys. One of Ballast's own is made anew if you delete it.";
    CertificateInvalid: Fault, "Put a valid certificate and its key into the Secret. Servers keep the last good ones.";
    HandoverRefused: Fault, "Assign the cluster to Ballast again, or set numberOfInstances to 0 to let it go.";
    MoveInRefused: Fault, "Mend what the check names, and delete the pod to check again. The volumes are as they were.";
    MoveInChecked: Fault, "To take the volumes over, set the annotation ballast.dev/move-in to true.";
    RestoreFailed: Fault, "Mend what it names, or ask for another backup or time. The cluster never starts empty instead.";
    RestoreWaiting: Fault, "Check the backup's name and its repository, unless it waits for the archive to reach the time. The restore goes on by itself.";
    RepositoryFailed: Fault, "Act on the store's words, or correct the BackupRepo or its Secret. It is checked again every few seconds.";
    BackupWaiting: Fault, "Remove what it waits for. It goes on by itself.";
    NodeUnreachable: Fault, "Bring the node back. If it is off for good, tell Kubernetes so with the out-of-service taint.";
    VolumeUnreachable: Fault, "Bring back the node that the volume is on.";
    StorageClassMissing: Fault, "Create the StorageClass, or name another in the manifest.";
    ClaimUnbound: Fault, "Check that the StorageClass's provisioner is running, and act on its message.";
    ClaimDeleted: Fault, "The volume goes when its pod does. Delete the pod to rebuild the member from the primary.";
    ClaimNotGrowing: Fault, "Act on the storage driver's message.";
    PodFailed: Fault, "Act on the kubelet's message; the pod is replaced until it runs.";
    Unschedulable: Fault, "Add capacity, or change the component's resources or placement.";
    ImagePullFailed: Fault, "Check the image's name, the registry and the pull secrets.";
    MountFailed: Fault, "Check what the volume refers to, and the node's storage driver.";
    PodNetworkDown: Fault, "Check the network plugin on the pod's node.";
    PodSetupFailed: Fault, "Act on the kubelet's message.";
    DiskFull: Fault, "Raise the volume's size in the manifest. Writes resume when the volume has grown.";
    QuotaAlarm: Fault, "Delete keys, or raise the size in volumeClaimTemplates. Ballast then frees the room and clears the alarm.";
    OutOfMemory: Fault, "Raise the component's memory limit.";
    ContainerCrashed: Fault, "Fix what the last lines name; `kubectl logs --previous` has the rest.";
    ForeignData: Fault, "Ballast never erases data that it cannot identify. Save it if needed, then delete the claim and the pod.";
    ParametersRefused: Fault, "Correct or remove the parameter. Every member keeps the last good settings.";
    UpgradeRefused: Fault, "Mend what the check names, or set the version back. The data is as it was, and is checked again every few seconds.";
    UpgradeFailed: Fault, "The old version serves, with all of its data. Set the version back, or mend the cause and then edit the spec to try again.";
    UpgradeUnfinished: Fault, "Update or drop the extension by hand, or mend what the engine names. It is tried again every few seconds.";
    ImportRefused: Fault, "Mend what it names, on the source or in the manifest. It is tried again by itself.";
    CutOverFailed: Fault, "The source takes writes again, and is still followed. Mend the cause, and ask for the cut-over again.";
    ActionFailed: Fault, "Mend the action or its script in the definition, or what its last lines name. It is tried again by itself.";
    PasswordNotSet: Fault, "Put the old password back. Or set the new one in the engine yourself, and say so with this command. If servers read it at their start, then stop and start the cluster.";
    EngineError: Fault, "Fix what the engine names; the agent keeps trying.";
    ProvisioningFailed: Fault, "Correct the entry, or what the engine names. It is tried again every few seconds.";
    ExtensionMissing: Fault, "List the extension, name an image or a later patch that can load it, or drop it.";
    CollationChanged: Fault, "Go back to the image that the data ran on. Or REINDEX each of these databases, and then refresh the version with ALTER DATABASE … REFRESH COLLATION VERSION, or ALTER COLLATION … REFRESH VERSION.";
    DnsFailure: Fault, "Check the cluster's DNS servers, and that NetworkPolicies let the pod reach them.";
    AgentUnreachable: Fault, "Check that NetworkPolicies let the pod reach the operator on port 7470, and read its log.";
    DataLost: Fault, "Bring back a volume of this cluster. To start again with no data, delete the cluster.";
    QuorumLost: Fault, "Bring the missing members back. If their volumes are gone for good, delete their claims and pods, and status offers a recovery.";
    QuorumAtRisk: Fault, "Bring the other members back, and the change goes on.";
    PrimaryBehind: Fault, "To go on from the replicas' data, delete the primary's claim and pod. To go on from the primary's, delete theirs.";
    WitnessMissing: Fault, "Bring the missing members back.";
    FailoverDamped: Fault, "Find out why primaries keep failing; status.record.successions lists them.";
    ReplicationBroken: Fault, "Check that the members can reach each other, on the database's ports and on 7470.";
    SwitchoverWaiting: Fault, "The primary moves once a replica that may take over has caught up.";
    ElectionStalled: Fault, "Bring the primary back, or the members that vote on its successor.";
    PreconditionUnmet: Fault, "Provide what the request needs. It fails after preConditionDeadlineSeconds.";
    ClaimPending: Progress, "None: the volume is being provisioned.";
    ClaimGrowing: Progress, "None, unless the storage driver needs the pod restarted to finish.";
    PodStarting: Progress, "None: the pod is starting.";
    PodTerminating: Progress, "None: the pod is shutting down.";
    Initializing: Progress, "None: the first member is creating the database.";
    Restoring: Progress, "None: the member is reading the backup.";
    LoadingDump: Progress, "None: the replicas are copied afresh when the session that loads it has ended. Until then none can take over.";
    Copying: Progress, "None: the member is copying the primary's data.";
    CopyingSlots: Progress, "None: a replica restarts once to copy a new logical slot, and takes over only when it has them all.";
    Rewinding: Progress, "None: the member is dropping what the primary never had.";
    Electing: Progress, "None: the group is changing its primary.";
    EngineStarting: Progress, "None: the server is starting or catching up.";
    Reconnecting: Progress, "None: the member is trying to reach the primary again.";
    AwaitingMembers: Progress, "None, unless one of these members shows a blocker of its own.";
    Joining: Progress, "None, unless a member that it waits for shows a blocker of its own.";
    ChangingMembers: Progress, "None: the engine's member list changes by one member at a time.";
    ActionRunning: Progress, "None, unless what it waits for shows a blocker of its own.";
    AwaitingTurn: Progress, "None, unless one of these components shows a blocker of its own.";
    Resharding: Progress, "None, unless one of these shards shows a blocker of its own.";
    Reconfiguring: Progress, "None: new settings are tried on one member, and then taken on by the others.";
    Provisioning: Progress, "None: the primary is creating users and databases.";
    Inspecting: Progress, "None: the volume is being read, and not written to.";
    Resizing: Progress, "None: the pod is being resized where it runs.";
    Rebuilding: Progress, "None: the member gives up its volume once the primary can do without it.";
    Upgrading: Progress, "None, unless what it waits for shows a blocker of its own.";
    Importing: Progress, "None: the primary is copying the source's data.";
    AwaitingCutOver: Progress, "When the applications are ready to move, cut over. That turns the source's writers away.";
    RollingOut: Progress, "None: pods are replaced one at a time, the primary last.";
    Reconciling: Progress, "None: Ballast is applying the spec.";
    BackingUp: Progress, "None: the data is on its way to the repository.";
    Verifying: Progress, "None: a scratch pod is restoring and checking the backup.";
    Queued: Progress, "None, unless a request ahead of it shows a blocker. Take that one back with `ballast cluster cancel-ops`, or delete it, or set force on this one.";
    InProgress: Progress, "None, unless the cluster shows a blocker of its own.";
    ArchiveFailing: Notice, "Mend the repository; `kubectl describe backuprepo` has its own remedy. The log is kept meanwhile, in at most a quarter of the volume; beyond that the archive gets a gap.";
    BackupFailing: Notice, "Act on the cause; `ballast cluster describe-backup` has more.";
    ArchiveGap: Notice, "None can bring those times back. Ballast takes a full backup, and later times restore from that. This notice goes after a day.";
    GrantMissing: Notice, "If this namespace is meant to have them, an administrator grants them:";
    SecretNotDelivered: Notice, "Create the namespace and let Ballast serve it, or remove what is in the way there.";
    SlotLost: Notice, "Its consumer has missed changes. Drop the slot if it is there, create it again, and have the consumer start from a new snapshot. If nobody needs it, then drop it again.";
    EventNotRunning: Notice, "Run ALTER EVENT with ENABLE or DISABLE for each. Name its DEFINER there, or the event gets your account.";
    SettingsDiffer: Notice, "Put the settings into the manifest's parameters, which every member follows, or reset them on this member. Correct or delete a Redis user with ACL SETUSER or ACL DELUSER.";
    ForeignAccount: Notice, "Put its password into the account's Secret, with authentication on. Or, to have it take the Secret's password, run `etcdctl role add ballast-keeps-root`.";
    ForeignReplica: Notice, "Turn semi-synchronous replication off on that replica, and restart its receiver.";
    ActionSkipped: Notice, "Do by hand what the action would have done, if that matters.";
    DiskFilling: Notice, "Raise the volume's size in the manifest, or delete data, before writes are refused.";
    CertificateExpiring: Notice, "Renew the certificate in the Secret. Servers load it without a restart.";
    CertificateRenewing: Notice, "None, unless one of these members shows a blocker of its own.";
    RolloutHeld: Notice, "Delete the pod when it suits you, or relax instanceUpdateStrategy or podUpdatePolicy.";
    LoadBalancerPending: Notice, "Check that this Kubernetes has a load balancer controller, and read the Service's Events.";
    RunningAlone: Notice, "Commits are on one volume only until a replica is back. Set durability to Required to make them wait instead.";
    ReplicaLagging: Notice, "It is out of the read Service until it catches up. Look for long queries or a slow disk on it.";
    VolumeReplaced: Notice, "Check the disk and the node. This notice goes after an hour.";
    NodeShared: Notice, "Move the member to another node, once there is one with room.";
    ClaimMismatch: Notice, "Put the template back as it was. Or check that its StorageClass exists, and replace the volumes, one member at a time.";
    MigrationRefused: Notice, "Put the template back as it was, or mend what is named. The volumes stay as they are meanwhile.";
    VolumeGrown: Notice, "Check that this much data is expected, and raise the limit before it is reached. This notice goes after a day.";
    ClaimsLeftOver: Notice, "Delete the claims if their data is not needed, or put the component back.";
    Fragile: Notice, "Add members, so that the loss of one leaves a majority.";
    VersionOutdated: Notice, "Move to a later version.";
    AgentOutdated: Notice, "Restart the component when it suits you.";
    BuiltInUsed: Notice, "Delete it, or give it another name to use it beside the built-in engine.";
    FieldIgnored: Notice, "Remove the field to silence this.";
    Unprotected: Notice, "Take the step that it names, or silence it.";
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// Keeps a status far below the API server's size limit whatever an engine prints.
const MAX_EVIDENCE_CHARS: usize = 1500;
/// An object may be a field's path, with a user's key in it.
const MAX_OBJECT_CHARS: usize = 400;
/// A line of a remedy that begins so is a command.
const COMMAND_INDENT: &str = "  ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    #[schemars(with = "String")]
    pub code: Code,
    /// What it is about, such as `Pod/pg-postgresql-0` or a field's path.
    pub object: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The cause in its source's own words.
    pub evidence: String,
    pub remedy: String,
}

impl Blocker {
    pub fn new(code: Code, object: impl Into<String>, evidence: impl AsRef<str>) -> Self {
        let evidence = evidence.as_ref().trim().chars().take(MAX_EVIDENCE_CHARS).collect();
        let object = object.into().chars().take(MAX_OBJECT_CHARS).collect();
        Self { code, object, since: None, evidence, remedy: code.remedy().to_owned() }
    }

    pub fn on_pod(code: Code, pod: impl fmt::Display, evidence: impl AsRef<str>) -> Self {
        Self::new(code, format!("Pod/{pod}"), evidence)
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    /// Adds a line to the remedy.
    pub fn with_line(self, line: impl fmt::Display) -> Self {
        Self { remedy: format!("{}\n{line}", self.remedy), ..self }
    }

    /// Adds a line to the remedy that can be pasted into a shell.
    pub fn with_command(self, command: impl fmt::Display) -> Self {
        self.with_line(format_args!("{COMMAND_INDENT}{command}"))
    }

    pub fn commands(&self) -> impl Iterator<Item = &str> {
        self.remedy.lines().filter_map(|line| line.strip_prefix(COMMAND_INDENT))
    }

    /// Whether its remedy is still the one that comes with its code.
    pub fn has_usual_remedy(&self) -> bool {
        self.remedy == self.code.remedy()
    }

    /// Whether it is ordinary work, and its remedy says only to wait.
    pub fn needs_nothing(&self) -> bool {
        self.severity() == Severity::Progress && self.has_usual_remedy()
    }

    pub fn severity(&self) -> Severity {
        self.code.severity()
    }

    pub fn is_same_cause(&self, other: &Self) -> bool {
        self.code == other.code && self.object == other.object
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.object, self.evidence)
    }
}
