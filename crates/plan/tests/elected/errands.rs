//! The order of an add-on's actions.

use ballast_model::addon::{Action, Agenda, Conduct, Deed, Errand, Hook};
use ballast_plan::protocol::Calls;

use super::*;

/// `a` leads. Each member says the same of its actions.
fn seen(record: &Record, conduct: &Conduct, wanted: &[&str]) -> View {
    let peer = |role| {
        let conduct = Some(conduct.clone().into());
        (
            State::Peer(Peer {
                role: Some(role),
                term: 5,
                is_working: true,
                is_electable: true,
                conduct,
                ..Peer::default()
            }),
            None,
        )
    };
    let mut view = view(record, &[Role::Primary, Role::Secondary, Role::Secondary].map(peer));
    let actions =
        [Hook::PostProvision, Hook::MemberJoin, Hook::MemberLeave].map(|it| (it, Action::default()));
    view.family.addon = Some(Calls { actions: actions.into(), ..Calls::default() });
    view.wanted.retain(|name| wanted.contains(&name.as_str()));
    view
}

fn pass(record: &Record, conduct: &Conduct, wanted: &[&str]) -> Decision {
    decide(Some(record), &seen(record, conduct, wanted))
}

fn errand(record: &Record) -> Option<&Errand> {
    record.assignment.agenda.as_ref()?.errand.as_ref()
}

/// The deeds that are ordered, if each works.
fn deeds(record: &mut Record, wanted: &[&str]) -> Vec<Deed> {
    let (mut deeds, mut conduct) = (Vec::new(), Conduct::default());
    loop {
        *record = pass(record, &conduct, wanted).record.unwrap();
        let Some(errand) = errand(record) else { return deeds };
        assert!(conduct.done.replace(errand.stamp) != Some(errand.stamp), "it stays: {errand:?}");
        deeds.push(errand.deed.clone());
    }
}

fn provisioned() -> Record {
    let mut record = record();
    let joined = record.assignment.members.clone();
    record.assignment.agenda = Some(Agenda { is_provisioned: true, joined, ..Agenda::default() }.into());
    record
}

#[test]
fn a_failing_action_is_quoted_and_one_that_has_worked_is_not_ordered_again() {
    let all = ["a", "b", "c"];
    let mut record = pass(&record(), &Conduct::default(), &all).record.unwrap();
    let failures = [(Hook::PostProvision, "`init` exited with code 1".into())].into();
    let decision = pass(&record, &Conduct { failures, ..Conduct::default() }, &all);
    let blocker = decision.blockers.iter().find(|it| it.code == Code::ActionFailed).unwrap();
    assert_eq!(blocker.evidence, "postProvision: `init` exited with code 1");
    assert_eq!(errand(&decision.record.unwrap()), errand(&record));
    assert_eq!(deeds(&mut record, &all), [Deed::Provision(self::record().assignment.members)]);
    assert_eq!(deeds(&mut record, &all), []);
}

#[test]
fn a_member_stays_in_the_record_until_it_has_left_the_engine() {
    let (mut record, staying, leaver) = (provisioned(), ["a", "b"], id("c").name);
    for _ in 0..2 {
        record = pass(&record, &Conduct::default(), &staying).record.unwrap();
        assert!(record.assignment.members.contains_key(&leaver));
    }
    assert_eq!(deeds(&mut record, &staying), [Deed::Leave(leaver.clone())]);
    let record = pass(&record, &Conduct::default(), &staying).record.unwrap();
    assert!(!record.assignment.members.contains_key(&leaver));
}

#[test]
fn a_member_with_a_new_volume_leaves_and_joins_again() {
    let mut record = provisioned();
    record.assignment.agenda.as_mut().unwrap().joined.insert(id("c").name, "lost".into());
    assert_eq!(deeds(&mut record, &["a", "b", "c"]), [Deed::Leave(id("c").name), Deed::Join(id("c"))]);
}

fn break_down(view: &mut View, name: &str) {
    let report = &mut view.heard.get_mut(&id(name).name).unwrap().report;
    report.state = State::Peer(Peer::default());
    report.uptake = Uptake::NeedsRestart(Outstanding { names: vec!["file".into()], in_place: false });
}

#[test]
fn a_primary_that_cannot_hand_over_goes_only_when_another_has_caught_up() {
    let mut record = provisioned();
    record.assignment.agenda.as_mut().unwrap().joined.remove(&id("c").name);
    let mut view = seen(&record, &Conduct::default(), &["b"]);
    view.family.never_hands_over = true;
    assert_eq!(
        errand(&decide(Some(&record), &view).record.unwrap()).unwrap().deed,
        Deed::Leave(id("a").name)
    );
    break_down(&mut view, "b");
    let decision = decide(Some(&record), &view);
    assert!(decision.blockers.iter().any(|it| it.code == Code::SwitchoverWaiting));
    assert_eq!(errand(&decision.record.unwrap()), None);
}

#[test]
fn a_server_that_does_not_work_gets_its_new_files_with_no_primary() {
    let mut view = seen(&record(), &Conduct::default(), &["a", "b", "c"]);
    view.settings.may_restart = true;
    ["a", "b", "c"].iter().for_each(|name| break_down(&mut view, name));
    let restart = decide(Some(&record()), &view).record.unwrap().assignment.settings.restart;
    assert_eq!(restart.unwrap().member, id("a").name);
}

#[test]
fn a_password_that_is_being_set_goes_before_a_change_of_members_unless_it_fails() {
    let pass = |record: &Record, conduct: &Conduct, wanted| {
        let mut view = seen(record, conduct, wanted);
        let calls = view.family.addon.as_mut().unwrap();
        calls.actions.insert(Hook::AccountProvision, Action::default());
        calls.accounts.insert("root".into(), Some("digest".into()));
        decide(Some(record), &view).record.unwrap()
    };
    let begun = pass(&provisioned(), &Conduct::default(), &["a", "b", "c"][..]);
    assert_eq!(errand(&begun).unwrap().deed.hook(), Hook::AccountProvision);
    assert_eq!(errand(&pass(&begun, &Conduct::default(), &["a", "b"])), errand(&begun));
    let failed = Conduct { failures: [(Hook::AccountProvision, "no".into())].into(), ..Conduct::default() };
    assert_eq!(errand(&pass(&begun, &failed, &["a", "b"])).unwrap().deed, Deed::Leave(id("c").name));
}
