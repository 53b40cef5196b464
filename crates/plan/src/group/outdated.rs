//! Which pods are not as the spec asks, and what is to become of each.

use ballast_api::labels;
use ballast_protocol::Record;
use ballast_render::Renderer;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{instance::Instance, resize};

#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Replace,
    Resize,
    /// It is left as it is, for this reason.
    Hold(&'static str),
}

impl Update {
    pub fn is_held(self) -> bool {
        matches!(self, Self::Hold(_))
    }
}

/// In the order of their turns: those that are not ready first, and the primary last.
pub fn pods<'a>(
    render: &Renderer,
    instances: &'a [Instance<'a>],
    record: Option<&Record>,
    now: Timestamp,
) -> Vec<(&'a Instance<'a>, Update)> {
    let (spec, primary) = (&render.component.spec, record.and_then(|it| it.assignment.primary_name()));
    let wanted = || instances.iter().filter(|it| it.wanted);
    let mut due: Vec<&Instance> = wanted().filter(|it| it.is_due()).rev().collect();
    due.sort_by_key(|it| (Some(&it.name) == primary, it.is_ready()));

    let mut updated = wanted().filter(|it| !it.outdated).count();
    let mut update = |instance: &Instance, pod: &Pod| {
        let is_upgrade = pod.annotations().get(labels::VERSION) != Some(&render.versions());
        let disk = instance.agent.and_then(|it| it.last_report.report.disk);
        updated += usize::from(instance.outdated);
        match () {
            () if instance.restart_requested || !instance.is_running(&render.definition.container) => {
                Update::Replace
            }
            // A full volume cannot wait for a window.
            () if instance.must_unmount && disk.is_some_and(|it| it.is_full) => Update::Replace,
            () if spec
                .rollout
                .most_updated
                .is_some_and(|most| updated > most as usize && (instance.outdated || most == 0)) =>
            {
                Update::Hold("instanceUpdateStrategy leaves it so")
            }
            () if !instance.must_unmount && resize::is_possible(render, instance, pod) => Update::Resize,
            () if Some(&instance.name) == primary && !spec.rollout.may_disturb_primary(now) => {
                Update::Hold("the primary is replaced in the next maintenance window")
            }
            () if spec.rollout.never_replace && !is_upgrade => {
                Update::Hold("the change needs a new pod, and podUpdatePolicy is StrictInPlace")
            }
            () => Update::Replace,
        }
    };
    due.into_iter().filter_map(|instance| Some((instance, update(instance, instance.pod?)))).collect()
}
