//! New parameters are tried on one member, and accepted for all only once a server runs with them.

use ballast_model::{
    Assignment, Blocker, Code, MemberId, MemberName, Office, Outstanding, Record, Refusal, Report, Restart,
    State, Trial, Uptake,
};

use super::{Standing, View, list, logical_slots::uncopied};

/// It needs no primary: the settings may be why there is none.
pub fn try_out(record: &mut Record, view: &View) {
    let wish = &view.settings;
    let is_wished = |trial: &Trial| trial.parameters == wish.parameters && trial.setting == wish.setting;
    record.refusal.take_if(|refusal| !is_wished(&refusal.trial));
    let assignment = &mut record.assignment;
    let earlier = assignment.settings.trial.clone().filter(is_wished);
    if wish.parameters == assignment.settings.accepted || record.refusal.is_some() {
        assignment.settings.trial = None;
        return;
    }
    let verdict = earlier.as_ref().and_then(|trial| Some((trial, uptake(&trial.member, assignment, view)?)));
    assignment.settings.trial = match verdict {
        Some((trial, Uptake::InForce)) => {
            assignment.settings.accepted = trial.parameters.clone();
            None
        }
        Some((trial, Uptake::Refused(evidence))) => {
            record.refusal = Some(Refusal { trial: trial.clone(), evidence: evidence.clone() });
            None
        }
        _ => {
            let needs_primary = verdict.is_some_and(|(_, it)| *it == Uptake::AwaitsPrimary)
                || earlier.as_ref().is_some_and(|it| it.needs_primary);
            let member = canary(earlier.as_ref(), needs_primary, assignment, view);
            member.map(|member| Trial {
                member,
                parameters: wish.parameters.clone(),
                setting: wish.setting.clone(),
                needs_primary,
            })
        }
    };
}

/// A replica that works if there is one, and the same as before while no other is better.
/// What suits a new pod may not suit an old one, so a pod that stays old is preferred.
fn canary(
    earlier: Option<&Trial>,
    needs_primary: bool,
    assignment: &Assignment,
    view: &View,
) -> Option<MemberName> {
    let candidates = assignment.member_ids().filter(|member| {
        let name = &member.name;
        view.wanted.contains(name)
            && !view.settings.outdated.contains(name)
            && (!needs_primary || *member == assignment.primary)
    });
    let rank = |member: &MemberId| {
        let report = view.current(member, assignment).filter(|it| it.state.holds_data() && !it.terminating);
        let is_earlier = earlier.is_some_and(|trial| trial.member == member.name);
        // A rollout goes first, unless the settings may be what halts it.
        let is_due = report.is_some_and(|it| view.settings.outdated.is_empty() || it.failure.is_some());
        let (works, stays_old) =
            (report.is_some_and(|it| it.failure.is_none()), view.settings.left_old.contains(&member.name));
        // Its pod may be away because a person is restarting it for this very trial.
        (is_due || is_earlier).then_some((works, stays_old, *member != assignment.primary, is_earlier))
    };
    candidates.filter_map(|member| Some((rank(&member)?, member.name))).max().map(|(_, name)| name)
}

fn knows_settings(report: &Report, assignment: &Assignment) -> bool {
    report.assignment.as_ref().is_some_and(|held| {
        held.settings.accepted == assignment.settings.accepted
            && held.settings.trial == assignment.settings.trial
    })
}

fn abreast<'a>(name: &MemberName, assignment: &Assignment, view: &'a View) -> Option<&'a Report> {
    let member = assignment.member_ids().find(|member| member.name == *name)?;
    view.current(&member, assignment).filter(|report| knows_settings(report, assignment))
}

/// A member's response to exactly the settings in the assignment.
fn uptake<'a>(name: &MemberName, assignment: &Assignment, view: &'a View) -> Option<&'a Uptake> {
    abreast(name, assignment, view).map(|report| &report.uptake)
}

