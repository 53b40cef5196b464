//! What an add-on adds to a member's pod: its server's command, its volumes, its variables and its helpers.

use std::collections::BTreeSet;

use ballast_api::{AddOn, Component, Runtime};
use ballast_model::{
    addon::{FILES_DIR, SOCKETS_DIR},
    pod::{self as layout, env},
};
use k8s_openapi::api::core::v1::*;
use kube::ResourceExt;

use crate::{
    guests::unprivileged,
    secret,
    volumes::{BIN_VOLUME, mount},
};

const SOCKETS_VOLUME: &str = "ballast-sockets";

/// `pod` is as a built-in engine's would be.
pub fn adapt(pod: &mut PodSpec, component: &Component, addon: &AddOn, runtime: &Runtime) {
    let (Some([installer, ..]), [server, ..]) = (pod.init_containers.as_deref_mut(), &mut pod.containers[..])
    else {
        return;
    };
    let own = server.volume_mounts.get_or_insert_default();
    own.extend(runtime.file_volumes.iter().map(|name| mount(name, &format!("{FILES_DIR}/{name}"))));
    own.extend((!runtime.helpers.is_empty()).then(|| mount(SOCKETS_VOLUME, SOCKETS_DIR)));
    prepare(installer, own, &addon.definition.data_path);
    serve(server, &runtime.server);
    let users_env: Vec<EnvVar> =
        server.env.iter().flatten().filter(|it| !it.name.starts_with("BALLAST_")).cloned().collect();
    // Right after the installer, so that they are the last to stop.
    let helpers = runtime.helpers.iter().map(|it| helper(it, &users_env));
    let init_containers = pod.init_containers.get_or_insert_default();
    init_containers.splice(1..1, helpers);

    let volumes = pod.volumes.get_or_insert_default();
    let is_claimed =
        |name: &str| volumes.iter().any(|it| it.name == name && it.persistent_volume_claim.is_some());
    let declared: Vec<Volume> = runtime
        .volumes
        .iter()
        .filter(|it| !is_claimed(&it.name) && !runtime.file_volumes.contains(&it.name))
        .cloned()
        .collect();
    volumes.retain(|own| declared.iter().all(|it| it.name != own.name));
    volumes.extend(declared);
    let mut mounted = BTreeSet::new();
    for container in init_containers.iter_mut().skip(1).chain(&mut pod.containers) {
        container
            .env
            .get_or_insert_default()
            .splice(..0, runtime.variables.iter().map(|it| variable(it, component, addon)));
        mounted.extend(container.volume_mounts.iter().flatten().map(|it| it.name.clone()));
    }
    volumes.iter().for_each(|it| _ = mounted.remove(&it.name));
    volumes.extend(mounted.into_iter().map(|name| Volume {
        name,
        empty_dir: Some(Default::default()),
        ..Default::default()
    }));
}

/// The installer claims the volume and writes the files, before any other container can touch the one or miss the others.
fn prepare(installer: &mut Container, mounts: &[VolumeMount], data_path: &str) {
    let needed = mounts.iter().filter(|it| it.mount_path.starts_with("/ballast/") && it.name != BIN_VOLUME);
    installer.volume_mounts.get_or_insert_default().extend(needed.cloned());
    installer.env = Some(vec![EnvVar {
        name: env::ADDON_VOLUME.into(),
        value: Some(data_path.into()),
        value_from: None,
    }]);
}

fn serve(container: &mut Container, declared: &Container) {
    let Container {
        command,
        args,
        ports,
        env,
        env_from,
        volume_mounts,
        security_context,
        lifecycle,
        working_dir,
        image_pull_policy,
        ..
    } = declared.clone();
    container.args =
        Some([vec!["--".into()], command.unwrap_or_default(), args.unwrap_or_default()].concat());
    (container.lifecycle, container.working_dir, container.image_pull_policy) =
        (lifecycle, working_dir, image_pull_policy);
    container.env_from = env_from;
    container.env.get_or_insert_default().splice(..0, env.into_iter().flatten());
    let own_ports = container.ports.get_or_insert_default();
    own_ports.retain(|own| ports.iter().flatten().all(|it| it.name != own.name));
    own_ports.splice(..0, ports.into_iter().flatten());
    let mounts = container.volume_mounts.get_or_insert_default();
    mounts.retain(|own| volume_mounts.iter().flatten().all(|it| it.mount_path != own.mount_path));
    mounts.extend(volume_mounts.into_iter().flatten());
    if let Some((own, declared)) = container.security_context.as_mut().zip(security_context) {
        k8s_openapi::DeepMerge::merge_from(own, declared);
    }
}

fn helper(declared: &Container, users_env: &[EnvVar]) -> Container {
    let own = [
        VolumeMount { read_only: Some(true), ..mount(BIN_VOLUME, layout::BIN_DIR) },
        mount(SOCKETS_VOLUME, SOCKETS_DIR),
    ];
    Container {
        command: Some([layout::AGENT, "help-out", &declared.name].map(String::from).into()),
        env: Some(users_env.into()),
        restart_policy: Some("Always".into()),
        volume_mounts: Some(declared.volume_mounts.iter().flatten().cloned().chain(own).collect()),
        security_context: Some(unprivileged()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..declared.clone()
    }
}

fn variable(listed: &EnvVar, component: &Component, addon: &AddOn) -> EnvVar {
    // Kubernetes would read a dollar as the start of a reference.
    let known = addon.program.variables.get(&listed.name).map(|text| text.replace('$', "$$"));
    let mut variable = EnvVar { value: listed.value.clone().or(known), ..listed.clone() };
    // An account's own Secret may hold a password that the engine does not have yet.
    if let Some(source) = variable.value_from.as_mut().and_then(|it| it.secret_key_ref.as_mut())
        && let Some(account) = component.spec.init_accounts().find(|it| it.secret == source.name)
        && source.key == secret::PASSWORD
    {
        source.name = secret::agent_secret_name(&component.name_any());
        source.key = secret::copied_key(account, secret::CURRENT_PASSWORD);
    }
    variable
}
