//! What a variable can be about, and its value for one component.

use std::collections::BTreeMap;

use ballast_model::Definition;
use kube::ResourceExt;
use serde_json::Value as Json;

use super::recipe::Recipe;
use crate::{
    ComponentSpec, Live, Opaque, Quantity,
    kubeblocks::{Cluster, choices},
    operations::each,
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fact {
    Namespace,
    ClusterName,
    ClusterUid,
    ComponentName,
    ShortName,
    Replicas,
    PodNames,
    PodHosts,
    Version,
    OfRole(Live),
    Username(String),
    Password(String),
    /// By the name that its definition calls it.
    Service(String, Aspect),
    Request(&'static str),
    Limit(&'static str),
    Storage(String),
    HasTls,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Aspect {
    Name,
    Host,
    Type,
    /// The first, if the name is empty.
    Port(String),
}

pub(super) enum Value {
    Text(String),
    /// The Secret that holds it, and its account.
    Password(String, String),
    Live(Live),
}

impl Fact {
    /// `name` is the account's or the Service's.
    pub fn parse(source: &str, name: &str, asked: &BTreeMap<String, Opaque>) -> Result<Self, String> {
        let [(field, Opaque(detail))] = asked.iter().filter(|it| !it.1.is_null()).collect::<Vec<_>>()[..]
        else {
            return Err("ask for exactly one fact".into());
        };
        let of = |key| detail.get(key).and_then(Json::as_str).unwrap_or_default().to_owned();
        let service = |aspect| Self::Service(name.into(), aspect);
        let offered = match source {
            "clusterVarRef" => vec![
                ("namespace", Self::Namespace),
                ("clusterName", Self::ClusterName),
                ("clusterUID", Self::ClusterUid),
            ],
            "componentVarRef" => vec![
                ("componentName", Self::ComponentName),
                ("shortName", Self::ShortName),
                ("replicas", Self::Replicas),
                ("podNames", Self::PodNames),
                ("podFQDNs", Self::PodHosts),
                ("podNamesForRole", Self::OfRole(Live::Names(of("role")))),
                ("podFQDNsForRole", Self::OfRole(Live::Hosts(of("role")))),
                ("serviceVersion", Self::Version),
            ],
            "credentialVarRef" => {
                vec![("username", Self::Username(name.into())), ("password", Self::Password(name.into()))]
            }
            "serviceVarRef" => vec![
                ("serviceName", service(Aspect::Name)),
                ("host", service(Aspect::Host)),
                ("serviceType", service(Aspect::Type)),
                ("port", service(Aspect::Port(of("name")))),
            ],
            "resourceVarRef" => vec![
                ("cpu", Self::Request("cpu")),
                ("cpuLimit", Self::Limit("cpu")),
                ("memory", Self::Request("memory")),
                ("memoryLimit", Self::Limit("memory")),
                ("storage", Self::Storage(of("name"))),
            ],
            _ => vec![("enabled", Self::HasTls)],
        };
        let found = offered.iter().find(|it| it.0 == field).map(|it| it.1.clone());
        found.ok_or_else(|| {
            format!("{field:?} is not supported; choose from: {}", choices(offered.iter().map(|it| it.0)))
        })
    }

    /// The others are only in the environment: files are no place for a password, and roles change too often.
    pub fn suits_templates(&self) -> bool {
        !matches!(self, Self::Password(_) | Self::OfRole(_))
    }
}

/// A component, as variables see it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
    pub spec: &'a ComponentSpec,
    pub definition: &'a Definition,
    pub recipe: Option<&'a Recipe>,
}

impl Subject<'_> {
    pub fn value(&self, fact: &Fact) -> Result<Value, String> {
        let (spec, namespace) = (self.spec, self.cluster.namespace().unwrap_or_default());
        let members = |suffix: &str| {
            spec.members(self.name).iter().map(|it| format!("{it}{suffix}")).collect::<Vec<_>>().join(",")
        };
        let account = |name: &str| {
            spec.accounts
                .iter()
                .find(|it| it.name == name)
                .ok_or(format!("{} has no account {name:?}", self.name))
        };
        // Whole cores, and bytes.
        let amount =
            |it: Option<&Quantity>| it.and_then(Quantity::amount).unwrap_or_default().ceil().to_string();
        let resources = &spec.pod.resources;
        Ok(Value::Text(match fact {
            Fact::Password(name) => {
                return account(name).map(|it| Value::Password(it.secret.clone(), name.clone()));
            }
            Fact::OfRole(live) => return Ok(Value::Live(live.clone())),
            Fact::Namespace => namespace,
            Fact::ClusterName => self.cluster.name_any(),
            Fact::ClusterUid => self.cluster.uid().unwrap_or_default(),
            Fact::ComponentName => self.name.into(),
            Fact::ShortName => spec.short_name.clone(),
            Fact::Replicas => spec.replicas.to_string(),
            Fact::PodNames => members(""),
            Fact::PodHosts => members(&format!(".{}.{namespace}.svc", spec.naming.headless_service)),
            Fact::Version => spec.version.to_string(),
            Fact::Username(name) => account(name)?.name.clone(),
            Fact::Service(called, aspect) => self.service(called, aspect, &namespace)?,
            Fact::Request(name) => amount(resources.requests.get(*name).or(resources.limits.get(*name))),
            Fact::Limit(name) => amount(resources.limits.get(*name)),
            Fact::Storage(name) => {
                let claim =
                    [&spec.data_claim].into_iter().chain(&spec.extra_claims).find(|it| it.name == *name);
                amount(Some(&claim.ok_or(format!("{} has no claim for {name:?}", self.name))?.size))
            }
            Fact::HasTls => spec.tls_scope().is_some_and(|it| it.is_all()).to_string(),
        }))
    }

    fn service(&self, called: &str, aspect: &Aspect, namespace: &str) -> Result<String, String> {
        let declared =
            self.recipe.and_then(|recipe| each(&recipe.spec.services).iter().find(|it| it.name == called));
        let name = match declared {
            Some(declared) => declared.name_in(self.name),
            None if called.is_empty() || called == "default" => {
                self.spec.services.first().map(|it| it.name.clone()).unwrap_or_default()
            }
            None => format!("{}-{called}", self.name),
        };
        let service = self.spec.services.iter().find(|it| it.name == name).map(|it| it.spec.clone());
        let service = service.or((name == self.spec.naming.headless_service).then(Default::default));
        let service =
            service.ok_or(format!("{} has no Service {called:?} that leads to all its pods", self.name))?;
        Ok(match aspect {
            Aspect::Name => name,
            Aspect::Host => format!("{name}.{namespace}.svc"),
            Aspect::Type => service.type_.unwrap_or("ClusterIP".into()),
            Aspect::Port(wanted) => {
                let own =
                    each(&service.ports).iter().map(|it| (it.name.clone().unwrap_or_default(), it.port));
                let usual = self.definition.ports.iter().filter(|_| each(&service.ports).is_empty());
                let mut ports = own.chain(usual.map(|it| (it.name.clone(), it.number.into())));
                ports
                    .find(|it| wanted.is_empty() || it.0 == *wanted)
                    .ok_or(format!("{name} has no port {wanted:?}"))?
                    .1
                    .to_string()
            }
        })
    }
}
