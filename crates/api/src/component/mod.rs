//! A Component is one replica group. Its spec holds no dialect: names and labels are data.

mod addon;
mod extras;
mod members;
mod parts;
mod status;
mod window;

use std::{borrow::Cow, collections::BTreeSet};

use ballast_model::{
    Decider, Definition, Durability, MemberName, OnlineTarget, Parameters, Provisions, Release, TlsScope,
    UpgradeTarget, Version, backup::BackupLocation,
};
use ballast_protocol::{Assignment, GroupPhase, Record, Requests};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Retention, Summary,
    schema::{whole_object, whole_objects},
};

pub use addon::{AddOn, Live, Precedence, Runtime, Statements};
pub use extras::{Archive, BootstrapSpec, Lifetimes, MoveIn, PoolerSpec, ServicePort, TlsSource, TlsSpec};
pub use members::{InstanceTemplate, Shape};
pub use parts::{
    AccountSpec, ClaimTemplate, LetterCase, Mount, Naming, PasswordRecipe, PasswordRotation, PodInputs,
    Rollout, RotationMethod, RunAs, Scheduling, SecretKey, ServiceSpec, Shard,
};
pub use status::{ComponentStatus, MemberStatus, ServiceStatus};
pub use window::Window;

/// One replica group of a cluster. Ballast writes it; edit the cluster instead.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ballast.dev",
    version = "v1",
    kind = "Component",
    namespaced,
    shortname = "cmp",
    category = "all",
    status = "ComponentStatus",
    derive = "PartialEq",
    doc = "One replica group of a cluster. Ballast writes it; edit the cluster instead.",
    printcolumn = r#"{"name": "DEFINITION", "type": "string", "jsonPath": ".spec.definition"}"#,
    printcolumn = r#"{"name": "SERVICE-VERSION", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "RUNNING-VERSION", "type": "string", "jsonPath": ".status.runningVersion"}"#,
    printcolumn = r#"{"name": "PRIMARY", "type": "string", "jsonPath": ".status.primary"}"#,
    printcolumn = r#"{"name": "EPOCH", "type": "integer", "jsonPath": ".status.record.assignment.stamp.epoch"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ComponentSpec {
    /// Its name within the cluster.
    pub short_name: String,
    pub definition: String,
    #[schemars(with = "String")]
    pub version: Version,
    /// Those of the instance templates included.
    pub replicas: u32,
    /// The ordinals of the members of no template. Empty means from 0 upwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ordinals: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "whole_objects")]
    pub instances: Vec<InstanceTemplate>,
    /// Names that no member gets.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub offline: BTreeSet<MemberName>,
    /// Remove the pods and keep everything else.
    pub stopped: bool,
    pub durability: Durability,
    #[serde(default, skip_serializing_if = "Decider::is_ballast")]
    pub decider: Decider,
    /// The Components whose members this one's work with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    /// What the engine's clients call it, if not by its own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_as: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub shard: Option<Shard>,
    pub suspect_after_ms: u32,
    #[serde(default)]
    pub password_overlap_seconds: u32,
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    #[serde(default)]
    pub rollout: Rollout,
    #[schemars(schema_with = "whole_object")]
    pub requests: Requests,
    pub naming: Naming,
    /// The engine's own come first.
    #[schemars(schema_with = "whole_objects")]
    pub services: Vec<ServiceSpec>,
    pub accounts: Vec<AccountSpec>,
    #[schemars(schema_with = "whole_object")]
    pub pod: PodInputs,
    pub data_claim: ClaimTemplate,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_claims: Vec<ClaimTemplate>,
    pub when_scaled: Retention,
    #[serde(default, skip_serializing_if = "Provisions::is_empty")]
    #[schemars(schema_with = "whole_object")]
    pub provisions: Provisions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub tls: Option<TlsSpec>,
    #[serde(default, rename = "founding")]
    #[schemars(schema_with = "whole_object")]
    pub bootstrap: BootstrapSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub pooler: Option<PoolerSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub archive: Option<Archive>,
    /// The later series of MySQL that `version` becomes once the group has been cleared for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub next_version: Option<Version>,
    /// What new members get, which then take the place of these in an online upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub online_upgrade: Option<OnlineTarget>,
    /// Its major upgrade may not begin, since there is a repository and no backup for that upgrade yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_backup: bool,
    /// Where clients reach the pooler that leads to its primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub pooled_at: Option<ServicePort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub addon: Option<Box<AddOn>>,
    #[serde(default, skip_serializing_if = "Precedence::is_empty")]
    #[schemars(schema_with = "whole_object")]
    pub after: Precedence,
}

impl ComponentSpec {
    pub const DEFAULT_SUSPECT_AFTER_MS: u32 = 2000;

    /// The version that its manifest asks for, while a major upgrade keeps that from `version`.
    pub fn held_version(&self) -> Option<&Version> {
        let online = self.online_upgrade.as_ref().map(|it| &it.version);
        self.pod.upgrade.as_ref().map(|it| &it.version).or(online).or(self.next_version.as_ref())
    }

    /// As it will be after its online upgrade.
    pub fn upgraded_online(&self) -> Option<Self> {
        let OnlineTarget { version, image, extensions } = self.online_upgrade.clone()?;
        let mut spec = Self { version, online_upgrade: None, ..self.clone() };
        spec.pods_mut().for_each(|pod| (pod.image, pod.extensions) = (image.clone(), extensions.clone()));
        Some(spec)
    }

