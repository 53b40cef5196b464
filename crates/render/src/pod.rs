//! A member's pod: the unmodified engine image, run by the agent that an init container copies in.

use ballast_api::{PodInputs, RunAs, labels};
use ballast_model::{
    Extensions, MemberName, Port, Version,
    pod::{self as layout, env},
};
use k8s_openapi::{
    api::core::v1::*,
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::ResourceExt;

use crate::{
    EXTENSION_COPIER, INSTALLER, Renderer,
    guests::{guests, mounts_in, unprivileged},
    list_keys, mesh,
    volumes::{BIN_VOLUME, EXTENSIONS_VOLUME, mount},
};

/// Time to hand over the primary's role and then shut down cleanly.
const GRACE_SECONDS: u32 = 60;
const ARCHITECTURE: &str = "kubernetes.io/arch";
const HOSTNAME: &str = "kubernetes.io/hostname";

impl Renderer<'_> {
    pub fn pod(&self, member: &MemberName) -> Pod {
        let (spec, shape) = (&self.component.spec, self.shape(member));
        let mut metadata = self.member_metadata(member, self.dependent_metadata(member.as_str()));
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(spec.naming.pod_labels.clone());

        labels.insert(labels::MEMBER.into(), member.to_string());
        labels.insert(labels::INPUTS.into(), self.inputs_digest(member));
        let made_from =
            [(labels::IMAGES.into(), self.images(member)), (labels::VERSION.into(), self.versions())];
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.extend(spec.naming.pod_annotations.clone());
        annotations.extend(self.files_digest().map(|it| (labels::FILES.into(), it)));
        annotations
            .extend(shape.pod.has_tls.then(|| (labels::TLS.into(), shape.pod.tls_scope.word().into())));
        annotations.extend(self.size_annotations(member).into_iter().chain(made_from));
        let internal = self.ports().filter(|it| it.is_internal).map(|it| it.number);
        mesh::exclude(annotations, internal.chain(self.definition.replication_port));
        let scheduling = shape.pod.scheduling.clone();
        let mut affinity = scheduling.affinity.unwrap_or_default();
        if scheduling.topology_spread_constraints.is_none() {
            affinity.pod_anti_affinity.get_or_insert_with(|| self.default_anti_affinity());
        }
        let mut node_selector = scheduling.node_selector;
        if let Some(architecture) =
            self.default_images.only_architecture.filter(|_| shape.pod.image.is_none())
        {
            node_selector.get_or_insert_default().entry(ARCHITECTURE.into()).or_insert(architecture.into());
        }
        let pull_secrets =
            self.platform.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
        let mut pod = PodSpec {
            hostname: Some(member.to_string()),
            subdomain: Some(spec.naming.headless_service.clone()),
            init_containers: Some(
                [self.installer(member)]
                    .into_iter()
                    .chain(self.extension_copier(member))
                    .chain(self.upgrade_copiers(member))
                    .chain(guests(&shape.pod.init_containers, shape.pod))
                    .collect(),
            ),
            containers: [self.database(member)]
                .into_iter()
                .chain(guests(&shape.pod.sidecars, shape.pod))
                .collect(),
            volumes: Some(self.volumes(member).into_iter().map(|(volume, _)| volume).collect()),
            security_context: Some(self.pod_security(shape.pod)),
            priority_class_name: shape.pod.priority_class_name.clone(),
            service_account_name: shape.pod.service_account_name.clone(),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            image_pull_secrets: Some(pull_secrets.collect()),
            termination_grace_period_seconds: Some(
                self.definition.termination_grace_seconds.unwrap_or(GRACE_SECONDS).into(),
            ),
            runtime_class_name: shape.pod.runtime_class_name.clone(),
            scheduler_name: scheduling.scheduler_name,
            node_name: scheduling.node_name,
            node_selector,
            affinity: Some(affinity),
            tolerations: scheduling.tolerations,
            topology_spread_constraints: scheduling
                .topology_spread_constraints
                .or_else(|| Some(self.default_spread())),
            ..Default::default()
        };
        if let Some((addon, runtime)) = spec.addon.as_ref().zip(shape.pod.runtime.as_ref()) {
            crate::addon::adapt(&mut pod, self.component, addon, runtime);
        }
        Pod { metadata: list_keys(metadata), spec: Some(pod), status: None }
    }

    fn installer(&self, member: &MemberName) -> Container {
        Container {
            command: Some(["/ballast-agent", "install", layout::AGENT].map(String::from).into()),
            volume_mounts: Some(vec![mount(BIN_VOLUME, layout::BIN_DIR)]),
            // Not for the database, whose log may hold users' SQL: its agent writes its own last words.
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..self.container(member, INSTALLER, &self.platform.agent_image)
        }
    }

    fn extension_copier(&self, member: &MemberName) -> Option<Container> {
        let image = self.extensions_image(member)?;
        Some(Container {
            command: Some([layout::AGENT, "copy-extensions"].map(String::from).into()),
            env: Some(self.software_env(member)),
            volume_mounts: Some(vec![
                mount(BIN_VOLUME, layout::BIN_DIR),
                mount(EXTENSIONS_VOLUME, layout::EXTENSIONS_DIR),
            ]),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..self.container(member, EXTENSION_COPIER, image)
        })
    }

    fn software_env(&self, member: &MemberName) -> Vec<EnvVar> {
        software_env(&self.component.spec.version, &self.shape(member).pod.extensions)
    }

    fn exporter(&self, member: &MemberName) -> Option<&Port> {
        self.definition.exporter.as_ref().filter(|_| !self.shape(member).pod.leaves_exporter_port)
    }

    fn database(&self, member: &MemberName) -> Container {
        let engine_ports =
            self.ports().chain(self.exporter(member)).map(|port| (port.name.as_str(), port.number));
        let ports =
            engine_ports.chain([("ballast", layout::AGENT_PORT), ("ballast-health", layout::HEALTH_PORT)]);
        let ports = ports.map(|(name, number)| ContainerPort {
            name: Some(name.into()),
            container_port: number.into(),
            ..Default::default()
        });
        let ready = HTTPGetAction {
            path: Some("/ready".into()),
            port: IntOrString::Int(layout::HEALTH_PORT.into()),
            ..Default::default()
        };

        Container {
            command: Some([layout::AGENT, "run"].map(String::from).into()),
            env: Some(self.env(member)),
            ports: Some(ports.collect()),
            env_from: Some(self.shape(member).pod.env_from.clone()),
            volume_mounts: Some(
                self.volumes(member)
                    .into_iter()
                    .filter_map(|(_, mount)| mount)
                    .chain(self.upgrade_mount(member))
                    .chain(mounts_in(&self.definition.container, self.shape(member).pod))
                    .collect(),
            ),
            // There is no liveness probe: it could only kill a member that is making slow progress.
            readiness_probe: Some(Probe {
                http_get: Some(ready),
                period_seconds: Some(2),
                timeout_seconds: Some(5),
                failure_threshold: Some(2),
                ..Default::default()
            }),
            ..self.container(member, &self.definition.container, self.image(member))
        }
    }

    /// The installer has the database's resources too: that keeps the pod's QoS class, and costs nothing.
    pub(crate) fn container(&self, member: &MemberName, name: &str, image: &str) -> Container {
        Container {
            name: name.to_owned(),
            image: Some(image.to_owned()),
            resources: Some((&self.shape(member).pod.resources).into()),
            security_context: Some(SecurityContext {
                read_only_root_filesystem: Some(true),
                ..unprivileged()
            }),

            ..Default::default()
        }
    }

    fn env(&self, member: &MemberName) -> Vec<EnvVar> {
        let (spec, shape) = (&self.component.spec, self.shape(member));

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
        all.extend(self.software_env(member));
        all.extend(self.upgrade_env(member));
        // By reference, so that a container that restarts after a resize in place gets the new figure.
        all.push(field(env::MEMORY_BYTES, &format!("metadata.annotations['{}']", labels::MEMORY_BYTES)));
        let sizes = shape.claims().filter(|it| self.holds_data(it)).filter_map(|it| it.size.bytes());
        all.push(literal(env::VOLUME_BYTES, sizes.min().unwrap_or_default().to_string()));
        all.extend(shape.pod.has_tls.then(|| literal(env::TLS, shape.pod.tls_scope.word().into())));
        all.extend(self.exporter(member).map(|it| literal(env::EXPORTER_PORT, it.number.to_string())));
        let extra: Vec<_> = self.extra_volumes().collect();
        if !extra.is_empty() {
            all.push(literal(env::EXTRA_VOLUMES, serde_json::to_string(&extra).unwrap_or_default()));
        }
        let defaults =
            self.definition.env.iter().filter(|(name, _)| shape.pod.env.iter().all(|it| it.name != **name));
        all.extend(defaults.map(|(name, value)| literal(name, value.clone())));
        all.extend(shape.pod.env.iter().cloned());
        all
    }

    fn pod_security(&self, pod: &PodInputs) -> PodSecurityContext {
        let id = self.definition.user_id;
        let ids = pod
            .run_as
            .or(Some(RunAs { user: id, group: id, fs_group: id }))
            .filter(|_| !self.platform.picks_user);
        restricted(ids)
    }

    /// The scheduler ignores every spread constraint on a node that has no zone, as on kind.
    fn default_anti_affinity(&self) -> PodAntiAffinity {
        let apart_from = |match_labels, weight| WeightedPodAffinityTerm {
            weight,
            pod_affinity_term: PodAffinityTerm {
                topology_key: HOSTNAME.into(),
                label_selector: Some(LabelSelector {
                    match_labels: Some(match_labels),
                    match_expressions: None,
                }),
                ..Default::default()
            },
        };
        let mut terms = vec![apart_from(self.selector(), 100)];
        // Shards that all sit on the same two nodes cannot outvote the loss of the one with more primaries.
        if let Some(sharding) = self.component.spec.naming.labels.get(labels::SHARDING) {
            terms.push(apart_from([(labels::SHARDING.to_owned(), sharding.clone())].into(), 1));
        }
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

/// Which programs the agent is to look for.
pub fn software_env(version: &Version, extensions: &Extensions) -> Vec<EnvVar> {
    let extensions = (!extensions.is_empty())
        .then(|| literal(env::EXTENSIONS, serde_json::to_string(extensions).unwrap_or_default()));
    [literal(env::VERSION, version.to_string())].into_iter().chain(extensions).collect()
}

pub fn literal(name: &str, value: String) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value), value_from: None }
}

pub fn restricted(ids: Option<RunAs>) -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: ids.map(|it| it.user),
        run_as_group: ids.map(|it| it.group),
        fs_group: ids.map(|it| it.fs_group),
        // Otherwise every start would walk the whole database.
        fs_group_change_policy: Some("OnRootMismatch".into()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..Default::default()
    }
}
