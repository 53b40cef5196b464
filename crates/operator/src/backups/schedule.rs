//! One pass over a BackupPolicy, or over a BackupSchedule.

use std::{sync::Arc, time::Duration};

use ballast_api::{
    Component,
    dataprotection::{Availability, BackupSchedule},
};
use ballast_plan::backup::schedule::Observed;
use jiff::Timestamp;
use kube::Resource;

use super::{Inventory, owner};
use crate::{
    Operator, act,
    api::Guarded,
    api::{self, Error},
    cache::Key,
    watches::readable,
};

const AFTER_REFUSAL: Duration = Duration::from_secs(5);

fn observe<'a>(inventory: &'a Inventory, components: &'a [Arc<Guarded<Component>>]) -> Observed<'a> {
    Observed {
        index: inventory.index().unwrap_or_default(),
        components: readable(components).collect(),
        catalogue: &inventory.catalogue,
        now: Timestamp::now(),
    }
}

pub async fn policy_pass(operator: &Operator, (namespace, name): &Key) -> Result<Option<Duration>, Error> {
    let (inventory, components) =
        (Inventory::of(operator, namespace), operator.caches.components.starting_with(namespace, ""));
    let observed = observe(&inventory, &components);
    let Some(policy) = observed.index.policy(name) else { return Ok(None) };
    let status = observed.policy_status(policy);
    if policy.status.as_ref() != Some(&status) {
        operator
            .caches
            .policies
            .written(&api::replace_status(&operator.client, policy.meta(), &status).await?);
    }
    Ok(None)
}

pub async fn pass(operator: &Operator, (namespace, name): &Key) -> Result<Option<Duration>, Error> {
    let client = &operator.client;
    let (inventory, components) =
        (Inventory::of(operator, namespace), operator.caches.components.starting_with(namespace, ""));
    let observed = observe(&inventory, &components);
    let Some(schedule) = observed.index.schedule(name) else { return Ok(None) };
    let mut plan = observed.plan(schedule);
    let refusals =
        act::carry_out::<BackupSchedule>(client, &owner(schedule), schedule.meta(), &plan.actions).await?;
    if !refusals.is_empty() {
        // The time stays due.
        (plan.status, plan.recheck) = (schedule.status.clone().unwrap_or_default(), Some(AFTER_REFUSAL));
        plan.status.outline = plan.status.outline.next(
            schedule.metadata.generation,
            Availability::Unavailable,
            refusals,
            observed.now,
        );
    }
    if schedule.status.as_ref() != Some(&plan.status) {
        operator.caches.schedules.written(&api::replace_status(client, schedule.meta(), &plan.status).await?);
    }
    Ok(plan.recheck)
}
