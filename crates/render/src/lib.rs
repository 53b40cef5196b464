//! Kubernetes objects for a Component, one module for each kind. Nothing here decides anything.
//!
//! `pod` builds a member's pod, with `volumes`, `guests` (the user's containers), `upgrade` and `addon`; `inputs` digests what
//! it was made from. `claim`, `service` and `secret` build the group's other objects. `moving_in`, `verifier` and
//! `gateway` build the pods that inspect inherited volumes, verify backups and serve a repository.

mod addon;
mod claim;
pub mod gateway;
mod guests;
mod inputs;
mod mesh;
mod moving_in;
mod pod;
pub mod secret;
mod service;
mod upgrade;
mod verifier;
mod volumes;

pub use inputs::digest;

use ballast_api::{
    Component, ComponentSpec, DefaultImages, Shape,
    labels::{self, Labels},
};
use ballast_model::{Definition, MemberName, Port, TlsScope};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::{Resource, ResourceExt};

pub const INSTALLER: &str = "install-agent";
const EXTENSION_COPIER: &str = "copy-extensions";

/// Notes which labels and annotations are from the spec, so that they go again when they leave it.
pub fn list_keys(mut metadata: ObjectMeta) -> ObjectMeta {
    let list = |entries: &Option<Labels>| {
        let keys = entries.iter().flat_map(Labels::keys).filter(|key| !key.starts_with(labels::PREFIX));
        keys.map(String::as_str).collect::<Vec<_>>().join(",")
    };
    let lists = [
        (labels::OWN_LABELS.into(), list(&metadata.labels)),
        (labels::OWN_ANNOTATIONS.into(), list(&metadata.annotations)),
    ];
    metadata.annotations.get_or_insert_default().extend(lists);
    metadata
}

/// What the chart says about this installation.
#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub agent_image: String,
    pub pull_secrets: Vec<String>,
    /// A name that resolves to every operator replica.
    pub operator_host: String,
    /// Leave the user and group to an admission controller, as OpenShift requires.
    pub picks_user: bool,
    pub ignores_ops_requests: bool,
}

/// The cluster that objects belong to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    pub fn of_component(component: &Component) -> Self {
        let label = |key| component.labels().get(key).cloned().unwrap_or_default();
        Self {
            namespace: component.namespace().unwrap_or_default(),
            name: label(labels::CLUSTER),
            uid: label(labels::OWNER),
        }
    }

    /// For an object of a component that only Ballast may delete.
    pub fn metadata(&self, component: &str, spec: &ComponentSpec, name: &str) -> ObjectMeta {
        let mut all = spec.naming.labels.clone();
        let own = [
            (labels::OWNER, self.uid.as_str()),
            (labels::CLUSTER, &self.name),
            (labels::COMPONENT, component),
        ];
        all.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        ObjectMeta {
            namespace: Some(self.namespace.clone()),
            name: Some(name.to_owned()),
            labels: Some(all),
            annotations: Some(spec.naming.annotations.clone()),
            ..ObjectMeta::default()
        }
    }

    pub fn component(&self, name: &str, spec: &ComponentSpec) -> Component {
        let metadata = ObjectMeta {
            finalizers: Some(vec![labels::FINALIZER.into()]),
            ..self.metadata(name, spec, name)
        };
        Component { metadata, spec: spec.clone(), status: None }
    }
}

/// Everything that a Component's objects are made from.
pub struct Renderer<'a> {
    pub component: &'a Component,
    pub definition: &'a Definition,
    /// For the Component's version.
    pub default_images: DefaultImages,
    pub platform: &'a Platform,
}

impl Renderer<'_> {
    pub fn shape(&self, member: &MemberName) -> Shape<'_> {
        self.component.spec.shape(&self.component.name_any(), member)
    }

    /// Those that its servers listen on.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        let has_own = self.component.spec.tls_scope() == Some(TlsScope::Members);
        self.definition.ports.iter().chain(self.definition.tls.members_port.as_ref().filter(|_| has_own))
    }

    /// Whether the Component itself, without a template, could give a member this name.
    pub fn could_name(&self, member: &str) -> bool {
        member.rsplit_once('-').is_some_and(|(stem, ordinal)| {
            stem == self.component.name_any() && ordinal.parse::<u32>().is_ok()
        })
    }

    /// With what the member's instance template adds.
    fn member_metadata(&self, member: &MemberName, mut metadata: ObjectMeta) -> ObjectMeta {
        let labels = metadata.labels.get_or_insert_default();
        labels.insert(self.component.spec.naming.pod_name_label.clone(), member.to_string());
        if let Some(template) = self.shape(member).template {
            labels.extend(template.labels.clone());
            metadata.annotations.get_or_insert_default().extend(template.annotations.clone());
        }
        metadata
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        Owner::of_component(self.component).metadata(&self.component.name_any(), &self.component.spec, name)
    }

    /// For an object that holds no data, and so may go with the Component.
    fn dependent_metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            owner_references: self.component.controller_owner_ref(&()).map(|it| vec![it]),
            ..self.metadata(name)
        }
    }

    fn label_selector(&self) -> LabelSelector {
        LabelSelector { match_labels: Some(self.selector()), match_expressions: None }
    }

    fn selector(&self) -> Labels {
        Labels::from([(labels::COMPONENT.to_owned(), self.component.name_any())])
    }
}
