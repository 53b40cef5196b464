//! A definition's pod: what of it can be used, and the inputs that it gives a group's pods.

use std::collections::BTreeMap;

use ballast_model::{
    Port, Version,
    addon::{Action, Hook},
    pod,
};
use k8s_openapi::api::core::v1::{Container, PodSpec};

use super::{
    actions::Hooks,
    check_distinct, indexed,
    kinds::ComponentDefinitionSpec,
    recipe::{Folder, Recipe},
    versions::Images,
};
use crate::{
    Opaque, PodInputs, RunAs, Runtime,
    kubeblocks::{Findings, is_dns_label, text},
    operations::each,
};

const PATH: &str = "spec.runtime";

pub(super) fn check_volume_name(field: String, name: &str, findings: &mut Findings) {
    if !is_dns_label(name) || name.starts_with("ballast-") {
        findings.refuse(
            field,
            format!("{name:?}: use lower-case letters, digits and '-', and do not begin with ballast-"),
        );
    }
}

/// The names of the fields that say something, but for these.
fn others(object: &impl serde::Serialize, used: &[&str]) -> Vec<String> {
    let fields = Opaque::of(object).0.as_object().cloned().unwrap_or_default();
    fields
        .into_iter()
        .filter(|(name, value)| !used.contains(&name.as_str()) && !Opaque(value.clone()).is_unset())
        .map(|it| it.0)
        .collect()
}

fn containers(pod: &PodSpec) -> impl Iterator<Item = (String, &Container)> {
    indexed("spec.runtime.containers", &pod.containers)
        .chain(indexed("spec.runtime.initContainers", each(&pod.init_containers)))
}

/// Returns the server's container.
pub(super) fn check<'a>(
    spec: &'a ComponentDefinitionSpec,
    folders: &[Folder],
    findings: &mut Findings,
) -> Option<&'a Container> {
    let Some((pod, server)) = spec.runtime.as_ref().and_then(|pod| Some((pod, pod.containers.first()?)))
    else {
        return findings.give_up(format!("{PATH}.containers"), "list at least the server's");
    };
    for name in
        others(pod, &["containers", "initContainers", "volumes", "securityContext", "priorityClassName"])
    {
        match name.as_str() {
            "terminationGracePeriodSeconds" => {
                findings.ignore(format!("{PATH}.{name}"), "an add-on's pods have 60 s")
            }
            _ => findings.refuse(format!("{PATH}.{name}"), "this release of Ballast does not support it"),
        }
    }
    let (security, used) = (
        pod.security_context.clone().unwrap_or_default(),
        ["runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "fsGroupChangePolicy", "seccompProfile"],
    );
    for name in others(&security, &used) {
        findings
            .refuse(format!("{PATH}.securityContext.{name}"), "this release of Ballast does not support it");
    }
    let users =
        containers(pod).map(|(path, it)| (path, it.security_context.as_ref().and_then(|it| it.run_as_user)));
    for (path, _) in users.chain([(PATH.into(), security.run_as_user)]).filter(|(_, user)| *user == Some(0)) {
        findings.refuse(format!("{path}.securityContext.runAsUser"), "no pod of Ballast's runs as root");
    }
    check_distinct("spec.runtime.containers", &pod.containers, |it| &it.name, findings);
    for (path, volume) in indexed("spec.runtime.volumes", each(&pod.volumes)) {
        check_volume_name(format!("{path}.name"), &volume.name, findings);
    }
    for (path, container) in containers(pod) {
        for (path, mount) in indexed(&format!("{path}.volumeMounts"), each(&container.volume_mounts)) {
            if std::path::Path::new(&mount.mount_path).starts_with("/ballast") {
                findings.refuse(format!("{path}.mountPath"), "/ballast is the agent's");
            }
            if text(&mount.sub_path).is_some() && folders.iter().any(|it| it.name == mount.name) {
                findings.refuse(
                    format!("{path}.subPath"),
                    "a file that is mounted alone would never change; mount its folder",
                );
            }
        }
    }
    check_server(server, findings);
    Some(server)
}

