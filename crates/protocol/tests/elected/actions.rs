//! The order of an add-on's actions.

use std::collections::BTreeMap;

use ballast_model::addon::{Action, Hook};
use ballast_protocol::addon::{
    ActionKind, ActionState, AddOnState, AddOnStatus, DesiredActions, Leadership, PendingAction,
};

use super::*;

/// `a` leads. Each member says the same of its actions.
fn seen(record: &Record, status: &AddOnStatus, wanted: &[&str]) -> View {
    let peer = |role| {
        let details = Some(PeerDetails::AddOn(status.clone().into()));
        (
            MemberState::Peer(Peer {
                role: Some(role),
                term: 5,
                is_working: true,
                is_electable: true,
                details,
                ..Peer::default()
            }),
            None,
        )
    };
    let mut view = view(record, &[Role::Primary, Role::Secondary, Role::Secondary].map(peer));
    let actions = [Hook::PostProvision, Hook::MemberJoin, Hook::MemberLeave, Hook::Switchover]
        .map(|it| (it, Action::default()));
    view.kind = GroupKind::AddOn {
        desired: DesiredActions { actions: actions.into(), ..DesiredActions::default() },
        leaderless: None,
    };
    view.wanted.retain(|name| wanted.contains(&name.as_str()));
    view
}

fn pass(record: &Record, status: &AddOnStatus, wanted: &[&str]) -> Decision {
    decide(Some(record), &seen(record, status, wanted))
}

fn pending(record: &Record) -> Option<&PendingAction> {
    record.assignment.actions()?.pending.as_ref()
}

/// The actions that are ordered, if each works.
fn ordered(record: &mut Record, wanted: &[&str]) -> Vec<ActionKind> {
    let (mut ordered, mut status) = (Vec::new(), AddOnStatus::default());
    loop {
        *record = pass(record, &status, wanted).record.unwrap();
        let Some(pending) = pending(record) else { return ordered };
        assert!(status.done.replace(pending.id) != Some(pending.id), "it stays: {pending:?}");
        ordered.push(pending.kind.clone());
    }
}

fn provisioned() -> Record {
    let mut record = record();
    let actions = ActionState {
        is_provisioned: true,
        joined: record.assignment.members.clone(),
        ..ActionState::default()
    }
    .into();
    record.assignment.state = GroupState::AddOn(AddOnState {
        leadership: Leadership::Elected(ElectedState::serving(id("a"))),
        actions,
    });
    record
}

fn joined(record: &mut Record) -> &mut BTreeMap<MemberName, Incarnation> {
    let GroupState::AddOn(state) = &mut record.assignment.state else { panic!("it is no add-on's") };
    &mut state.actions.joined
}

fn desired(view: &mut View) -> &mut DesiredActions {
    let GroupKind::AddOn { desired, .. } = &mut view.kind else { panic!("it is no add-on's") };
    desired
}

#[test]
fn a_failing_action_is_quoted_and_one_that_has_worked_is_not_ordered_again() {
    let all = ["a", "b", "c"];
    let mut record = pass(&record(), &AddOnStatus::default(), &all).record.unwrap();
    let failures = [(Hook::PostProvision, "`init` exited with code 1".into())].into();
    let decision = pass(&record, &AddOnStatus { failures, ..AddOnStatus::default() }, &all);
    let blocker = decision.blockers.iter().find(|it| it.code == Code::ActionFailed).unwrap();
    assert_eq!(blocker.evidence, "postProvision: `init` exited with code 1");
    assert_eq!(pending(&decision.record.unwrap()), pending(&record));
    assert_eq!(ordered(&mut record, &all), [ActionKind::Provision(self::record().assignment.members)]);
    assert_eq!(ordered(&mut record, &all), []);
}

#[test]
fn a_member_stays_in_the_record_until_it_has_left_the_engine() {
    let (mut record, staying, leaver) = (provisioned(), ["a", "b"], id("c").name);
    for _ in 0..2 {
        record = pass(&record, &AddOnStatus::default(), &staying).record.unwrap();
        assert!(record.assignment.members.contains_key(&leaver));
    }
    assert_eq!(ordered(&mut record, &staying), [ActionKind::Leave(leaver.clone())]);
    let record = pass(&record, &AddOnStatus::default(), &staying).record.unwrap();
    assert!(!record.assignment.members.contains_key(&leaver));
}

