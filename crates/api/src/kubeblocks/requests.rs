//! What people ask for with annotations on a `Cluster`.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use ballast_model::Requests;

use super::findings::Findings;
use crate::labels::{self, Labels};

const DEFAULT_SUSPECT_AFTER_MS: u32 = 2000;
/// After longer, the connections between agents and to the operator have timed out anyway.
const SUSPECT_AFTER_MS: RangeInclusive<u32> = 1000..=10_000;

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

pub fn suspect_after_ms(annotations: &Labels, findings: &mut Findings) -> u32 {
    let millis = parse(annotations, labels::SUSPECT_AFTER, findings).unwrap_or(DEFAULT_SUSPECT_AFTER_MS);
    if !SUSPECT_AFTER_MS.contains(&millis) {
        let (least, most) = SUSPECT_AFTER_MS.into_inner();
        findings.refuse(path(labels::SUSPECT_AFTER), format!("it must be from {least} to {most}"));
    }
    millis
}

fn parse<T: FromStr<Err: Display>>(annotations: &Labels, key: &str, findings: &mut Findings) -> Option<T> {
    let text = annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())?;
    text.parse().inspect_err(|error| findings.refuse(path(key), format!("{text:?}: {error}"))).ok()
}

fn path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
