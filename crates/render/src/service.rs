//! What selects pods: Services and the disruption budget.

use ballast_api::{
    ServiceSpec,
    labels::{self, Labels},
};
use ballast_model::{MemberName, Role};
use k8s_openapi::{
    api::{
        core::v1::{self, Service, ServicePort},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

use crate::Renderer;

impl Renderer<'_> {
    /// A write Service selects `primary` by name, ready or not, so that it moves in one write.
    pub fn service(&self, service: &ServiceSpec, primary: Option<&MemberName>) -> Service {
        let naming = &self.component.spec.naming;
        let narrowed = match service.role {
            Role::Primary => {
                (labels::MEMBER.to_owned(), primary.map(MemberName::to_string).unwrap_or_default())
            }
            Role::Secondary => (naming.role_label.clone(), naming.secondary_role.clone()),
        };
        let mut spec = self.service_spec(self.selector().into_iter().chain([narrowed]).collect());
        spec.publish_not_ready_addresses = Some(service.role == Role::Primary);
        Service { metadata: self.dependent_metadata(&service.name), spec: Some(spec), status: None }
    }

    pub fn headless_service(&self) -> Service {
        let spec = v1::ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            ..self.service_spec(self.selector())
        };
        Service {
            metadata: self.dependent_metadata(&self.component.spec.naming.headless_service),
            spec: Some(spec),
            status: None,
        }
    }

    fn service_spec(&self, selector: Labels) -> v1::ServiceSpec {
        let ports = self.definition.ports.iter().map(|port| ServicePort {
            name: Some(port.name.clone()),
            port: port.number.into(),
            target_port: Some(IntOrString::String(port.name.clone())),
            ..Default::default()
        });
        v1::ServiceSpec { selector: Some(selector), ports: Some(ports.collect()), ..Default::default() }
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
