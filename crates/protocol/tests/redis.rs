#![cfg(test)]
//! The decisions of self-electing Redis members, from what their servers report.

use std::time::Duration;

use ballast_model::{Incarnation, MemberId, Move, Password};
use ballast_protocol::{
    GroupMembers, GroupState,
    elected::{
        ElectedPhase, ElectedState,
        redis::{
            Membership, SentinelView, node_id,
            nodes::{Nodes, PodPorts},
            watched::{RoleConfig, SentinelQuorum, Watch},
            *,
        },
    },
    *,
};

const PORTS: PodPorts = PodPorts { clients: 6379, members: 6379, bus: 16379 };

/// A member is one digit: its name, its incarnation and the end of its address.
fn member(digit: &str) -> MemberId {
    MemberId { name: digit.into(), incarnation: digit.into() }
}

fn address(digit: &str) -> Address {
    Address { host: format!("10.0.0.{digit}"), port: 6379 }
}

fn group(component: &str, digits: [&str; 2]) -> GroupMembers {
    let contact = |digit: &str| Contact {
        incarnation: digit.into(),
        address: None,
        endpoint: Some(Endpoint { host: address(digit).host, ports: vec![6379, 16379] }),
    };
    GroupMembers {
        component: component.into(),
        known_as: component.into(),
        primary: member(digits[0]),
        size: 2,
        is_switching_over: false,
        members: digits.map(|digit| (digit.into(), contact(digit))).into(),
        password: Password::new("x"),
    }
}

/// The group `a` of 1 and 2, beside `b` of 3 and 4.
struct Told {
    me: Incarnation,
    assignment: Assignment,
    address_book: AddressBook,
}

impl Told {
    fn to(me: &str) -> Self {
        let assignment = Assignment {
            lineage: "l".into(),
            version: Default::default(),
            members: ["1", "2"].map(|digit| (digit.into(), digit.into())).into(),
            settings: Default::default(),
            origin: Default::default(),
            upgrade: None,
            import: None,
            as_source: None,
            paused: false,
            suspect_after_ms: 2000,
            state: GroupState::Elected(ElectedState::serving(member("1"))),
        };
        let address_book = AddressBook {
            own: group("a", ["1", "2"]),
            linked: vec![group("b", ["3", "4"])],
            moves: Vec::new(),
        };
        Self { me: me.into(), assignment, address_book }
    }

    fn switching_over(mut self) -> Self {
        self.assignment.state = GroupState::Elected(ElectedState {
            primary: member("1"),
            phase: ElectedPhase::SwitchingOver(member("2")),
        });
        self
    }

    fn moving(mut self, slots: &str) -> Self {
        self.address_book.moves.push(Move {
            from: Some("a".into()),
            to: "b".into(),
            slots: slots.parse().unwrap(),
        });
        self
    }

