#![cfg(test)]
//! The rules of the queue. The simulation checks whole requests.

mod progress;
mod shards;
mod world;
mod zalando;

use ballast_api::operations::{DEPENDS_ON, OpsPhase, OpsRequest, Script};
use ballast_plan::operation::{Observed, Write, affected, plan};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

fn request(name: &str, queue_position: u32, phase: OpsPhase) -> OpsRequest {
    let ended = phase.is_final().then_some(Timestamp::UNIX_EPOCH);
    let request = json!({
        "metadata": {"name": name},
        "spec": {"clusterName": "pg", "type": "Stop", "ttlSecondsAfterSucceed": 1},
        "status": {"phase": phase, "ticket": queue_position.to_string(), "completionTimestamp": ended},
    });
    serde_json::from_value(request).unwrap()
}

fn after(dependency: &str, mut request: OpsRequest) -> OpsRequest {
    request.annotations_mut().insert(DEPENDS_ON.into(), dependency.into());
    request
}

/// With no cluster, one whose turn has come says just that.
fn outcome(request: &OpsRequest, sibling: &OpsRequest) -> String {
    match write(request, vec![sibling]) {
        Some(Write::Status(status)) => format!("{:?}: {}", status.phase, status.reason.unwrap()),
        Some(Write::Delete) => "deleted".into(),
        _ => "left".into(),
    }
}

fn write(request: &OpsRequest, siblings: Vec<&OpsRequest>) -> Option<Write> {
    let observed = Observed {
        index: None,
        request,
        siblings,
        cluster: None,
        components: vec![],
        existing: Default::default(),
        catalogue: &Default::default(),
        now: Timestamp::from_second(100).unwrap(),
    };
    plan(&observed).write
}

const ITS_TURN: &str = "Pending: PreconditionUnmet: there is no cluster \"pg\"";

#[test]
fn requests_go_in_the_order_of_their_making_and_a_failed_one_holds_nothing() {
    let (first, second) = (request("z", 9, OpsPhase::Pending), request("a", 10, OpsPhase::Pending));
    assert_eq!(outcome(&first, &second), ITS_TURN);
    assert!(outcome(&second, &first).starts_with("Pending: Queued: it waits for z"));
    assert_eq!(outcome(&second, &request("z", 9, OpsPhase::Failed)), ITS_TURN);
}

#[test]
fn one_that_depends_on_a_later_one_lets_it_pass() {
    let (first, second) =
        (after("b", request("a", 1, OpsPhase::Pending)), request("b", 2, OpsPhase::Pending));
    assert_eq!(outcome(&second, &first), ITS_TURN);
    assert!(outcome(&first, &request("b", 2, OpsPhase::Failed)).starts_with("Cancelled: it depends on b"));
}

#[test]
fn two_that_depend_on_each_other_do_not_wait_for_ever() {
    let [a, b] =
        [("a", "b"), ("b", "a")].map(|(name, other)| after(other, request(name, 1, OpsPhase::Pending)));
    assert!(outcome(&a, &b).starts_with("Cancelled: it depends on itself"));
}

/// Runs the passes that the operator would, until none writes. Returns how many there were.
fn settle(queue: &mut [OpsRequest]) -> usize {
    let due = Vec::from_iter(affected(&Vec::from_iter(queue.iter())).iter().map(|it| it.name_any()));
    let mut has_written = false;
    for name in &due {
        let index = queue.iter().position(|it| it.name_any() == *name).unwrap();
        let siblings = queue.iter().filter(|it| it.name_any() != *name).collect();
        if let Some(Write::Status(status)) = write(&queue[index], siblings) {
            (queue[index].status, has_written) = (Some(*status), true);
        }
    }
    due.len() + if has_written { settle(queue) } else { 0 }
}

#[test]
fn the_end_of_a_request_costs_as_much_in_a_long_queue_as_in_a_short_one() {
    let passes = |length: u32| {
        let mut queue =
            Vec::from_iter((0..length).map(|it| request(&format!("r{it}"), it, OpsPhase::Pending)));
        settle(&mut queue);
        queue[0].status.as_mut().unwrap().phase = OpsPhase::Succeed;
        let passes = settle(&mut queue);
        let reason = |index: usize| queue[index].status.as_ref().unwrap().reason.clone().unwrap();
        assert!(reason(1).contains("there is no cluster"), "{}", reason(1));
        assert_eq!(reason(5), "Queued: it waits for r1");
        assert_eq!(reason(6), "Queued: more than 4 requests for this cluster are ahead of it");
        passes
    };
    assert_eq!(passes(200), passes(10));
}

#[test]
fn one_that_another_depends_on_outlives_its_ttl() {
    let (done, next) = (request("a", 1, OpsPhase::Succeed), request("b", 2, OpsPhase::Pending));
    assert_eq!(outcome(&done, &next), "deleted");
    assert_eq!(outcome(&done, &after("a", next)), "left");
}

/// What a release has stored must open in every later one. Never edit this.
#[test]
fn a_script_of_format_1_opens_whole() {
    let requests = json!({
        "paused": false, "switchover": {"member": "pg-1", "epoch": 3}, "restart": ["pod-uid"],
        "rebuild": {"pg-0": {"claim": "claim-uid", "node": "node1"}},
    });
    let stored = json!({
        "format": 1, "clusterUid": "uid", "written": "2026-12-26T08:00:00Z", "generation": 1,
        "edits": [{"path": ["componentSpecs", "postgresql", "replicas"], "before": 2, "after": 3}],
        "goals": {"pg": {"requests": requests, "members": ["pg-2"], "services": ["pg-public"]}},
        "withdrawn": true, "failure": "why",
    });
    assert_eq!(json!(serde_json::from_value::<Script>(stored.clone()).unwrap()), stored);
}
