//! What selects pods: Services and the disruption budget.

use std::net::IpAddr;

use ballast_api::{ServiceSpec, labels};
use ballast_model::{MemberName, Port, Role};
use k8s_openapi::{
    api::{
        core::v1::{self, Service, ServicePort},
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

use crate::{Renderer, inputs::digest, list_keys};

impl Renderer<'_> {
    /// A write Service selects `primary` by name, ready or not, so that it moves in one write.
    pub fn service(&self, service: &ServiceSpec, primary: Option<&MemberName>) -> Service {
        let naming = &self.component.spec.naming;
        let by_name = |member: Option<&MemberName>| {
            (labels::MEMBER.to_owned(), member.map(MemberName::to_string).unwrap_or_default())
        };
        let is_headless = service.name == naming.headless_service;
        let narrowed = match service.role {
            Some(Role::Primary) => Some(by_name(primary)),
            Some(Role::Secondary) => Some((naming.role_label.clone(), naming.secondary_role.clone())),
            None if service.member.is_some() => Some(by_name(service.member.as_ref())),
            None if self.definition.replication.is_ensemble() && !is_headless => {
                Some((labels::SERVING.to_owned(), "true".to_owned()))
            }
            None => None,
        };

        let mut spec = service.spec.clone();
        let selector = spec.selector.get_or_insert_default();
        // A Service over a sharding belongs to its first shard, and leads to them all.
        if !selector.contains_key(labels::SHARDING) {
            selector.extend(self.selector().into_iter().chain(narrowed));
        }
        // A sharding's members reach each other at the addresses that they announce.
        let is_for_members =
            is_headless || (service.announced && self.definition.replication.shards().is_some());
        spec.ports =
            spec.ports.filter(|ports| !ports.is_empty()).or_else(|| Some(self.service_ports(is_for_members)));
        spec.publish_not_ready_addresses = spec
            .publish_not_ready_addresses
            .or(Some(service.role == Some(Role::Primary) || service.announced));
        let mut metadata = self.dependent_metadata(&service.name);
        metadata
            .labels
            .get_or_insert_default()
            .insert(labels::INPUTS.into(), digest(&(service.role, &service.spec)));
        metadata.labels.get_or_insert_default().extend(service.labels.clone());
        metadata.annotations.get_or_insert_default().extend(service.annotations.clone());
        Service { metadata: list_keys(metadata), spec: Some(spec), status: None }
    }

    pub fn headless_service(&self) -> Service {
        let spec = v1::ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            ..Default::default()
        };
        self.service(
            &ServiceSpec {
                name: self.component.spec.naming.headless_service.clone(),
                spec,
                ..Default::default()
            },
            None,
        )
    }

    fn service_ports(&self, with_internal: bool) -> Vec<ServicePort> {
        let ports = self.ports().filter(|it| with_internal || !it.is_internal).map(|port| ServicePort {
            name: Some(port.name.clone()),
            port: port.number.into(),
            target_port: Some(IntOrString::String(port.name.clone())),
            ..Default::default()
        });
        ports.collect()
    }

    /// Gives another Component's Service endpoints for this one's ports. Kubernetes' own slices have none for them.
    pub fn slice(&self, service: &str, addresses: &[IpAddr]) -> EndpointSlice {
        let is_v6 = addresses.first().is_some_and(IpAddr::is_ipv6);
        let mut metadata = self.dependent_metadata(&self.component.name_any());
        let own = [("kubernetes.io/service-name", service), labels::SLICE_MANAGER];
        metadata
            .labels
            .get_or_insert_default()
            .extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let endpoint = |address: &IpAddr| Endpoint {
            addresses: vec![address.to_string()],
            conditions: Some(EndpointConditions { ready: Some(true), ..Default::default() }),
            ..Default::default()
        };
        let port = |port: &Port| EndpointPort {
            name: Some(port.name.clone()),
            port: Some(port.number.into()),
            ..Default::default()
        };
        EndpointSlice {
            metadata,
            address_type: if is_v6 { "IPv6" } else { "IPv4" }.into(),
            endpoints: addresses.iter().map(endpoint).collect(),
            ports: Some(self.definition.ports.iter().map(port).collect()),
        }
    }

    /// It is an integer `minAvailable` because anything else needs a scale subresource, and would block every drain.
    pub fn budget(&self, min_available: u32) -> PodDisruptionBudget {
        let spec = PodDisruptionBudgetSpec {
            min_available: Some(IntOrString::Int(i32::try_from(min_available).unwrap_or(i32::MAX))),
            selector: Some(self.label_selector()),
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            max_unavailable: None,
        };
        PodDisruptionBudget {
            metadata: self.dependent_metadata(&self.component.name_any()),
            spec: Some(spec),
            status: None,
        }
    }
}
