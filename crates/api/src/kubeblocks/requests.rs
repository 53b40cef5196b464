//! What people ask for with annotations on a `Cluster`.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use ballast_model::Requests;

use super::findings::Findings;
use crate::{
    Blueprint,
    labels::{self, Labels},
};

const DEFAULT_SUSPECT_AFTER_MS: u32 = 2000;
/// After longer, the connections between agents and to the operator have timed out anyway.
const SUSPECT_AFTER_MS: RangeInclusive<u32> = 1000..=10_000;
const DEFAULT_PASSWORD_OVERLAP_SECONDS: u32 = 300;
const PASSWORD_OVERLAP_SECONDS: RangeInclusive<u32> = 0..=86_400;

/// KubeBlocks' annotations that change what a cluster is. Ignoring the first would answer a
/// request for a restore with an empty database.
const UNSUPPORTED: [&str; 2] = ["kubeblocks.io/restore-from-backup", "kubeblocks.io/host-network"];

pub fn requests(annotations: &Labels, findings: &mut Findings) -> Requests {
    for key in
        UNSUPPORTED.into_iter().filter(|key| annotations.get(*key).is_some_and(|value| !value.is_empty()))
    {
        findings.refuse(path(key), "this release of Ballast does not support it");
    }
    Requests {
        paused: parse(annotations, labels::PAUSED, findings).unwrap_or(false),
        switchover: parse(annotations, labels::SWITCHOVER, findings),
        force_promotion: parse(annotations, labels::FORCE_PROMOTION, findings),
        rebuild_record: parse(annotations, labels::REBUILD_RECORD, findings),
        ..Requests::default()
    }
}

pub fn check_addressees(requests: &Requests, blueprint: &Blueprint, findings: &mut Findings) {
    for (key, takeover) in
        [(labels::SWITCHOVER, &requests.switchover), (labels::FORCE_PROMOTION, &requests.force_promotion)]
    {
        if let Some(stray) =
            takeover.as_ref().filter(|it| blueprint.component_of(it.member.as_str()).is_none())
        {
            findings.ignore(path(key), format!("{} is no pod of this cluster", stray.member));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub suspect_after_ms: u32,
    pub password_overlap_seconds: u32,
}

pub fn timing(annotations: &Labels, findings: &mut Findings) -> Timing {
    let mut within = |key, range: RangeInclusive<u32>| {
        let amount = parse(annotations, key, findings)?;
        if !range.contains(&amount) {
            findings.refuse(path(key), format!("it must be from {} to {}", range.start(), range.end()));
        }
        Some(amount)
    };
    Timing {
        suspect_after_ms: within(labels::SUSPECT_AFTER, SUSPECT_AFTER_MS).unwrap_or(DEFAULT_SUSPECT_AFTER_MS),
        password_overlap_seconds: within(labels::PASSWORD_OVERLAP, PASSWORD_OVERLAP_SECONDS)
            .unwrap_or(DEFAULT_PASSWORD_OVERLAP_SECONDS),
    }
}

fn parse<T: FromStr<Err: Display>>(annotations: &Labels, key: &str, findings: &mut Findings) -> Option<T> {
    let text = annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())?;
    text.parse().inspect_err(|error| findings.refuse(path(key), format!("{text:?}: {error}"))).ok()
}

fn path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