#[test]
fn a_member_with_a_new_volume_leaves_and_joins_again() {
    let mut record = provisioned();
    joined(&mut record).insert(id("c").name, "lost".into());
    assert_eq!(
        ordered(&mut record, &["a", "b", "c"]),
        [ActionKind::Leave(id("c").name), ActionKind::Join(id("c"))]
    );
}

fn break_down(view: &mut View, name: &str) {
    let report = &mut view.reports.get_mut(&id(name).name).unwrap().report;
    report.state = MemberState::Peer(Peer::default());
    report.config_status =
        ConfigStatus::NeedsRestart(Outstanding { names: vec!["file".into()], in_place: false });
}

#[test]
fn a_primary_that_cannot_hand_over_goes_only_when_another_has_caught_up() {
    let mut record = provisioned();
    joined(&mut record).remove(&id("c").name);
    let mut view = seen(&record, &AddOnStatus::default(), &["b"]);
    desired(&mut view).actions.remove(&Hook::Switchover);
    assert_eq!(
        pending(&decide(Some(&record), &view).record.unwrap()).unwrap().kind,
        ActionKind::Leave(id("a").name)
    );
    break_down(&mut view, "b");
    let decision = decide(Some(&record), &view);
    assert!(decision.blockers.iter().any(|it| it.code == Code::SwitchoverWaiting));
    assert_eq!(pending(&decision.record.unwrap()), None);
}

#[test]
fn a_server_that_does_not_work_gets_its_new_files_with_no_primary() {
    let mut view = seen(&record(), &AddOnStatus::default(), &["a", "b", "c"]);

    ["a", "b", "c"].iter().for_each(|name| break_down(&mut view, name));
    let restart = decide(Some(&record()), &view).record.unwrap().assignment.settings.restart;
    assert_eq!(restart.unwrap().member, id("a").name);
}

#[test]
fn a_password_that_is_being_set_goes_before_a_change_of_members_unless_it_fails() {
    let pass = |record: &Record, status: &AddOnStatus, wanted| {
        let mut view = seen(record, status, wanted);
        let desired = desired(&mut view);
        desired.actions.insert(Hook::AccountProvision, Action::default());
        desired.accounts.insert("root".into(), Some("digest".into()));
        decide(Some(record), &view).record.unwrap()
    };
    let begun = pass(&provisioned(), &AddOnStatus::default(), &["a", "b", "c"][..]);
    assert_eq!(pending(&begun).unwrap().kind.hook(), Hook::AccountProvision);
    assert_eq!(pending(&pass(&begun, &AddOnStatus::default(), &["a", "b"])), pending(&begun));
    let failed =
        AddOnStatus { failures: [(Hook::AccountProvision, "no".into())].into(), ..AddOnStatus::default() };
    assert_eq!(pending(&pass(&begun, &failed, &["a", "b"])).unwrap().kind, ActionKind::Leave(id("c").name));
}

#[test]
fn a_join_that_was_withdrawn_is_undone_before_its_member_goes() {
    let (mut record, nothing) = (provisioned(), AddOnStatus::default());
    joined(&mut record).remove(&id("c").name);
    record = pass(&record, &nothing, &["a", "b", "c"]).record.unwrap();
    assert_eq!(pending(&record).unwrap().kind, ActionKind::Join(id("c")));
    let mut view = seen(&record, &nothing, &["a", "b", "c"]);
    view.reports.remove(&id("c").name);
    record = decide(Some(&record), &view).record.unwrap();
    assert_eq!(pending(&record), None);
    assert_eq!(ordered(&mut record, &["a", "b"]), [ActionKind::Leave(id("c").name)]);
}

#[test]
fn a_join_is_given_up_in_an_add_on_that_has_no_action_to_leave() {
    let (mut record, nothing) = (provisioned(), AddOnStatus::default());
    joined(&mut record).remove(&id("c").name);
    record = pass(&record, &nothing, &["a", "b", "c"]).record.unwrap();
    let mut view = seen(&record, &nothing, &["a", "b"]);
    desired(&mut view).actions.remove(&Hook::MemberLeave);
    assert_eq!(pending(&decide(Some(&record), &view).record.unwrap()), None);
}

