#![cfg(test)]
//! When a move ends and when a shard may go. The simulation checks these together.

use ballast_model::{Move, ShardingRecord};
use ballast_protocol::shards::{Giver, Shard, decide};

/// The last is leaving. `?` has no primary to say what it owns.
fn shards(owned: [&str; 3]) -> Vec<Shard> {
    let shard = |(name, slots): (&str, &str)| Shard {
        name: name.into(),
        leaving: name == "c",
        slots: slots.parse().ok(),
    };
    ["a", "b", "c"].into_iter().zip(owned).map(shard).collect()
}

fn moving() -> ShardingRecord {
    let moves = vec![Move { from: Some("c".into()), to: "b".into(), slots: "16000-16383".parse().unwrap() }];
    ShardingRecord { moves, ..ShardingRecord::default() }
}

#[test]
fn a_move_holds_everything_up_until_its_giver_has_let_go() {
    for owned in [["0-8191", "8192-16383", "16383"], ["0-8191", "8192-16383", "?"], ["0-8191", "?", ""]] {
        assert_eq!(decide(&moving(), &shards(owned)).record, moving(), "{owned:?}");
    }
}

#[test]
fn slots_that_were_lost_on_the_way_are_given_out_afresh() {
    let record = decide(&moving(), &shards(["0-8191", "8192-16099", ""])).record;
    assert_eq!(record.moves, [Move { from: None, to: "b".into(), slots: "16100-16383".parse().unwrap() }]);
    assert!(record.retired.is_empty());
}

#[test]
fn a_shard_is_retired_only_when_the_others_own_every_slot() {
    let cases = [
        (["0-8191", "8192-16383", ""], true),
        (["0-8191", "8192-16383", "?"], true),
        (["", "", "?"], true),
        (["0-8191", "8192-16382", "?"], false),
        (["0-8191", "8192-16383", "16383"], false),
        (["0-8191", "?", ""], false),
    ];
    for (owned, is_retired) in cases {
        let record = decide(&ShardingRecord::default(), &shards(owned)).record;
        assert_eq!(record.retired == ["c"], is_retired, "{owned:?}");
    }
}

/// `c` in [`moving`], with these slots in its status.
fn giver(published: &str) -> Giver {
    Giver { planned: moving().moves, published: published.parse().ok() }
}

#[test]
fn a_shard_may_make_a_move_until_its_slots_are_gone_and_not_when_they_come_back() {
    let cases = [
        ("15000-16383", false, "15000-16383", true),
        ("15000-16383", true, "?", true),
        ("15000-16383", false, "?", false),
        ("15000-16383", true, "15000-15999", false),
        ("15000-15999", false, "15000-16383", false),
    ];
    for (published, is_stored, owned, may_move) in cases {
        let stored = if is_stored { moving().moves } else { Vec::new() };
        let moves = giver(published).moves(&stored, owned.parse().ok().as_ref());
        assert_eq!(moves == moving().moves, may_move, "{published}, {is_stored}, {owned}");
    }
}

#[test]
fn the_end_of_a_move_is_published_only_once_the_agents_have_dropped_it() {
    let (giver, left) = (giver("15000-16383"), "15000-15999".parse().unwrap());
    assert_eq!(giver.slots(&left, None), giver.published);
    assert_eq!(giver.slots(&left, Some(&moving().moves)), giver.published);
    assert_eq!(giver.slots(&left, Some(&[])), Some(left));

    let midway = "15000-16100".parse().unwrap();
    assert_eq!(giver.slots(&midway, None), Some(midway));
}
