//! What a release has stored must open in every later one. Add to these; never edit them.

use ballast_model::backup::gateway::{Caller, Reply, Request};
use ballast_protocol::{
    Assignment, Record,
    ensemble::{Ensemble, JoinRecord},
    messages::{Diagnostics, Heartbeat, HeartbeatAck, Hello, ToAgent, ToOperator},
};
use ballast_released::opens_whole;
use serde_json::{Value, json};

#[test]
fn a_record_of_format_1_opens_whole() {
    let member = |name: &str| json!({"name": name, "incarnation": "00000000000000a1"});
    let stored = json!({
        "format": 1,
        "assignment": {
            "lineage": "00000000000000ff",
            "stamp": {"made": 1798228800, "epoch": 4, "revision": 17},
            "primary": member("pg-0"),
            "office": "Vacant",
            "witnesses": {"members": [member("pg-1")], "copies": 1},
            "outgoing": [{"members": [member("pg-1")], "copies": 0}],
            "members": {"pg-0": "00000000000000a1", "pg-1": "00000000000000a1"},
            "leaseholders": [member("pg-0")],
            "suspectAfterMs": 2000,
            "paused": false,
        },
        "election": {"cause": "Requested", "since": "2026-12-25T20:00:00Z", "favourite": "pg-1"},
        "successions": [{"at": "2026-12-25T19:00:00Z", "epoch": 3, "from": "pg-1", "to": "pg-0", "cause": "ServerDown"}],
    });
    let record: Record = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(record).ok(), Some::<Value>(stored));
}

#[test]
fn an_ensemble_of_format_1_opens_whole() {
    let join_token = json!({"made": 1798228800, "epoch": 1, "revision": 3});
    let entry = |origin: &str| {
        let holder =
            json!({"incarnation": "00000000000000a1", "ticket": join_token, "origin": origin, "number": 4});
        json!({"name": "zk-0", "id": "4", "votes": true, "holder": holder})
    };
    let stranger = json!({"name": "10.0.0.1", "id": null, "votes": false, "holder": null});
    for change in ["Enrol", "Promote", "Remove", "Tidy"] {
        let stored = json!({
            "seats": [entry("Founds"), entry("Joins"), entry("Seconds"), entry("Recovers"), stranger],
            "begun": join_token,
            "seatsGiven": 4,
            "fixed": ["zk-0"],
            "change": {change: "4"},
            "inDoubt": "4",
        });
        let ensemble: Ensemble = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(ensemble).ok(), Some(stored));
    }
}

/// Old agents go on running, so this also shows that they are still sent all that they were.
#[test]
fn every_message_of_the_first_release_opens_whole() {
    assert!(opens_whole::<Hello>("wire/hello.jsonl").iter().all(|it| it.capabilities.is_empty()));
    opens_whole::<ToOperator>("wire/to-operator.jsonl");
    opens_whole::<ToAgent>("wire/to-agent.jsonl");
    opens_whole::<Heartbeat>("wire/beat.jsonl");
    opens_whole::<HeartbeatAck>("wire/echo.jsonl");
    opens_whole::<Diagnostics>("wire/vitals.jsonl");
    opens_whole::<Caller>("wire/gateway-caller.jsonl");
    opens_whole::<Request>("wire/gateway-request.jsonl");
    opens_whole::<Reply>("wire/gateway-reply.jsonl");
}

#[test]
fn the_join_record_of_the_first_release_opens_whole() {
    assert!(opens_whole::<JoinRecord>("volumes/seat.jsonl")[0].has_run);
}

#[test]
fn an_assignment_is_still_the_same_after_an_agent_of_the_first_release_has_stored_it() {
    let as_stored = json!({
        "lineage": "00000000000000ff",
        "stamp": {"made": 1798228800, "epoch": 1, "revision": 3},
        "primary": {"name": "sentinel-0", "incarnation": "00000000000000a1"},
        "office": "Held",
        "decider": "Engine",
        "witnesses": {"members": [], "copies": 0},
        "members": {},
        "suspectAfterMs": 2000,
    });
    let with = |field: &str| {
        let mut json = as_stored.clone();
        json[field] = true.into();
        serde_json::from_value::<Assignment>(json).unwrap()
    };
    let (held, sent) = (serde_json::from_value::<Assignment>(as_stored.clone()).unwrap(), with("leaderless"));
    assert_ne!(held, sent);
    assert!(held.is_same_as(&sent));
    assert!(!held.is_same_as(&with("paused")));
}
