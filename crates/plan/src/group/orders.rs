//! What the agents are sent.

use ballast_api::labels;
use ballast_model::{
    Sizes,
    backup::{BackupTasks, Passphrase},
    pod,
};
use ballast_protocol::messages::Orders;
use ballast_render::secret;
use kube::ResourceExt;

use super::{
    Group, addon,
    address_book::address_book,
    claim_sizes::asked_size,
    credentials::{agents_secret, credentials},
    instance::Instance,
    pooling,
};

pub fn orders(group: &Group) -> Option<Orders> {
    let instances = || group.instances.iter();
    Some(Orders {
        assignment: group.assignment()?.clone(),
        credentials: credentials(group.observed),
        address_book: address_book(group),
        tls: agents_secret(group.observed, &group.observed.component.name_any())
            .and_then(|it| secret::tls(it, pod::SERVER_FILES)),
        backend: pooling::backend(group),
        backup_tasks: backup_tasks(group),
        addon_inputs: addon::addon_inputs(group).map(Box::new),
        next_version: group.observed.component.spec.next_version.clone(),
        persisted: group.serving_primary().and_then(|it| group.view.live(it)?.persisted.clone()),
        addresses: instances()
            .filter_map(|instance| Some((instance.name.clone(), instance.agent?.address)))
            .collect(),
        sizes: instances()
            .filter_map(|instance| Some((instance.name.clone(), sizes(group, instance)?)))
            .collect(),
    })
}

fn backup_tasks(group: &Group) -> BackupTasks {
    let component = group.observed.component;
    let seeds = component
        .spec
        .requests
        .rebuild
        .iter()
        .filter_map(|(name, it)| Some((name.clone(), it.seed.clone()?)));
    let copies = agents_secret(group.observed, &component.name_any());
    let labels = copies
        .and_then(|it| it.data.as_ref())
        .into_iter()
        .flatten()
        .map(|it| it.0)
        .filter(|it| it.starts_with(Passphrase::PREFIX));
    BackupTasks {
        // The log of data that was just upgraded must never reach the old archive.
        archive: group.assignment().and_then(|it| component.archive_under(it)),
        flush: group.observed.flush,
        jobs: group.observed.jobs.clone(),
        seeds: seeds.collect(),
        passphrases: labels
            .filter_map(|label| Some((label.clone(), secret::password(copies?, label)?)))
            .collect(),
    }
}

/// What the pod has, which during a rollout is not what the spec says.
pub fn sizes(group: &Group, instance: &Instance) -> Option<Sizes> {
    let memory_bytes =
        instance.pod?.annotations().get(labels::MEMORY_BYTES)?.parse().ok().filter(|bytes| *bytes > 0);
    let volumes = instance.volumes().filter(|it| group.render.holds_data(it.template));
    Some(Sizes { memory_bytes, volume_bytes: volumes.map(|it| asked_size(it.claim?)?.bytes()).min()?? })
}
