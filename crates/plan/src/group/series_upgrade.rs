//! Clearing a MySQL group for its next series. After that, the upgrade is an ordinary rollout.

use ballast_model::{Blocker, Code, Version};
use ballast_protocol::appointed::UpgradeStatus;

use super::{Group, agents, rollout};

pub fn cleared_version(group: &Group) -> Option<Version> {
    let is_cleared = obstacle(group).is_none() && !group.is_winding_down() && !group.view.requests.paused;
    group.observed.component.spec.next_version.clone().filter(|_| is_cleared)
}

/// The first thing that the upgrade waits for. The backup comes last, so that it is recent.
pub fn obstacle(group: &Group) -> Option<Blocker> {
    let spec = &group.observed.component.spec;
    let next = spec.next_version.as_ref()?;
    let status = group.serving_primary().and_then(|it| group.view.live(it)?.upgrade.as_ref());
    let (code, evidence) = match status {
        Some(UpgradeStatus::Obstructed(why)) => (Code::UpgradeRefused, why.clone()),
        _ if let Some(old) = group.wanted().find(|it| it.outdated) => {
            (Code::Upgrading, format!("it waits for {} to get a new pod", old.name))
        }
        _ if let Err(awaited) = rollout::settled(group) => {
            (Code::Upgrading, format!("it waits for {awaited}"))
        }
        Some(UpgradeStatus::Passed) if spec.awaits_backup => {
            (Code::BackingUp, "it waits for a backup".into())
        }
        Some(UpgradeStatus::Passed) => return None,
        _ if agents::outdated(group).is_some() => (
            Code::UpgradeRefused,
            "an agent of an earlier release of Ballast cannot check the data; restart the cluster first"
                .into(),
        ),
        _ => (Code::Upgrading, "the primary is checking its data".into()),
    };
    Some(Blocker::new(code, &group.view.group, format!("to {next}: {evidence}")))
}