fn check_server(server: &Container, findings: &mut Findings) {
    let path = format!("{PATH}.containers[0]");
    if each(&server.command).is_empty() {
        findings.refuse(
            format!("{path}.command"),
            "it is required: the agent starts the server, and cannot see the image's entrypoint",
        );
    }
    let used = [
        "name",
        "image",
        "imagePullPolicy",
        "command",
        "args",
        "workingDir",
        "ports",
        "env",
        "envFrom",
        "volumeMounts",
        "lifecycle",
        "securityContext",
    ];
    for name in others(server, &used) {
        let field = format!("{path}.{name}");
        match name.as_str() {
            "readinessProbe" | "livenessProbe" | "startupProbe" => {
                findings.ignore(field, "the agent judges the server, by its roleProbe and availableProbe")
            }
            "resources" | "resizePolicy" => findings.ignore(field, "the cluster's resources are used"),
            "terminationMessagePath" | "terminationMessagePolicy" => {
                findings.ignore(field, "status has the server's last lines")
            }
            _ => findings.refuse(field, "this release of Ballast does not support it"),
        }
    }
    for (path, _) in
        indexed(&format!("{path}.envFrom"), each(&server.env_from)).filter(|(_, it)| it.secret_ref.is_some())
    {
        findings.refuse(
            format!("{path}.secretRef"),
            "its values could not be masked; name each with a secretKeyRef",
        );
    }
    for (path, port) in indexed(&format!("{path}.ports"), each(&server.ports)) {
        if !u16::try_from(port.container_port)
            .is_ok_and(|it| ![0, pod::AGENT_PORT, pod::HEALTH_PORT].contains(&it))
        {
            findings.refuse(format!("{path}.containerPort"), "it is no port, or it is the agent's");
        }
    }
}

pub(super) fn image_of(container: &Container, images: &Images) -> Option<String> {
    images.get(&container.name).map(String::as_str).or(text(&container.image)).map(String::from)
}

pub(super) fn check_images(
    spec: &ComponentDefinitionSpec,
    version: &Version,
    images: &Images,
    findings: &mut Findings,
) {
    for (path, _) in spec.runtime.iter().flat_map(containers).filter(|(_, it)| image_of(it, images).is_none())
    {
        findings.refuse(
            format!("{path}.image"),
            format!("neither it nor a ComponentVersion has an image for version {version}"),
        );
    }
}

/// Those of TCP that have a name.
pub(super) fn ports(server: &Container) -> Vec<Port> {
    let tcp = each(&server.ports).iter().filter(|it| text(&it.protocol).is_none_or(|it| it == "TCP"));
    tcp.filter_map(|it| Some(Port::new(text(&it.name)?, it.container_port.try_into().ok()?))).collect()
}

/// Also returns the actions, each with its helper.
pub(super) fn lower(recipe: &Recipe, images: &Images, hooks: &Hooks) -> (PodInputs, BTreeMap<Hook, Action>) {
    let pod = recipe.spec.runtime.clone().unwrap_or_default();
    let imaged = |it: &Container| Container { image: image_of(it, images), ..it.clone() };
    let server = pod.containers.first().map(imaged).unwrap_or_default();
    let (mut helpers, mut actions, mut variables) = (Vec::<Container>::new(), BTreeMap::new(), Vec::new());
    for (hook, (_, declared)) in hooks {
        let exec = declared.exec.clone().unwrap_or_default();
        variables.extend(each(&exec.env).iter().filter(|it| it.value_from.is_some()).cloned());
        let image = images.get(&hook.name().to_lowercase()).map(String::as_str).or(text(&exec.image));
        let lender = pod
            .containers
            .iter()
            .find(|it| Some(it.name.as_str()) == text(&exec.container))
            .unwrap_or(&server);
        let helper = image.map(|image| {
            let is_fit = |it: &&Container| {
                it.image.as_deref() == Some(image) && it.volume_mounts == lender.volume_mounts
            };
            helpers.iter().find(is_fit).map(|it| it.name.clone()).unwrap_or_else(|| {
                let name = format!("actions-{}", helpers.len());
                helpers.push(Container {
                    name: name.clone(),
                    image: Some(image.into()),
                    volume_mounts: lender.volume_mounts.clone(),
                    env_from: server.env_from.clone(),
                    ..Container::default()
                });
                name
            })
        });
        actions.insert(*hook, Action { helper, ..super::actions::lower(*hook, declared) });
    }
    let security = pod.security_context.unwrap_or_default();
    let run_as = security.run_as_user.map(|user| {
        let group = security.run_as_group.unwrap_or(user);
        RunAs { user, group, fs_group: security.fs_group.unwrap_or(group) }
    });
    let file_volumes = recipe.folders.iter().map(|it| it.name.clone()).collect();
    let inputs = PodInputs {
        sidecars: pod.containers.iter().skip(1).map(imaged).collect(),
        init_containers: each(&pod.init_containers).iter().map(imaged).collect(),
        priority_class_name: pod.priority_class_name,
        runtime: Some(
            Runtime { server, variables, volumes: pod.volumes.unwrap_or_default(), file_volumes, helpers }
                .into(),
        ),
        run_as,
        ..PodInputs::default()
    };
    (inputs, actions)
}
