//! The notice about pods whose agent is too old for a feature or a fix.

use std::collections::BTreeSet;

use ballast_model::{Blocker, Capability, Code};
use ballast_protocol::list;

use super::Group;

pub fn outdated(group: &Group) -> Option<Blocker> {
    let (mut pods, mut lacking) = (BTreeSet::new(), BTreeSet::new());
    for (pod, agent) in group.wanted().filter_map(|instance| Some((&instance.name, instance.agent?))) {
        let missing = Capability::known().filter(|it| !agent.capabilities.contains(it));
        for purpose in missing.filter_map(|it| it.purpose(group.render.definition.engine)) {
            pods.insert(pod);
            lacking.insert(purpose);
        }
    }
    let (first, spec, commands) = (pods.first()?, &group.observed.component.spec, &group.view.commands);
    let lacking = Vec::from_iter(lacking).join(", or ");
    let evidence = format!("the agent in {} is from an earlier release, and cannot {lacking}", list(&pods));
    let notice = Blocker::new(Code::AgentOutdated, &group.view.group, evidence);
    Some(match spec.pooler {
        // A cluster's restart leaves its poolers alone, so that they can hold its clients.
        Some(_) => notice
            .with_remedy("Replace the pods one at a time, when it suits you.")
            .with_command(commands.kubectl(format_args!("delete pod {first}"))),
        None => notice
            .with_command(commands.operate("restart", format_args!("--components={}", spec.entry_name()))),
    })
}
