//! What every stage of the cluster planner reads, and what it adds to.

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::{Blueprint, Catalogue, Component, Existing, Lowered, PasswordRecipe, labels};
use ballast_model::{Blocker, Decider, Password, Tls};
use ballast_protocol::Requests;
use ballast_render::Owner;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::ResourceExt;

use crate::{
    Action,
    ownership::{Ownership, is_ours, ownership},
};

/// The source of everything random, passed in so that planning stays a function of its arguments.
pub trait SecretGenerator {
    fn password(&mut self, recipe: Option<&PasswordRecipe>) -> Password;
    fn key(&mut self) -> Result<Password, String>;

    /// What a Component's agents are to prove themselves with: `held`, for as long as that is good.
    fn identity(&mut self, owner: &Owner, component: &str, held: Option<Tls>) -> Result<Tls, String>;
}

/// The objects whose names could be this cluster's, whoever owns them.
pub struct Observed<'a> {
    pub owner: Owner,
    /// The cluster's `metadata.generation`.
    pub generation: Option<i64>,
    pub created: Timestamp,
    pub deleting: bool,
    pub now: Timestamp,
    /// What follows `svc` in the full name of a Service.
    pub cluster_domain: &'a str,
    pub catalogue: &'a Catalogue,
    pub components: Vec<Arc<Component>>,
    pub secrets: Vec<Arc<Secret>>,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    /// The user's own Secrets that passwords and certificates come from.
    pub sources: Vec<Secret>,
    /// The other namespaces that Secrets are copied to, or lately were.
    pub recipients: BTreeMap<String, Recipient>,
    /// What operations ask of each Component.
    pub asked: BTreeMap<String, Requests>,
    /// Absent if this installation has no backups.
    pub index: Option<crate::backup::BackupIndex<'a>>,
}

/// What was read of another namespace, or why it could not be.
pub type Recipient = Result<RecipientState, String>;

pub struct RecipientState {
    /// The value of [`labels::ACCEPT_SECRETS_FROM`].
    pub accepts_from: String,
    /// Those that have the names of copies, whoever owns them.
    pub secrets: Vec<Secret>,
}

impl Observed<'_> {
    pub fn own_components(&self) -> impl Iterator<Item = &Component> {
        self.components.iter().map(Arc::as_ref).filter(|component| is_ours(&component.metadata, &self.owner))
    }

    /// The spec's, or else the last valid one.
    pub fn blueprint(&self, lowered: &Lowered) -> Blueprint {
        lowered.blueprint.clone().unwrap_or_else(|| {
            let components =
                self.own_components().map(|it| (it.name_any(), it.current_spec().into_owned())).collect();
            let mut last_valid = Blueprint { components };
            last_valid.ask(&lowered.requests);
            last_valid
        })
    }

    pub(super) fn own_component(&self, name: &str) -> Option<&Component> {
        self.own_components().find(|component| component.name_any() == name)
    }

    /// By the name of the Component.
    pub fn existing(&self) -> BTreeMap<String, Existing> {
        let mut all =
            BTreeMap::from_iter(self.own_components().map(|it| (it.name_any(), Existing::of_component(it))));
        let usable =
            self.claims.iter().filter(|claim| ownership(&claim.metadata, &self.owner) != Ownership::Foreign);
        for claim in usable.filter(|claim| claim.metadata.deletion_timestamp.is_none()) {
            let version = claim.annotations().get(labels::DATA_VERSION).and_then(|text| text.parse().ok());
            let known = all.entry(component_of(claim.as_ref()).to_owned()).or_default();
            known.data = known.data.take().max(version);
            known.has_own_image |=
                known.asked_for.is_none() && claim.annotations().contains_key(labels::OWN_IMAGE);
            let folder = match self.own_component(component_of(claim.as_ref())) {
                Some(component) => component.spec.data_claim.sub_path.as_ref(),
                None => claim.annotations().get(labels::SUB_PATH),
            };
            known.sub_path = Some(folder.cloned().unwrap_or_default());
            if let Some(names) = claim.annotations().get(labels::EXTRA_VOLUMES) {
                known.extra_volumes = Some(names.split(',').map(String::from).collect());
            }
            if let Some(definition) = claim.annotations().get(labels::DEFINITION) {
                let elects = claim.annotations().contains_key(labels::SELF_ELECTING);
                known.definition.get_or_insert_with(|| definition.clone());
                if known.has_tls.is_none() {
                    known.tls_scope = claim.annotations().get(labels::TLS).and_then(|it| it.parse().ok());
                    known.has_tls = Some(known.tls_scope.is_some());
                }
                let required = claim.annotations().get(labels::CLIENT_CERTIFICATES);
                known.required_client_certificates.get_or_insert(required.is_some_and(|it| it == "true"));
                known.decider.get_or_insert(if elects { Decider::Engine } else { Decider::Ballast });
            }
        }
        all
    }

    pub(super) fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.name_any() == name).map(AsRef::as_ref)
    }

    pub(super) fn source(&self, name: &str) -> Option<&Secret> {
        self.sources.iter().find(|secret| secret.name_any() == name)
    }

    /// A retired shard's claims are deleted, and its name is used again. So a record that names one must be read from
    /// the API server, after the claims: an old copy of it would condemn the claims of the next shard of that name.
    pub fn has_retired_shards(&self) -> bool {
        let mut records = self.own_components().filter_map(|it| it.spec.shard.as_ref()?.record.as_ref());
        records.any(|it| !it.retired.is_empty())
    }

    pub(super) fn own_claims(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        self.claims.iter().map(Arc::as_ref).filter(|claim| is_ours(&claim.metadata, &self.owner))
    }
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// For backups. The database does not wait for these, so the cluster is Running all the same.
    pub upkeep: Vec<Action>,
    /// Each with the other namespace that it is in. The database does not wait for these either.
    pub deliveries: Vec<(String, Action)>,
    pub blockers: Vec<Blocker>,
    /// Nothing of a deleted cluster is left, so its finalizer may go.
    pub finished: bool,
    /// When a certificate or a password is next due.
    pub due: Option<Timestamp>,
}

impl Plan {
    pub(super) fn note_due(&mut self, due: Timestamp) {
        self.due = Some(self.due.map_or(due, |sooner| sooner.min(due)));
    }
}

pub(super) fn component_of(object: &impl ResourceExt) -> &str {
    object.labels().get(labels::COMPONENT).map_or("", String::as_str)
}
