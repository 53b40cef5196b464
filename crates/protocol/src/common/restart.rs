//! Restarting servers for settings that cannot be reloaded, and saying what settings wait for.

use ballast_model::{Blocker, Code, MemberName};

use crate::{
    Assignment, Cause, ConfigStatus, GroupHealth, MemberState, Outstanding, Record, Refusal, Restart, View,
    common::{
        logical_slots::uncopied,
        trial::{config_status, knows_settings, report_on_settings},
    },
    list,
};

/// Restarts servers one at a time, the primary last. Returns a cause if the primary should switch over instead.
pub fn advance<S>(assignment: &mut Assignment<S>, health: &GroupHealth, view: &View) -> Option<Cause> {
    clear_finished(assignment, view);
    if !health.is_serving || assignment.settings.restart.is_some() {
        return None;
    }
    let desired = &view.settings;
    // A rollout's last step waits for a replica that has every logical slot, so that replica cannot wait for the rollout.
    let awaits_candidate = !desired.is_held && desired.outdated.iter().all(|name| health.is_primary(name));
    let lacks_slot =
        |name| health.primary.as_ref().is_some_and(|primary| uncopied(name, primary, view).is_some());
    let is_settled = can_spare_one(assignment, health, view).is_ok();
    let canary = assignment.settings.trial.as_ref().map(|trial| &trial.member);
    let (name, outstanding) = (view.wanted.iter())
        .filter(|name| desired.may_restart() || awaits_candidate && lacks_slot(name))
        // A replica that has stopped replaying for want of a setting must not wait until it has caught up.
        .filter(|name| health.lagging.contains(name) || (is_settled && canary.is_none_or(|it| it == *name)))
        .filter(|name| !(desired.spares_primary && health.is_primary(name)))
        .filter_map(|name| Some((name, outstanding(name, assignment, view)?)))
        .min_by_key(|(name, _)| health.is_primary(name))?;

    let has_candidate = view.kind.can_switch_over()
        && view.wanted.iter().any(|other| other != name && view.departure(other).is_none());
    if health.is_primary(name) && has_candidate && canary.is_none() && !outstanding.in_place {
        return Some(Cause::SettingsChanged);
    }
    assignment.settings.restart =
        view.live(name).map(|report| Restart { member: name.clone(), run: report.run });
    None
}

pub fn outstanding<'a, S>(
    name: &MemberName,
    assignment: &Assignment<S>,
    view: &'a View,
) -> Option<&'a Outstanding> {
    match config_status(name, assignment, view)? {
        ConfigStatus::NeedsRestart(outstanding) => Some(outstanding),
        _ => None,
    }
}

pub fn clear_finished<S>(assignment: &mut Assignment<S>, view: &View) {
    assignment
        .settings
        .restart
        .take_if(|order| view.live(&order.member).is_none_or(|report| report.run != order.run));
}

/// Whether the group can spare a server for a restart. Fails with what it waits for.
fn can_spare_one<S>(assignment: &Assignment<S>, health: &GroupHealth, view: &View) -> Result<(), String> {
    let works = |name: &MemberName| {
        let keeps_up = health.current.contains(name) && !health.joining.contains(name);
        (health.is_primary(name) || keeps_up)
            && report_on_settings(name, assignment, view)
                .is_some_and(|it| !it.terminating && it.config_status != ConfigStatus::Pending)
    };
    let behind = Vec::from_iter(view.wanted.iter().filter(|name| !works(name)));
    if !behind.is_empty() {
        return Err(format!("{} to catch up", list(behind)));
    }
    health.pending_change.map_or(Ok(()), |change| Err(change.describe().into()))
}

/// What keeps this member's server from being restarted now.
fn obstacle(name: &MemberName, assignment: &Assignment, health: &GroupHealth, view: &View) -> Option<String> {
    match (&assignment.settings.restart, &assignment.settings.trial) {
        (Some(order), _) => (order.member != *name).then(|| format!("the restart of {}", order.member)),
        _ if !health.is_serving => Some("a primary".into()),
        _ if !view.settings.may_restart() => Some("the rollout".into()),
        (_, Some(trial)) if trial.member != *name => Some(format!("the trial on {}", trial.member)),
        _ => can_spare_one(assignment, health, view).err(),
    }
}

pub fn settings_blockers(record: &Record, health: &GroupHealth, view: &View) -> Vec<Blocker> {
    let settings = &record.assignment.settings;
    let of_member = |name| member_blocker(name, &record.assignment, health, view);
    let mut blockers: Vec<Blocker> = view.wanted.iter().filter_map(of_member).collect();
    if let Some(order) = settings.restart.as_ref().filter(|_| blockers.is_empty()) {
        blockers.push(Blocker::on_pod(Code::Reconfiguring, &order.member, "its server is restarting"));
    }
    if let Some(Refusal { trial, evidence }) = &record.refusal {
        blockers.push(Blocker::on_pod(Code::ParametersRefused, &trial.member, evidence));
    } else if blockers.is_empty() && settings.accepted != view.settings.parameters {
        let evidence = match &settings.trial {
            Some(trial) => format!("the parameters are being tried on {}", trial.member),
            None if view.settings.outdated.is_empty() => {
                "no member is fit to try the parameters on".to_owned()
            }
            None => "the parameters are tried after the rollout".to_owned(),
        };
        blockers.push(Blocker::new(Code::Reconfiguring, &view.group, evidence));
    }
    blockers
}

fn member_blocker(
    name: &MemberName,
    assignment: &Assignment,
    health: &GroupHealth,
    view: &View,
) -> Option<Blocker> {
    let (desired, report) = (&view.settings, view.live(name)?);
    // A member that has only missed an election still has its settings.
    if !health.is_serving
        && report.config_status == ConfigStatus::InForce
        && knows_settings(report, assignment)
    {
        return None;
    }
    let runs =
        matches!(report.state, MemberState::Primary(_) | MemberState::Standby { .. } | MemberState::Peer(_));
    let (code, evidence) = match config_status(name, assignment, view).unwrap_or(&ConfigStatus::Pending) {
        ConfigStatus::InForce => return None,
        ConfigStatus::NeedsRestart(it) if desired.is_held => {
            (Code::RolloutHeld, format!("{} will change when it restarts", list(&it.names)))
        }
        ConfigStatus::NeedsRestart(it)
            if desired.spares_primary && assignment.primary_name() == Some(name) =>
        {
            (Code::RolloutHeld, format!("{} will change in the next maintenance window", list(&it.names)))
        }
        ConfigStatus::NeedsRestart(it) => {
            let wait = obstacle(name, assignment, health, view).map(|it| format!(", and waits for {it}"));
            (
                Code::Reconfiguring,
                format!("it has to restart for {}{}", list(&it.names), wait.unwrap_or_default()),
            )
        }
        ConfigStatus::AwaitsPrimary if desired.is_held || desired.spares_primary => return None,
        ConfigStatus::AwaitsPrimary => {
            (Code::Reconfiguring, "the primary has to apply the settings first".to_owned())
        }
        // A server that does not run has a blocker that says more.
        _ if !runs => return None,
        ConfigStatus::Pending if !health.is_serving => {
            (Code::Reconfiguring, "it applies its settings once a primary serves".to_owned())
        }
        ConfigStatus::Pending | ConfigStatus::Refused(_) => {
            (Code::Reconfiguring, "it is applying its settings".to_owned())
        }
    };
    Some(Blocker::on_pod(code, name, evidence))
}
