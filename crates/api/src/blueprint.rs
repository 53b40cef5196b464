//! One description of a cluster, whichever dialect it was written in.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Blocker, Code, Decider, MemberName, Parameters, TlsScope, Version};
use ballast_protocol::{PromotionRequest, Requests, appointed::UpgradeStage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Catalogue, Component, ComponentSpec, lowering::upgrade::Software};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    /// By the name of the Component.
    pub components: BTreeMap<String, ComponentSpec>,
}

impl Blueprint {
    /// Of its components and shardings, as the manifest has them.
    pub fn entry_names(&self) -> BTreeSet<&str> {
        self.components.values().filter(|spec| spec.pooler.is_none()).map(ComponentSpec::entry_name).collect()
    }

    /// By their names, the leaving ones included.
    pub fn shards(&self, sharding: &str) -> impl Iterator<Item = (&str, &ComponentSpec)> {
        let all = self.components.iter().map(|(name, spec)| (name.as_str(), spec));
        all.filter(move |(_, spec)| spec.shard.as_ref().is_some_and(|shard| shard.sharding == sharding))
    }

    /// The name of the Component that a pod of this name would belong to.
    pub fn component_of(&self, pod: &str) -> Option<&str> {
        let is_stem = |name: &&String| pod.strip_prefix(*name).is_some_and(|rest| rest.starts_with('-'));
        self.components.keys().filter(is_stem).max_by_key(|name| name.len()).map(String::as_str)
    }

    /// Sets every Component's requests. One about a pod goes only to the Component that has it.
    pub fn ask(&mut self, requests: &Requests) {
        let addressee =
            |it: &Option<PromotionRequest>| Some(self.component_of(it.as_ref()?.member.as_str())?.to_owned());
        let (switching, forced) = (addressee(&requests.switchover), addressee(&requests.force_promotion));
        for (name, spec) in &mut self.components {
            spec.requests = requests.clone();
            spec.requests.restart_before.take_if(|_| spec.pooler.is_some());
            spec.requests.switchover.take_if(|_| switching.as_ref() != Some(name));
            spec.requests.force_promotion.take_if(|_| forced.as_ref() != Some(name));
        }
    }
}

impl ComponentSpec {
    /// What the cluster's manifest calls it: a shard goes by its sharding.
    pub fn entry_name(&self) -> &str {
        self.shard.as_ref().map_or(&self.short_name, |shard| &shard.sharding)
    }

    pub fn is_leaving(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| shard.leaving)
    }

    pub fn has_roles(&self, catalogue: &Catalogue) -> bool {
        catalogue.definition_of(self).is_none_or(ballast_model::Definition::has_roles)
    }
}

/// What deleting the cluster does. It is read apart from the rest, so that a cluster whose spec
/// is refused can still be deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Disposal {
    Protected,
    /// The fate of each Component's claims. Claims of any other are kept.
    Allowed(BTreeMap<String, Retention>),
    /// Another operator is to run it. Its claims and its accounts' Secrets are left as if they had never been Ballast's.
    HandedOver,
}

/// What is already there under a Component's name. Some edits are wrong only because of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Existing {
    /// The version in the Component's spec, or the one that it is being upgraded to.
    pub asked_for: Option<Version>,
    pub software: Option<Software>,
    /// The version that its volumes last ran under, kept ones included.
    pub data: Option<Version>,
    /// These two are the Component's, or else its volumes', and cannot change.
    pub definition: Option<String>,
    pub decider: Option<Decider>,
    /// The names of the extra claims that its data was made with, or else of the Component's.
    pub extra_volumes: Option<Vec<String>>,
    /// Once it has volumes: the folder that has the data, and the empty text for their root.
    pub sub_path: Option<String>,
    /// Its members, if its engine can have no others.
    pub fixed_members: Vec<MemberName>,
    /// How many members its record has. A stop does not change that.
    pub recorded_members: u32,
    pub has_tls: Option<bool>,
    pub tls_scope: Option<TlsScope>,
    /// The Component's, with the defaults that it was given.
    pub parameters: Option<Parameters>,
    /// What its volumes say, if it has any.
    pub required_client_certificates: Option<bool>,
    /// Its pods run, or its volumes last ran, an image that the manifest named.
    pub has_own_image: bool,
    /// The extensions that the Component asks for, although its pods have only the default image.
    pub lacking_extensions: std::collections::BTreeSet<String>,
    /// The name of each account's Secret.
    pub secrets: BTreeMap<String, String>,
    /// It has data of its own, and follows nobody outside.
    pub is_independent: bool,
    /// It has begun an import, and has not cut over.
    pub is_importing: bool,
}

impl Existing {
    /// With what its record says.
    pub fn of_component(component: &Component) -> Self {
        let (mut existing, assignment) =
            (Self::of(&component.current_spec()), component.record().map(|it| &it.assignment));
        let upgrade = assignment.and_then(|it| it.upgrade.as_ref());
        if let Some(software) = &mut existing.software {
            software.is_finishing_upgrade = component.spec.pod.upgrade.is_some()
                && upgrade.is_some_and(|it| it.stage == UpgradeStage::Committed);
            software.cleared_version =
                component.current_summary().and_then(|_| component.status.as_ref()?.cleared_version.clone());
        }
        Self {
            data: upgrade.filter(|it| it.is_committed()).map(|it| it.to.version.clone()),
            fixed_members: assignment
                .and_then(|it| it.ensemble())
                .map(|it| it.fixed.clone())
                .unwrap_or_default(),
            recorded_members: assignment.map_or(0, |it| it.members.len() as u32),
            is_independent: component.is_independent(),
            is_importing: assignment.is_some_and(|it| it.is_importing()),
            ..existing
        }
    }

    pub fn of(spec: &ComponentSpec) -> Self {
        Self {
            asked_for: Some(spec.held_version().unwrap_or(&spec.version).clone()),
            software: Some(Software::of(spec)),
            data: None,
            definition: Some(spec.definition.clone()),
            decider: Some(spec.decider),
            extra_volumes: Some(spec.extra_claims.iter().map(|it| it.name.clone()).collect()),
            sub_path: None,
            fixed_members: Vec::new(),
            recorded_members: 0,
            has_tls: Some(spec.tls.is_some()),
            tls_scope: spec.tls_scope(),
            parameters: Some(spec.parameters.clone()),
            required_client_certificates: None,
            has_own_image: spec.pod.image.is_some(),
            lacking_extensions: crate::lowering::extensions::lacking(spec),
            secrets: spec.accounts.iter().map(|it| (it.name.clone(), it.secret.clone())).collect(),
            is_independent: false,
            is_importing: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lowered {
    /// No refusal kept a field from being judged.
    pub is_read_whole: bool,
    /// Absent if anything was refused.
    pub blueprint: Option<Blueprint>,
    pub disposal: Disposal,
    pub backups: crate::dataprotection::DesiredBackups,
    /// These apply even while the spec is refused: they are what a person needs in an emergency.
    pub requests: Requests,
    /// Every field that is refused or ignored.
    pub findings: Vec<Blocker>,
}

impl Lowered {
    pub fn refusals(&self) -> impl Iterator<Item = &Blocker> {
        self.findings.iter().filter(|finding| finding.code == Code::InvalidSpec)
    }

    /// What an edit has made wrong that was not wrong before.
    pub fn refusals_beyond(&self, before: &Self) -> impl Iterator<Item = &Blocker> {
        self.refusals().filter(|refusal| !before.findings.contains(refusal))
    }
}
