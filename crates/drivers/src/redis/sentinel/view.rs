//! Asking one Sentinel about the group that it watches.

use std::collections::BTreeMap;

use ballast_protocol::elected::redis::{Address, Known, Reply, SentinelView};

use crate::redis::{Error, Result, client::Client};

type Fields = BTreeMap<String, String>;

/// Sentinel's own flag comes only after `down-after-milliseconds`, which is long while the primary is there.
const LONGEST_PING_MS: u64 = 2000;

fn has(fields: &Fields, flag: &str) -> bool {
    fields.get("flags").is_some_and(|flags| flags.split(',').any(|it| it == flag))
}

fn number(fields: &Fields, name: &str) -> u64 {
    fields.get(name).and_then(|it| it.parse().ok()).unwrap_or(0)
}

fn reply(fields: &Fields) -> Reply {
    match () {
        () if fields.get("role-reported").is_some_and(|it| it == "slave") => Reply::AsReplica,
        () if has(fields, "disconnected") || number(fields, "last-ping-sent") > 0 => Reply::Pending,
        () => Reply::AsPrimary,
    }
}

fn address(fields: &Fields) -> Option<Address> {
    Some(Address { host: fields.get("ip")?.clone(), port: fields.get("port")?.parse().ok()? })
}

fn known(fields: &Fields) -> Option<Known> {
    Some(Known {
        id: fields.get("runid")?.clone(),
        address: address(fields)?,
        is_up: !has(fields, "s_down")
            && !has(fields, "disconnected")
            && number(fields, "last-ping-sent") < LONGEST_PING_MS,
        is_linked: fields.get("master-link-status").is_some_and(|it| it == "ok"),
        priority: fields.get("slave-priority").and_then(|it| it.parse().ok()).unwrap_or(0),
    })
}

pub async fn primary(client: &Client, name: &str) -> Result<Address> {
    let (host, port) = client.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name]).await?;
    Ok(Address { host, port })
}

pub async fn ask(client: &Client, name: &str) -> Result<SentinelView> {
    let mut pipeline = redis::pipe();
    for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS"] {
        pipeline.cmd("SENTINEL").arg(question).arg(name);
    }
    let (watched, (host, port), replicas, sentinels): (Fields, _, Vec<Fields>, Vec<Fields>) =
        client.ask_all(&pipeline).await?;
    // Between a promotion and the end of the failover, the flags are still the former primary's.
    let (primary, is_failing_over) = (Address { host, port }, has(&watched, "failover_in_progress"));
    let is_same = address(&watched).as_ref() == Some(&primary);
    let missing = || Error::Unexpected("Sentinel's answer lacks its epoch or its quorum".into());
    Ok(SentinelView {
        epoch: watched.get("config-epoch").and_then(|it| it.parse().ok()).ok_or_else(missing)?,
        quorum: watched.get("quorum").and_then(|it| it.parse().ok()).ok_or_else(missing)?,
        is_down: is_same && has(&watched, "s_down"),
        reply: reply(&watched),
        down_after_ms: number(&watched, "down-after-milliseconds"),
        is_undecided: is_same && is_failing_over,
        is_failing_over,
        primary,
        replicas: replicas.iter().filter_map(known).collect(),
        sentinels: sentinels.iter().filter_map(known).collect(),
    })
}
