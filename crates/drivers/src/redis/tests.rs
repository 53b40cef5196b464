//! The decisions of self-electing members, from what their servers report.

use ballast_model::{
    Assignment, Circle, Contact, Decider, Endpoint, Heir, Incarnation, MemberId, Move, Office, Password,
    Quorum, Reign, Roster,
};

use super::{
    Charter,
    client::Address,
    cluster::{chores, nodes::Nodes},
    config::Stance,
    info::Info,
    node_id,
    sentinel::{
        self,
        verdict::{Known, Reply, Verdict},
    },
    watched::ruling::{self, Ruling},
};

/// A member is one digit: its name, its incarnation and the end of its address.
fn member(digit: &str) -> MemberId {
    MemberId { name: digit.into(), incarnation: digit.into() }
}

fn address(digit: &str) -> Address {
    Address { host: format!("10.0.0.{digit}"), port: 6379 }
}

fn roster(component: &str, digits: [&str; 2]) -> Roster {
    let contact = |digit: &str| Contact {
        incarnation: digit.into(),
        address: None,
        endpoint: Some(Endpoint { host: address(digit).host, ports: vec![6379, 16379] }),
    };
    Roster {
        component: component.into(),
        known_as: component.into(),
        primary: member(digits[0]),
        size: 2,
        is_yielding: false,
        members: digits.map(|digit| (digit.into(), contact(digit))).into(),
        password: Password::new("x"),
    }
}

/// The group `a` of 1 and 2, beside `b` of 3 and 4.
struct Told {
    me: Incarnation,
    assignment: Assignment,
    circle: Circle,
}

impl Told {
    fn to(me: &str) -> Self {
        let assignment = Assignment {
            agenda: None,
            lineage: "l".into(),
            stamp: Default::default(),
            primary: member("1"),
            office: Office::Held,
            witnesses: Quorum { members: Default::default(), copies: 0 },
            outgoing: Vec::new(),
            members: ["1", "2"].map(|digit| (digit.into(), digit.into())).into(),
            leaseholders: Default::default(),
            suspect_after_ms: 2000,
            paused: false,
            settings: Default::default(),
            decider: Decider::Engine,
            heir: None,
            ensemble: None,
            origin: Default::default(),
        };
        let circle =
            Circle { own: roster("a", ["1", "2"]), linked: vec![roster("b", ["3", "4"])], moves: Vec::new() };
        Self { me: me.into(), assignment, circle }
    }

    fn yielding(mut self) -> Self {
        self.assignment.office = Office::Yielding;
        self.assignment.heir = Some(Heir { member: member("2"), forced: false });
        self
    }

    fn moving(mut self, slots: &str) -> Self {
        self.circle.moves.push(Move {
            from: Some("a".into()),
            to: "b".into(),
            slots: slots.parse().unwrap(),
        });
        self
    }

    fn charter(&self) -> Charter<'_> {
        Charter { me: &self.me, assignment: &self.assignment, circle: &self.circle }
    }

    fn cluster_chores(&self, nodes: &Nodes) -> Vec<chores::Chore> {
        chores::Sight { charter: self.charter(), nodes, info: &Info::default() }.chores()
    }

    fn watched_chore(&self, ruling: &Ruling, stance: Stance) -> Option<ruling::Chore> {
        let (me, info) = (&address(self.me.as_str()), &Info::default());
        ruling::chore(&ruling::Sight {
            charter: self.charter(),
            me,
            info,
            ruling,
            stance,
            is_isolated: false,
        })
    }
}

/// Both shards whole as 1 sees them, with `more` at the end of its own line.
fn nodes(more: &str) -> Nodes {
    let id = |digit: &str| node_id(&digit.into());
    let line = |digit, flags, follows: &str, slots: &str| {
        format!("{} {}@16379 {flags} {follows} 0 0 1 connected {slots}\n", id(digit), address(digit))
    };
    let text = [
        line("1", "myself,master", "-", &format!("0-99 {more}")),
        line("2", "slave", &id("1"), ""),
        line("3", "master", "-", "100-16383"),
        line("4", "slave", &id("3"), ""),
    ];
    Nodes::parse(&text.concat()).unwrap()
}

fn half_moved() -> Nodes {
    nodes(&format!("[99->-{}]", node_id(&"3".into())))
}

#[test]
fn a_whole_cluster_has_no_chores_and_a_member_that_moved_is_met_again() {
    let mut told = Told::to("1");
    assert_eq!(told.cluster_chores(&nodes("")), []);
    told.circle.linked[0].members.get_mut(&"4".into()).unwrap().endpoint.as_mut().unwrap().host =
        "10.0.1.4".into();
    assert_eq!(told.cluster_chores(&nodes("")), [chores::Chore::Meet("4".into())]);
}

