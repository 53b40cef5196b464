//! What the protocol is told about a Component's spec, pods and agents.

use std::collections::BTreeSet;

use ballast_model::{Definition, MemberName, Replication};
use ballast_protocol::{
    Cause, DesiredSettings, GroupKind, GroupPhase, View, appointed::DesiredUpgrade, ensemble::EnsembleRules,
    leaderless::Availability, shards::Giver,
};
use ballast_render::Renderer;
use jiff::SignedDuration;
use kube::ResourceExt;

use super::{Observed, addon, address_book, instance::Instance, limits, outdated, pooling};

pub fn view(observed: &Observed, render: &Renderer, instances: &[Instance]) -> View {
    let spec = &observed.component.spec;
    let names = |test: fn(&Instance) -> bool| {
        instances.iter().filter(|it| test(it)).map(|it| it.name.clone()).collect()
    };
    let departure = |instance: &Instance| match () {
        () if instance.pod.is_some() && instance.staying_pod().is_none() => Some(Cause::PodDeleted),
        () if instance.node.is_some_and(|(_, node)| node.cordoned) => Some(Cause::NodeCordoned),
        () => None,
    };
    View {
        kind: kind(observed, render.definition),
        group: format!("Component/{}", observed.component.name_any()),
        commands: observed.commands.clone(),
        now: observed.now,
        listening_for: observed.listening_for,
        fresh_lineage: observed.fresh_lineage.clone(),
        origin: spec.bootstrap.origin.clone(),
        first_parameters: spec.bootstrap.parameters.clone(),
        wanted: names(|it| it.wanted),
        with_volumes: names(|it| it.has_volume()),
        departing: instances.iter().filter_map(|it| Some((it.name.clone(), departure(it)?))).collect(),
        is_neighbour_switching_over: is_neighbour_switching_over(observed),
        giver: giver(observed),
        durability: spec.durability,
        suspect_after_ms: spec.suspect_after_ms,
        requests: spec.requests.clone(),
        settings: settings(observed, render, instances),
        reports: instances
            .iter()
            .filter_map(|it| Some((it.name.clone(), it.agent?.last_report.clone())))
            .collect(),
    }
}

fn giver(observed: &Observed) -> Giver {
    let name = observed.component.name_any();
    Giver {
        planned: address_book::planned_moves(observed)
            .filter(|it| it.from.as_ref() == Some(&name))
            .cloned()
            .collect(),
        published: observed.component.status.as_ref().and_then(|it| it.slots.clone()),
    }
}

fn kind(observed: &Observed, definition: &Definition) -> GroupKind {
    let spec = &observed.component.spec;
    match definition.replication {
        Replication::Appointed { .. } if spec.decider.is_ballast() => {
            let upgrade = spec.pod.upgrade.as_ref().map(|target| DesiredUpgrade {
                from: spec.version.clone(),
                to: target.version.clone(),
                generation: observed.component.cluster_generation().unwrap_or_default(),
                is_backed_up: !spec.awaits_backup,
            });
            GroupKind::Appointed { pooler_pauses: pooling::pauses(observed), upgrade }
        }
        Replication::Appointed { .. } | Replication::Sharded { .. } => GroupKind::Elected,
        Replication::Ensemble { can_transfer_leadership } => GroupKind::Ensemble(EnsembleRules {
            has_fixed_members: definition
                .releases
                .iter()
                .any(|it| it.version == spec.version && it.has_fixed_members),
            can_transfer_leadership,
        }),
        Replication::Watcher { .. } => GroupKind::Leaderless(Availability::Majority),
        Replication::Stateless => GroupKind::Leaderless(Availability::AnyMember),
        Replication::AddOn { is_stateless, .. } => GroupKind::AddOn {
            desired: addon::desired_actions(observed).unwrap_or_default(),
            leaderless: (!definition.has_roles()).then_some(if is_stateless {
                Availability::AnyMember
            } else {
                Availability::Majority
            }),
        },
    }
}

fn settings(observed: &Observed, render: &Renderer, instances: &[Instance]) -> DesiredSettings {
    let policy = &observed.component.spec.rollout;
    let due = outdated::pods(render, instances, observed.component.record(), observed.now);
    let changing: BTreeSet<MemberName> =
        due.into_iter().filter(|(_, update)| !update.is_held()).map(|(it, _)| it.name.clone()).collect();
    let left_old = instances.iter().filter(|it| it.wanted && it.outdated && !changing.contains(&it.name));
    let left_old: BTreeSet<MemberName> = left_old.map(|it| it.name.clone()).collect();
    DesiredSettings {
        parameters: limits::parameters(observed.component).0.clone(),
        environment: render.all_inputs_digest()
            + &addon::digest_of_program(observed)
            + if left_old.is_empty() { "" } else { "-old" },
        on_sound_nodes: instances
            .iter()
            .filter(|it| {
                it.staying_pod().is_some() && it.node.is_some_and(|(_, node)| node.trouble.is_none())
            })
            .map(|it| it.name.clone())
            .collect(),
        outdated: changing,
        left_old,
        is_held: policy.most_updated == Some(0),
        spares_primary: !policy.may_disturb_primary(observed.now),
    }
}

/// A switchover that drags on has a blocker of its own, and holds up no other.
fn is_neighbour_switching_over(observed: &Observed) -> bool {
    let longest = SignedDuration::from_millis(observed.component.spec.suspect_after_ms.into());
    observed.linked.iter().filter_map(|other| other.record()).any(|record| {
        record.assignment.phase() == GroupPhase::SwitchingOver
            && record.election.as_ref().is_some_and(|it| observed.now.duration_since(it.since) < longest)
    })
}
