//! From a declared action to what an agent runs.

use std::collections::BTreeMap;

use ballast_model::addon::{Action, Hook, Pace, Readiness, Target};

use super::kinds::*;
use crate::{
    kubeblocks::{Findings, choices, text},
    operations::each,
};

/// Also the most for `reconfigure`, during which a member reports no change of role.
const USUAL_TIMEOUT: u32 = 30;
/// For one that asks for no limit. It is then begun again, and status says so.
const LONG_TIMEOUT: u32 = 3600;

/// Each with its path.
pub(super) type Hooks<'a> = BTreeMap<Hook, (String, &'a DeclaredAction)>;

fn present<'a, const N: usize>(all: [(Hook, &str, &'a Option<DeclaredAction>); N]) -> Hooks<'a> {
    all.into_iter()
        .filter_map(|(hook, field, it)| {
            Some((hook, (format!("spec.lifecycleActions.{field}"), it.as_ref()?)))
        })
        .collect()
}

impl ComponentDefinitionSpec {
    pub(super) fn hooks(&self) -> Hooks<'_> {
        let Some(it) = &self.lifecycle_actions else { return Hooks::new() };
        let all = [
            (Hook::RoleProbe, &it.role_probe),
            (Hook::AvailableProbe, &it.available_probe),
            (Hook::PostProvision, &it.post_provision),
            (Hook::PreTerminate, &it.pre_terminate),
            (Hook::Switchover, &it.switchover),
            (Hook::MemberJoin, &it.member_join),
            (Hook::MemberLeave, &it.member_leave),
            (Hook::AccountProvision, &it.account_provision),
            (Hook::Reconfigure, &it.reconfigure),
        ];
        present(all.map(|(hook, action)| (hook, hook.name(), action)))
    }
}

impl ShardingDefinitionSpec {
    pub(super) fn hooks(&self) -> Hooks<'_> {
        let Some(it) = &self.lifecycle_actions else { return Hooks::new() };
        present([
            (Hook::ShardingPostProvision, "postProvision", &it.post_provision),
            (Hook::ShardingPreTerminate, "preTerminate", &it.pre_terminate),
            (Hook::ShardAdd, "shardAdd", &it.shard_add),
            (Hook::ShardRemove, "shardRemove", &it.shard_remove),
        ])
    }
}

fn target(action: &DeclaredAction, exec: &Exec) -> Result<Target, String> {
    let key = text(&action.matching_key).or(text(&exec.matching_key)).unwrap_or_default();
    Ok(match action.target_pod_selector.or(exec.target_pod_selector) {
        None => Target::Usual,
        Some(Selector::Any) => Target::Any,
        Some(Selector::All) => Target::All,
        Some(Selector::Role) => Target::Role(key.into()),
        Some(Selector::Ordinal) => {
            Target::Ordinal(key.parse().map_err(|_| format!("{key:?} is no ordinal"))?)
        }
    })
}

/// `engine` is the definition whose pods run it.
pub(super) fn check(
    hook: Hook,
    path: &str,
    action: &DeclaredAction,
    engine: &ComponentDefinitionSpec,
    findings: &mut Findings,
) {
    findings.refuse_unsupported(path, &[("http", &action.http), ("grpc", &action.grpc)]);
    findings.ignore_if_set(
        format!("{path}.retryPolicy"),
        &action.retry_policy,
        "an action is tried until it works, ever less often",
    );
    let Some(exec) = action.exec.as_ref().filter(|it| !each(&it.command).is_empty()) else {
        return findings.refuse(format!("{path}.exec.command"), "it is required");
    };
    let roles = || each(&engine.roles).iter().map(|it| &it.name);
    let is_local = matches!(hook, Hook::RoleProbe | Hook::AvailableProbe | Hook::Reconfigure);
    match target(action, exec) {
        Ok(Target::Usual | Target::All) => {}
        Ok(_) if is_local => findings.ignore(format!("{path}.targetPodSelector"), "every member runs it"),
        Ok(Target::Role(role)) if roles().all(|it| *it != role) => findings.refuse(
            format!("{path}.matchingKey"),
            format!("there is no role {role:?}; choose from: {}", choices(roles())),
        ),
        Ok(_) => {}
        Err(why) => findings.refuse(format!("{path}.matchingKey"), why),
    }
    if action.pre_condition.is_some() && hook != Hook::PostProvision {
        findings.ignore(format!("{path}.preCondition"), "only a component's postProvision has one");
    }
    let containers = || engine.runtime.iter().flat_map(|it| &it.containers).map(|it| it.name.as_str());
    match text(&exec.container).filter(|name| containers().next() != Some(name)) {
        Some(name) if containers().all(|it| it != name) => findings.refuse(
            format!("{path}.exec.container"),
            format!("there is no container {name:?}; choose from: {}", choices(containers())),
        ),
        Some(_) if text(&exec.image).is_none() => findings
            .ignore(format!("{path}.exec.container"), "with no image, it runs in the server's container"),
        _ => {}
    }
}

/// Of one that has passed its check. It is given no helper yet.
pub(super) fn lower(hook: Hook, action: &DeclaredAction) -> Action {
    let exec = action.exec.clone().unwrap_or_default();
    let or = |written: Option<u32>, usual| written.filter(|it| *it > 0).unwrap_or(usual);
    let timeout =
        or(action.timeout_seconds.map(|it| u32::try_from(it).unwrap_or(LONG_TIMEOUT)), USUAL_TIMEOUT);
    Action {
        command: [each(&exec.command), each(&exec.args)].concat(),
        env: each(&exec.env)
            .iter()
            .filter(|it| it.value_from.is_none())
            .map(|it| (it.name.clone(), it.value.clone().unwrap_or_default()))
            .collect(),
        timeout_seconds: if hook == Hook::Reconfigure { timeout.min(USUAL_TIMEOUT) } else { timeout },
        helper: None,
        target: target(action, &exec).unwrap_or_default(),
        needs: if hook == Hook::PostProvision {
            action.pre_condition.unwrap_or(Readiness::ComponentReady)
        } else {
            Readiness::Immediately
        },
        pace: Pace {
            delay_seconds: action.initial_delay_seconds.unwrap_or_default(),
            period_seconds: or(action.period_seconds, 60),
            failures: or(action.failure_threshold, 3),
            successes: or(action.success_threshold, 1),
        },
    }
}