#[test]
fn a_giver_finishes_its_half_moved_slots_before_it_hands_over_and_opens_no_more() {
    let told = Told::to("1").moving("50-99").yielding();
    assert_eq!(told.cluster_chores(&half_moved()), [chores::Chore::Send("b".into())]);
    assert_eq!(told.cluster_chores(&nodes("")), [chores::Chore::HandOver("2".into())]);
}

#[test]
fn a_taker_that_is_handing_over_gets_the_rest_of_its_batch_and_no_other() {
    let mut told = Told::to("1").moving("50-99");
    told.circle.linked[0].is_yielding = true;
    assert_eq!(told.cluster_chores(&half_moved()), [chores::Chore::Send("b".into())]);
    assert_eq!(told.cluster_chores(&nodes("")), []);
}

#[test]
fn half_moved_slots_that_no_record_knows_are_finished_before_the_shard_says_what_it_owns() {
    let (nodes, info) = (&half_moved(), &Info::default());
    let slots = |told: Told| chores::Sight { charter: told.charter(), nodes, info }.peer(true, false).slots;
    assert_eq!(Told::to("1").cluster_chores(nodes), [chores::Chore::Send("b".into())]);
    assert_eq!(slots(Told::to("1")), None);
    assert_eq!(slots(Told::to("1").moving("99")), "0-99".parse().ok());
}

/// Of three Sentinels, those that answer: each with its epoch and whom it names.
fn ruling(answers: &[(u64, &str)], replica_priority: u32) -> Ruling {
    let replica = Known {
        id: String::new(),
        address: address("2"),
        is_up: true,
        is_linked: true,
        priority: replica_priority,
    };
    let verdict = |(epoch, named): &(u64, &str)| Verdict {
        epoch: *epoch,
        primary: address(named),
        is_down: false,
        reply: Reply::AsPrimary,
        down_after_ms: 60_000,
        is_undecided: false,
        is_failing_over: false,
        quorum: 2,
        replicas: vec![replica.clone()],
        sentinels: Vec::new(),
    };
    Ruling { verdicts: answers.iter().map(|it| (address("9"), verdict(it))).collect(), bench: 3 }
}

#[test]
fn a_fence_is_lifted_only_by_most_sentinels_and_one_later_epoch_deposes() {
    let (told, fenced) = (Told::to("1"), Stance { is_fenced: true, is_favourite: false });
    let chore = |answers| told.watched_chore(&ruling(answers, 100), fenced);
    assert_eq!(chore(&[(4, "1")]), None);
    assert_eq!(chore(&[(4, "1"), (4, "1")]), Some(ruling::Chore::Take(Stance::default())));
    assert_eq!(chore(&[(4, "1"), (4, "1"), (5, "2")]), Some(ruling::Chore::Follow(address("2"))));
}

#[test]
fn nobody_hands_over_to_a_replica_that_has_not_had_the_data() {
    let told = Told::to("1").yielding();
    let chore = |priority| told.watched_chore(&ruling(&[(4, "1"), (4, "1")], priority), Stance::default());
    assert_eq!(chore(0), None);
    assert!(matches!(chore(1), Some(ruling::Chore::HandOver { .. })));
}

#[test]
fn a_primary_resumes_only_if_it_stopped_cleanly_and_was_not_replaced() {
    let told = Told::to("1");
    let resumes =
        |term, is_whole| ruling(&[(4, "1")], 100).lets_resume(Some(Reign { term, is_whole }), told.charter());
    assert_eq!([resumes(4, true), resumes(4, false), resumes(3, true)], [true, false, false]);
}

#[test]
fn a_sentinel_that_forgot_the_others_just_as_the_primary_went_is_told_of_them_again() {
    let (told, (_, mut verdict)) = (Told::to("1"), ruling(&[(1, "3")], 100).verdicts.remove(0));
    let other = Known { id: node_id(&"2".into()), ..verdict.replicas.remove(0) };
    let chore =
        |verdict: &Verdict| sentinel::chores::chore(verdict, told.charter(), &told.circle.linked[0], true);
    assert_eq!(chore(&verdict), None, "it finds them through the primary");
    verdict.is_down = true;
    assert_eq!(chore(&verdict), Some(sentinel::chores::Chore::Restart));
    verdict.sentinels.push(other);
    assert_eq!(chore(&verdict), None);
}