    fn membership(&self) -> Membership<'_> {
        Membership { me: &self.me, assignment: &self.assignment, address_book: &self.address_book }
    }

    fn cluster_remediations(&self, nodes: &Nodes) -> Vec<cluster::Remediation> {
        cluster::Observation { membership: self.membership(), nodes, info: &Info::default(), ports: PORTS }
            .remediations()
    }

    fn watched_remediation(
        &self,
        sentinels: &SentinelQuorum,
        role_config: RoleConfig,
    ) -> Option<watched::Remediation> {
        Watch::default().observe(watched::Observation {
            membership: self.membership(),
            info: &Info::default(),
            sentinels,
            role_config,
            last_primacy: None,
            now: Duration::ZERO,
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
fn a_whole_cluster_needs_nothing_and_a_member_that_moved_is_met_again() {
    let mut told = Told::to("1");
    assert_eq!(told.cluster_remediations(&nodes("")), []);
    told.address_book.linked[0].members.get_mut(&"4".into()).unwrap().endpoint.as_mut().unwrap().host =
        "10.0.1.4".into();
    assert_eq!(told.cluster_remediations(&nodes("")), [cluster::Remediation::Meet("4".into())]);
}

#[test]
fn a_giver_finishes_its_half_moved_slots_before_it_hands_over_and_opens_no_more() {
    let told = Told::to("1").moving("50-99").switching_over();
    assert_eq!(told.cluster_remediations(&half_moved()), [cluster::Remediation::Send("b".into())]);
    assert_eq!(told.cluster_remediations(&nodes("")), [cluster::Remediation::SwitchOver("2".into())]);
}

#[test]
fn a_taker_that_is_handing_over_gets_the_rest_of_its_batch_and_no_other() {
    let mut told = Told::to("1").moving("50-99");
    told.address_book.linked[0].is_switching_over = true;
    assert_eq!(told.cluster_remediations(&half_moved()), [cluster::Remediation::Send("b".into())]);
    assert_eq!(told.cluster_remediations(&nodes("")), []);
}

#[test]
fn half_moved_slots_that_no_record_knows_are_finished_before_the_shard_says_what_it_owns() {
    let (nodes, info) = (&half_moved(), &Info::default());
    let slots = |told: Told| {
        cluster::Observation { membership: told.membership(), nodes, info, ports: PORTS }
            .peer(true, false)
            .slots()
            .cloned()
    };
    assert_eq!(Told::to("1").cluster_remediations(nodes), [cluster::Remediation::Send("b".into())]);
    assert_eq!(slots(Told::to("1")), None);
    assert_eq!(slots(Told::to("1").moving("99")), "0-99".parse().ok());
}

/// Of three Sentinels, those that answer: each with its epoch and whom it names.
fn sentinels(answers: &[(u64, &str)], replica_priority: u32) -> SentinelQuorum {
    let replica = Known {
        id: String::new(),
        address: address("2"),
        is_up: true,
        is_linked: true,
        priority: replica_priority,
    };
    let view = |(epoch, named): &(u64, &str)| SentinelView {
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
    SentinelQuorum {
        views: answers.iter().map(|it| (address("9"), view(it))).collect(),
        size: 3,
        silence: None,
    }
}

#[test]
fn a_fence_is_lifted_only_by_most_sentinels_and_one_later_epoch_deposes() {
    let (told, fenced) = (Told::to("1"), RoleConfig { is_fenced: true, is_preferred: false });
    let remediation = |answers| told.watched_remediation(&sentinels(answers, 100), fenced);
    assert_eq!(remediation(&[(4, "1")]), None);
    assert_eq!(remediation(&[(4, "1"), (4, "1")]), Some(watched::Remediation::Apply(RoleConfig::default())));
    assert_eq!(
        remediation(&[(4, "1"), (4, "1"), (5, "2")]),
        Some(watched::Remediation::Follow(address("2")))
    );
}

#[test]
fn a_primary_that_resumed_unasked_stops_once_it_hears_of_a_successor() {
    let remediation = |epoch| {
        Watch::default().observe(watched::Observation {
            membership: Told::to("1").membership(),
            info: &Info::default(),
            sentinels: &sentinels(&[(epoch, "8"), (epoch, "8")], 100),
            role_config: RoleConfig::FENCED,
            last_primacy: Some(LastPrimacy { term: 4, stopped_cleanly: false }),
            now: Duration::ZERO,
        })
    };
    // In its own epoch, the address that they watch is its former one.
    assert_eq!([remediation(4), remediation(5)], [None, Some(watched::Remediation::Stop)]);
}

#[test]
fn nobody_hands_over_to_a_replica_that_has_not_had_the_data() {
    let told = Told::to("1").switching_over();
    let remediation = |priority| {
        told.watched_remediation(&sentinels(&[(4, "1"), (4, "1")], priority), RoleConfig::default())
    };
    assert_eq!(remediation(0), None);
    assert!(matches!(remediation(1), Some(watched::Remediation::SwitchOver { .. })));
}

#[test]
fn a_primary_resumes_only_if_it_stopped_cleanly_and_was_not_replaced() {
    let told = Told::to("1");
    let resumes = |term, stopped_cleanly| {
        sentinels(&[(4, "1")], 100)
            .lets_resume(Some(LastPrimacy { term, stopped_cleanly }), told.membership())
    };
    assert_eq!([resumes(4, true), resumes(4, false), resumes(3, true)], [true, false, false]);
}

#[test]
fn a_sentinel_that_forgot_the_others_just_as_the_primary_went_is_told_of_them_again() {
    let (told, (_, mut view)) = (Told::to("1"), sentinels(&[(1, "3")], 100).views.remove(0));
    let other = Known { id: node_id(&"2".into()), ..view.replicas.remove(0) };
    let remediation = |view: &SentinelView| {
        sentinel::remediation(view, told.membership(), &told.address_book.linked[0], true)
    };
    assert_eq!(remediation(&view), None, "it finds them through the primary");
    view.is_down = true;
    assert_eq!(remediation(&view), Some(sentinel::Remediation::Restart));
    view.sentinels.push(other);
    assert_eq!(remediation(&view), None);
}

#[test]
fn a_shards_replica_that_dials_its_primarys_old_address_is_told_to_replicate_it_again() {
    let (told, Nodes { me: mut primary, mut others }) = (Told::to("2"), nodes(""));
    let mut me = others.remove(0);
    (primary.is_myself, me.is_myself) = (false, true);
    others.push(primary);
    let nodes = Nodes { me, others };
    let remediations = |dialled| {
        let info = Info { primary: Some(address(dialled)), ..Info::default() };
        cluster::Observation { membership: told.membership(), nodes: &nodes, info: &info, ports: PORTS }
            .remediations()
    };
    assert_eq!(remediations("1"), []);
    assert_eq!(remediations("9"), [cluster::Remediation::Replicate(node_id(&"1".into()))]);
}
