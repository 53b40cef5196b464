//! A member's pod: the unmodified engine image, run by the agent that an init container copies in.

use std::collections::BTreeMap;

use ballast_api::{Quantity, labels};
use ballast_model::{
    MemberName,
    pod::{self as layout, env},
    protocol,
};
use k8s_openapi::{
    api::core::v1::*,
    apimachinery::pkg::{api::resource, util::intstr::IntOrString},
};
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use crate::{Renderer, secret::agent_secret_name};

/// Time to hand over the primary's role and then shut down cleanly.
const GRACE_SECONDS: i64 = 60;
const HOSTNAME: &str = "kubernetes.io/hostname";
const BIN_VOLUME: &str = "ballast-bin";
const TLS_VOLUME: &str = "ballast-tls";

impl Renderer<'_> {
    /// A digest of what the user asked for. A new operator, agent or default image leaves it as it is.
    pub fn inputs_digest(&self) -> String {
        let spec = &self.component.spec;
        let inputs = serde_json::to_vec(&(&spec.version, &spec.pod)).unwrap_or_default();
        format!("{:.16x}", Sha256::digest(inputs))
    }

    pub fn pod(&self, member: &MemberName) -> Pod {
        let spec = &self.component.spec;
        let mut metadata = self.dependent_metadata(member.as_str());
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(spec.naming.pod_labels.clone());
        labels.insert(spec.naming.pod_name_label.clone(), member.to_string());
        labels.insert(labels::MEMBER.into(), member.to_string());
        labels.insert(labels::INPUTS.into(), self.inputs_digest());
        metadata.annotations.get_or_insert_default().insert(labels::IMAGES.into(), self.images());
        let scheduling = spec.pod.scheduling.clone();
        let mut affinity = scheduling.affinity.unwrap_or_default();
        if scheduling.topology_spread_constraints.is_none() {
            affinity.pod_anti_affinity.get_or_insert_with(|| self.default_anti_affinity());
        }
        let pull_secrets =
            self.platform.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
        let pod = PodSpec {
            hostname: Some(member.to_string()),
            subdomain: Some(spec.naming.headless_service.clone()),
            init_containers: Some(vec![self.installer()]),
            containers: vec![self.database()],
            volumes: Some(self.volumes(member).into_iter().map(|(volume, _)| volume).collect()),
            security_context: Some(self.pod_security()),
            service_account_name: spec.pod.service_account_name.clone(),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            image_pull_secrets: Some(pull_secrets.collect()),
            termination_grace_period_seconds: Some(GRACE_SECONDS),
            runtime_class_name: spec.pod.runtime_class_name.clone(),
            scheduler_name: scheduling.scheduler_name,
            node_name: scheduling.node_name,
            node_selector: scheduling.node_selector,
            affinity: Some(affinity),
            tolerations: scheduling.tolerations,
            topology_spread_constraints: scheduling
                .topology_spread_constraints
                .or_else(|| Some(self.default_spread())),
            ..Default::default()
        };
        Pod { metadata, spec: Some(pod), status: None }
    }

    /// What a pod pulls, and with which Secrets.
    pub fn images(&self) -> String {
        let images = [self.platform.agent_image.as_str(), self.image()];
        images
            .into_iter()
            .chain(self.platform.pull_secrets.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn image(&self) -> &str {
        self.component.spec.pod.image.as_ref().unwrap_or(&self.default_image)
    }

    fn installer(&self) -> Container {
        Container {
            command: Some(["/ballast-agent", "install", layout::AGENT].map(String::from).into()),
            volume_mounts: Some(vec![mount(BIN_VOLUME, layout::BIN_DIR)]),
            // Not for the database, whose log may hold users' SQL: its agent writes its own last words.
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..self.container("install-agent", &self.platform.agent_image)
        }
    }

    fn database(&self) -> Container {
        let engine_ports = self.definition.ports.iter().map(|port| (port.name.as_str(), port.number));
        let ports =
            engine_ports.chain([("ballast", protocol::PORT), ("ballast-health", protocol::HEALTH_PORT)]);
        let ports = ports.map(|(name, number)| ContainerPort {
            name: Some(name.into()),
            container_port: number.into(),
            ..Default::default()
        });
        let ready = HTTPGetAction {
            path: Some("/ready".into()),
            port: IntOrString::Int(protocol::HEALTH_PORT.into()),
            ..Default::default()
        };

        Container {
            command: Some([layout::AGENT, "run"].map(String::from).into()),
            env: Some(self.env()),
            ports: Some(ports.collect()),
            volume_mounts: Some(
                self.volumes(&self.member_name(0)).into_iter().map(|(_, mount)| mount).collect(),
            ),
            // There is no liveness probe: it could only kill a member that is making slow progress.
            readiness_probe: Some(Probe {
                http_get: Some(ready),
                period_seconds: Some(2),
                timeout_seconds: Some(5),
                failure_threshold: Some(2),
                ..Default::default()
            }),
            ..self.container(&self.definition.container, self.image())
        }
    }

    /// The installer has the database's resources too: that keeps the pod's QoS class, and costs nothing.
    fn container(&self, name: &str, image: &str) -> Container {
        let resources = &self.component.spec.pod.resources;
        let amounts = |amounts: &BTreeMap<String, Quantity>| -> BTreeMap<String, resource::Quantity> {
            amounts.iter().map(|(name, amount)| (name.clone(), amount.into())).collect()
        };
        Container {
            name: name.to_owned(),
            image: Some(image.to_owned()),
            resources: Some(ResourceRequirements {
                limits: Some(amounts(&resources.limits)),
                requests: Some(amounts(&resources.requests)),
                claims: None,
            }),
            security_context: Some(SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
                ..Default::default()
            }),

            ..Default::default()
        }
    }

    fn env(&self) -> Vec<EnvVar> {
        let spec = &self.component.spec;
        let literal =
            |name: &str, value: String| EnvVar { name: name.into(), value: Some(value), value_from: None };
        let field = |name: &str, path: &str| {
            let field_ref = Some(ObjectFieldSelector { field_path: path.into(), api_version: None });
            EnvVar {
                name: name.into(),
                value: None,
                value_from: Some(EnvVarSource { field_ref, ..Default::default() }),
            }
        };
        let peer_domain = format!(
            "{}.{}.svc",
            spec.naming.headless_service,
            self.component.namespace().unwrap_or_default()
        );
        let mut all = vec![
            field(env::NAMESPACE, "metadata.namespace"),
            field(env::MEMBER, "metadata.name"),
            field(env::POD_UID, "metadata.uid"),
            field(env::POD_IP, "status.podIP"),
            literal(env::ENGINE, self.definition.engine.name().into()),
            literal(env::COMPONENT, self.component.name_any()),
            literal(env::PEER_DOMAIN, peer_domain),
            literal(env::OPERATOR, self.platform.operator_host.clone()),
            literal(env::VOLUME, self.definition.data_path.clone()),
        ];
        let sizes = [
            (
                env::MEMORY_BYTES,
                spec.pod.resources.memory_bytes().map(|bytes| bytes.max(self.definition.min_memory_bytes)),
            ),
            (env::VOLUME_BYTES, spec.data_claim.size.bytes()),
        ];
        all.extend(sizes.into_iter().filter_map(|(name, bytes)| Some(literal(name, bytes?.to_string()))));
        let defaults =
            self.definition.env.iter().filter(|(name, _)| spec.pod.env.iter().all(|it| it.name != **name));
        all.extend(defaults.map(|(name, value)| literal(name, value.clone())));
        all.extend(spec.pod.env.iter().cloned());
        all
    }

    fn volumes(&self, member: &MemberName) -> Vec<(Volume, VolumeMount)> {
        let empty = |name: &str, path: &str, medium: Option<&str>| {
            let source = EmptyDirVolumeSource { medium: medium.map(String::from), size_limit: None };
            (Volume { name: name.into(), empty_dir: Some(source), ..Default::default() }, mount(name, path))
        };
        let read_only = |(volume, mount)| (volume, VolumeMount { read_only: Some(true), ..mount });
        let data_name = &self.component.spec.data_claim.name;
        let claim =
            PersistentVolumeClaimVolumeSource { claim_name: self.claim_name(member), read_only: None };
        let files = [layout::CA_FILE, layout::CERTIFICATE_FILE, layout::KEY_FILE];
        let tls = SecretVolumeSource {
            secret_name: Some(agent_secret_name(&self.component.name_any())),
            items: Some(
                files.map(|file| KeyToPath { key: file.into(), path: file.into(), mode: None }).into(),
            ),
            ..Default::default()
        };
        let mut volumes = vec![
            (
                Volume {
                    name: data_name.clone(),
                    persistent_volume_claim: Some(claim),
                    ..Default::default()
                },
                mount(data_name, &self.definition.data_path),
            ),
            read_only((
                Volume { name: TLS_VOLUME.into(), secret: Some(tls), ..Default::default() },
                mount(TLS_VOLUME, layout::TLS_DIR),
            )),
            read_only(empty(BIN_VOLUME, layout::BIN_DIR, None)),
            empty("tmp", layout::SCRATCH_DIR, None),
            // The runtime's own is 64 MB, which parallel queries exhaust.
            empty("shm", "/dev/shm", Some("Memory")),
        ];
        let scratch = self.definition.scratch_paths.iter().enumerate();
        volumes.extend(scratch.map(|(index, path)| empty(&format!("scratch-{index}"), path, Some("Memory"))));
        volumes
    }

    fn pod_security(&self) -> PodSecurityContext {
        let id = (!self.platform.picks_user).then_some(self.definition.user_id);
        PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: id,
            run_as_group: id,
            fs_group: id,
            // Otherwise every start would walk the whole database.
            fs_group_change_policy: Some("OnRootMismatch".into()),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }
    }

    /// The scheduler ignores every spread constraint on a node that has no zone, as on kind.
    fn default_anti_affinity(&self) -> PodAntiAffinity {
        let pod_affinity_term = PodAffinityTerm {
            topology_key: HOSTNAME.into(),
            label_selector: Some(self.label_selector()),
            ..Default::default()
        };
        let terms = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term }];
        PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(terms),
            ..Default::default()
        }
    }

    /// Preferences, so that a cluster with one node or no zones still works.
    fn default_spread(&self) -> Vec<TopologySpreadConstraint> {
        let over = |key: &str| TopologySpreadConstraint {
            topology_key: key.into(),
            max_skew: 1,
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(self.label_selector()),
            ..Default::default()
        };
        vec![over("topology.kubernetes.io/zone"), over(HOSTNAME)]
    }
}

fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..Default::default() }
}