fn outstanding<'a>(name: &MemberName, assignment: &Assignment, view: &'a View) -> Option<&'a Outstanding> {
    match uptake(name, assignment, view)? {
        Uptake::NeedsRestart(outstanding) => Some(outstanding),
        _ => None,
    }
}

fn end_restart(assignment: &mut Assignment, view: &View) {
    let has_run = |order: &Restart| view.live(&order.member).is_some_and(|report| report.run == order.run);
    assignment.settings.restart = assignment.settings.restart.take().filter(has_run);
}

/// An add-on's server can run and yet not work. It then needs no turn: its new files may be what mends it.
pub fn restart_broken(assignment: &mut Assignment, view: &View) {
    if view.family.addon.is_none() || !view.settings.may_restart {
        return;
    }
    end_restart(assignment, view);
    let order = |name: &MemberName| {
        let report =
            view.live(name).filter(|it| matches!(&it.state, State::Peer(peer) if !peer.is_working))?;
        outstanding(name, assignment, view).map(|_| Restart { member: name.clone(), run: report.run })
    };
    assignment.settings.restart =
        assignment.settings.restart.clone().or_else(|| view.wanted.iter().find_map(order));
}

/// Whether the group can spare a server for a restart. Fails with what it waits for.
fn can_spare_one(assignment: &Assignment, view: &View, standing: &Standing) -> Result<(), String> {
    let works = |name: &MemberName| {
        let Some(report) = abreast(name, assignment, view).filter(|it| !it.terminating) else { return false };
        let is_counted = matches!(report.state, State::Standby { open: true, streaming: true })
            && assignment.witnesses.members.iter().any(|it| it.name == *name);
        let keeps_up = standing.current.contains(name)
            && (is_counted || !assignment.decider.is_ballast() || assignment.office == Office::Mirroring);
        (standing.primary.as_ref() == Some(name) || keeps_up) && report.uptake != Uptake::Pending
    };
    match Vec::from_iter(view.wanted.iter().filter(|name| !works(name))) {
        behind if !behind.is_empty() => Err(format!("{} to catch up", list(behind))),
        _ if !assignment.outgoing.is_empty() => Err("a change of witnesses".into()),
        _ if assignment.ensemble.as_ref().is_some_and(|it| it.change.is_some()) => {
            Err("a change of members".into())
        }
        _ => Ok(()),
    }
}

/// What keeps this member's server from being restarted now.
fn obstacle(name: &MemberName, assignment: &Assignment, view: &View, standing: &Standing) -> Option<String> {
    let settings = &assignment.settings;
    match (&settings.restart, &settings.trial) {
        (Some(order), _) => (order.member != *name).then(|| format!("the restart of {}", order.member)),
        _ if !standing.is_serving => Some("a primary".into()),
        _ if !view.settings.may_restart => Some("the rollout".into()),
        (_, Some(trial)) if trial.member != *name => Some(format!("the trial on {}", trial.member)),
        _ => can_spare_one(assignment, view, standing).err(),
    }
}

/// Restarts servers one at a time, the primary last. Returns whether that should hand over instead.
pub fn restart(assignment: &mut Assignment, view: &View) -> bool {
    end_restart(assignment, view);
    let standing = Standing::of(assignment, view);
    if !standing.is_serving || assignment.settings.restart.is_some() {
        return false;
    }
    let is_primary = |name: &MemberName| standing.primary.as_ref() == Some(name);
    // A rollout's last step waits for a replica that has every logical slot, so that replica cannot wait for the rollout.
    let awaits_heir = !view.settings.is_held && view.settings.outdated.iter().all(is_primary);
    let may_restart = |name: &&MemberName| {
        view.settings.may_restart || awaits_heir && uncopied(name, assignment, view).is_some()
    };
    let is_settled = can_spare_one(assignment, view, &standing).is_ok();
    let canary = assignment.settings.trial.as_ref().map(|trial| &trial.member);
    // A replica that has stopped replaying for want of a setting must not wait until it has caught up.
    let is_lagging = |name: &MemberName| standing.lagging.contains(name);
    let due = view
        .wanted
        .iter()
        .filter(may_restart)
        .filter(|name| is_lagging(name) || (is_settled && canary.is_none_or(|it| it == *name)));
    let next = due
        .filter_map(|name| Some((name, outstanding(name, assignment, view)?)))
        .filter(|(name, _)| !(view.settings.spares_primary && is_primary(name)))
        .min_by_key(|(name, _)| is_primary(name));
    let Some((name, outstanding)) = next else { return false };
    let has_heir = !view.family.never_hands_over
        && view.wanted.iter().any(|other| other != name && view.departure(other).is_none());
    if is_primary(name) && has_heir && canary.is_none() && !outstanding.in_place {
        return true;
    }
    assignment.settings.restart =
        view.live(name).map(|report| Restart { member: name.clone(), run: report.run });
    false
}