    /// With nothing that is optional.
    pub fn new(
        short_name: String,
        definition: &Definition,
        release: &Release,
        replicas: u32,
        naming: Naming,
        data_claim: ClaimTemplate,
    ) -> Self {
        Self {
            short_name,
            definition: definition.name.clone(),
            version: release.version.clone(),
            replicas,
            ordinals: Vec::new(),
            instances: Vec::new(),
            offline: BTreeSet::new(),
            stopped: replicas == 0,
            durability: Durability::default(),
            decider: definition.replication.decider(),
            links: Vec::new(),
            known_as: None,
            shard: None,
            suspect_after_ms: Self::DEFAULT_SUSPECT_AFTER_MS,
            password_overlap_seconds: 0,
            parameters: Parameters::new(),
            rollout: Rollout::default(),
            requests: Requests::default(),
            naming,
            services: Vec::new(),
            accounts: Vec::new(),
            pod: PodInputs::default(),
            data_claim,
            extra_claims: Vec::new(),
            when_scaled: Retention::default(),
            provisions: Provisions::default(),
            tls: None,
            bootstrap: BootstrapSpec::default(),
            pooler: None,
            archive: None,
            next_version: None,
            online_upgrade: None,
            awaits_backup: false,
            pooled_at: None,
            addon: None,
            after: Precedence::default(),
        }
    }

    pub fn has_claims(&self, definition: &Definition) -> bool {
        !definition.replication.is_stateless() && !self.pod.forgoes_claim
    }

    /// Its own, and each instance template's.
    pub fn pods_mut(&mut self) -> impl Iterator<Item = &mut PodInputs> {
        self.instances.iter_mut().map(|template| &mut template.pod).chain([&mut self.pod])
    }

    pub fn set_tls(&mut self, tls: Option<TlsSpec>) {
        self.tls = tls;
        let scope = self.tls_scope();
        self.pods_mut()
            .for_each(|pod| (pod.has_tls, pod.tls_scope) = (scope.is_some(), scope.unwrap_or_default()));
    }

    pub fn tls_scope(&self) -> Option<TlsScope> {
        self.tls.as_ref().map(|it| it.scope)
    }
}

impl Component {
    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref()?.record.as_ref()
    }

    pub fn cluster_name(&self) -> &str {
        self.metadata.labels.as_ref().and_then(|it| it.get(crate::labels::CLUSTER)).map_or("", String::as_str)
    }

    /// The generation of the cluster that its spec was made from.
    pub fn cluster_generation(&self) -> Option<i64> {
        self.metadata.annotations.as_ref()?.get(crate::labels::CLUSTER_GENERATION)?.parse().ok()
    }

    pub fn policy_name(&self) -> String {
        crate::dataprotection::policy_name(self.cluster_name(), self.spec.entry_name())
    }

    /// The spec, as it would be if it had heard of an online upgrade's cut-over.
    pub fn current_spec(&self) -> Cow<'_, ComponentSpec> {
        let upgraded = self.cut_over_to().and_then(|_| self.spec.upgraded_online());
        upgraded.map_or(Cow::Borrowed(&self.spec), Cow::Owned)
    }

    fn cut_over_to(&self) -> Option<&OnlineTarget> {
        let (target, upgrade) =
            self.spec.online_upgrade.as_ref().zip(self.record()?.assignment.upgrade.as_ref())?;
        let is_from_spec =
            (&upgrade.from.version, &upgrade.from.image) == (&self.spec.version, &self.spec.pod.image);
        let is_to_target = (&upgrade.to.version, &upgrade.to.image) == (&target.version, &target.image);
        (upgrade.is_committed() && is_from_spec && is_to_target).then_some(target)
    }

    /// That of the spec, which hears of a major upgrade only when that has finished.
    pub fn data_version(&self) -> &Version {
        let upgraded = self.upgraded_to().map(|it| &it.version).or(self.cut_over_to().map(|it| &it.version));
        upgraded.unwrap_or(&self.spec.version)
    }

    /// The major that was copied into its pods, once the data has moved to that.
    pub fn upgraded_to(&self) -> Option<&UpgradeTarget> {
        let data = self.record()?.assignment.upgrade.as_ref()?.data();
        self.spec.pod.upgrade.as_ref().filter(|it| it.version.major() == data.version.major())
    }

    /// Where its log is archived now.
    pub fn archive(&self) -> Option<BackupLocation> {
        self.archive_under(&self.record()?.assignment)
    }

    pub fn archive_under(&self, assignment: &Assignment) -> Option<BackupLocation> {
        let Archive { repo, passphrase } = self.spec.archive.clone().filter(|_| self.is_independent())?;
        let folder = BackupLocation::folder_of(self.metadata.name.as_ref()?, assignment.data_lineage());
        Some(BackupLocation { repo, folder, passphrase })
    }

    /// It has data of its own, and follows nobody outside.
    pub fn is_independent(&self) -> bool {
        self.record().is_some_and(|it| {
            !matches!(it.assignment.phase(), GroupPhase::Bootstrapping | GroupPhase::Standby)
                && !it.assignment.is_importing()
        })
    }

    /// Its summary, if that is about the current spec.
    pub fn current_summary(&self) -> Option<&Summary> {
        let summary = &self.status.as_ref()?.summary;
        (summary.observed_generation == self.metadata.generation).then_some(summary)
    }

    pub fn member(&self, name: &MemberName) -> Option<&MemberStatus> {
        self.status.as_ref()?.members.iter().find(|member| member.name == *name)
    }
}