fn replace_volume(view: &mut View, name: &str) {
    let report = &mut view.reports.get_mut(&id(name).name).unwrap().report;
    (report.incarnation, report.assignment) = (format!("{name}-2").as_str().into(), None);
}

#[test]
fn a_member_that_has_left_is_kept_until_one_that_stays_has_stored_that() {
    let (before, mut record) = (provisioned(), provisioned());
    joined(&mut record).retain(|name, _| name.as_str() == "a");
    record.assignment.version.revision += 1;
    let members_after = |reported: &Record| {
        let view = seen(reported, &AddOnStatus::default(), &["a"]);
        decide(Some(&record), &view).record.unwrap().assignment.members.len()
    };
    assert_eq!((members_after(&before), members_after(&record)), (3, 1));
}

#[test]
fn a_group_that_has_lost_every_volume_is_provisioned_again_only_by_force() {
    let (record, all) = (provisioned(), ["a", "b", "c"]);
    let mut view = seen(&record, &AddOnStatus::default(), &all);
    all.iter().for_each(|name| replace_volume(&mut view, name));
    let decision = decide(Some(&record), &view);
    let blocker = decision.blockers.iter().find(|it| it.code == Code::DataLost).unwrap();
    let record = decision.record.unwrap();
    assert_eq!(pending(&record), None);

    let command = blocker.commands().next().unwrap();
    view.requests.force_promotion = Some(command.rsplit_once('=').unwrap().1.parse().unwrap());
    let record = decide(Some(&record), &view).record.unwrap();
    assert_eq!(pending(&record).unwrap().kind, ActionKind::Provision(record.assignment.members.clone()));
}

#[test]
fn a_force_that_is_not_needed_does_not_outlast_its_pass() {
    let record = provisioned();
    let mut view = seen(&record, &AddOnStatus::default(), &["a", "b", "c"]);
    view.requests.force_promotion = Some(format!("a@{}", record.assignment.epoch()).parse().unwrap());
    let record = decide(Some(&record), &view).record.unwrap();
    ["a", "b", "c"].iter().for_each(|name| replace_volume(&mut view, name));
    assert!(decide(Some(&record), &view).blockers.iter().any(|it| it.code == Code::DataLost));
}

#[test]
fn a_total_loss_is_found_when_the_new_volumes_report_one_by_one_and_joining_takes_no_action() {
    let (mut record, all) = (provisioned(), ["a", "b", "c"]);
    let mut view = seen(&record, &AddOnStatus::default(), &all);
    desired(&mut view).actions.clear();
    let mut codes = Vec::new();
    for name in all {
        replace_volume(&mut view, name);
        let decision = decide(Some(&record), &view);
        (record, codes) = (decision.record.unwrap(), decision.blockers.iter().map(|it| it.code).collect());
    }
    assert!(codes.contains(&Code::DataLost), "{codes:?}");
}

#[test]
fn a_primary_is_never_told_to_join_itself() {
    let mut view = seen(&provisioned(), &AddOnStatus::default(), &["a", "b", "c"]);
    replace_volume(&mut view, "c");
    let mut record = decide(None, &view).record.unwrap();
    let joins = [ActionKind::Join(id("b")), ActionKind::Join(id("c"))];
    assert_eq!(ordered(&mut record, &["a", "b", "c"]), joins);
}

#[test]
fn accounts_are_set_again_if_a_record_is_rebuilt_without_one_of_its_volumes() {
    let doubts_with = |lost: &[&str]| {
        let mut view = seen(&provisioned(), &AddOnStatus::default(), &["a", "b", "c"]);
        desired(&mut view).accounts.insert("app".into(), Some("digest".into()));
        lost.iter().for_each(|name| replace_volume(&mut view, name));
        decide(None, &view).record.unwrap().assignment.actions().unwrap().in_doubt.clone()
    };
    assert_eq!(doubts_with(&[]), []);
    let account = ActionKind::Account { name: "app".into(), digest: Some("digest".into()) };
    assert!(doubts_with(&["c"]).contains(&account));
}