/// Whether it runs with the spec's parameters, or with the last good ones if those were refused.
pub fn has_settings(name: &MemberName, record: &Record, view: &View) -> bool {
    let assignment = &record.assignment;
    (assignment.settings.accepted == view.settings.parameters || record.refusal.is_some())
        && uptake(name, assignment, view) == Some(&Uptake::InForce)
}

pub fn settings_blockers(record: &Record, view: &View) -> Vec<Blocker> {
    let assignment = &record.assignment;
    let standing = Standing::of(assignment, view);
    let of_member = |name: &MemberName| {
        // To have missed an election is no change of settings.
        let is_unchanged = |it: &Report| it.uptake == Uptake::InForce && knows_settings(it, assignment);
        if !standing.is_serving && view.live(name).is_some_and(is_unchanged) {
            return None;
        }
        // One that has not heard of the latest settings yet does not have them.
        let (code, evidence) = match uptake(name, assignment, view).unwrap_or(&Uptake::Pending) {
            Uptake::InForce => return None,
            Uptake::NeedsRestart(it) if view.settings.is_held => {
                (Code::RolloutHeld, format!("{} will change when it restarts", list(&it.names)))
            }
            Uptake::NeedsRestart(it) if view.settings.spares_primary && *name == assignment.primary.name => {
                (Code::RolloutHeld, format!("{} will change in the next maintenance window", list(&it.names)))
            }
            Uptake::NeedsRestart(it) => {
                let wait =
                    obstacle(name, assignment, view, &standing).map(|it| format!(", and waits for {it}"));
                (
                    Code::Reconfiguring,
                    format!("it has to restart for {}{}", list(&it.names), wait.unwrap_or_default()),
                )
            }
            Uptake::AwaitsPrimary if view.settings.is_held || view.settings.spares_primary => return None,
            Uptake::AwaitsPrimary => {
                (Code::Reconfiguring, "the primary has to take the settings on first".to_owned())
            }
            // A server that does not run has a blocker that says more.
            _ if !matches!(
                view.live(name)?.state,
                State::Primary(_) | State::Standby { .. } | State::Peer(_)
            ) =>
            {
                return None;
            }
            Uptake::Pending if !standing.is_serving => {
                (Code::Reconfiguring, "it takes its settings on once a primary serves".to_owned())
            }
            Uptake::Pending | Uptake::Refused(_) => {
                (Code::Reconfiguring, "it is taking its settings on".to_owned())
            }
        };
        Some(Blocker::on_pod(code, name, evidence))
    };
    let mut blockers: Vec<Blocker> = view.wanted.iter().filter_map(of_member).collect();
    if let Some(order) = assignment.settings.restart.as_ref().filter(|_| blockers.is_empty()) {
        blockers.push(Blocker::on_pod(Code::Reconfiguring, &order.member, "its server is restarting"));
    }
    if let Some(Refusal { trial, evidence }) = &record.refusal {
        blockers.push(Blocker::on_pod(Code::ParametersRefused, &trial.member, evidence));
    } else if blockers.is_empty() && assignment.settings.accepted != view.settings.parameters {
        let evidence = match &assignment.settings.trial {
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
