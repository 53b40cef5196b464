//! What a release has stored must open in every later one. Add to these; never edit them.

use ballast_model::{
    Record,
    backup::gateway::{Caller, Reply, Request},
    ensemble::{Ensemble, SeatMemo},
    protocol::{Beat, Echo, Hello, ToAgent, ToOperator, Vitals},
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
    let ticket = json!({"made": 1798228800, "epoch": 1, "revision": 3});
    let seat = |origin: &str| {
        let holder =
            json!({"incarnation": "00000000000000a1", "ticket": ticket, "origin": origin, "number": 4});
        json!({"name": "zk-0", "id": "4", "votes": true, "holder": holder})
    };
    let stranger = json!({"name": "10.0.0.1", "id": null, "votes": false, "holder": null});
    for change in ["Enrol", "Promote", "Remove", "Tidy"] {
        let stored = json!({
            "seats": [seat("Founds"), seat("Joins"), seat("Seconds"), seat("Recovers"), stranger],
            "begun": ticket,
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
    opens_whole::<Beat>("wire/beat.jsonl");
    opens_whole::<Echo>("wire/echo.jsonl");
    opens_whole::<Vitals>("wire/vitals.jsonl");
    opens_whole::<Caller>("wire/gateway-caller.jsonl");
    opens_whole::<Request>("wire/gateway-request.jsonl");
    opens_whole::<Reply>("wire/gateway-reply.jsonl");
}

#[test]
fn the_seat_file_of_the_first_release_opens_whole() {
    assert!(opens_whole::<SeatMemo>("volumes/seat.jsonl")[0].has_run);
}
