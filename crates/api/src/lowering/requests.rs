//! What people ask for with annotations on a cluster.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use ballast_protocol::{Requests, appointed::CutOver};
use k8s_openapi::jiff::SignedDuration;

use super::findings::Findings;
use crate::{
    Blueprint, Lifetimes, MoveIn,
    labels::{self, Labels},
};

/// After longer, the connections between agents and to the operator have timed out anyway.
const SUSPECT_AFTER_MS: RangeInclusive<u32> = 1000..=10_000;
const DEFAULT_PASSWORD_OVERLAP_SECONDS: u32 = 300;
const PASSWORD_OVERLAP_SECONDS: RangeInclusive<u32> = 0..=86_400;

const HOST_NETWORK: &str = "kubeblocks.io/host-network";

pub fn requests(annotations: &Labels, findings: &mut Findings) -> Requests {
    if annotations.get(HOST_NETWORK).is_some_and(|value| !value.is_empty()) {
        findings.refuse(path(HOST_NETWORK), "this release of Ballast does not support it");
    }
    Requests {
        paused: parse(annotations, labels::PAUSED, findings).unwrap_or(false),
        switchover: parse(annotations, labels::SWITCHOVER, findings),
        force_promotion: parse(annotations, labels::FORCE_PROMOTION, findings),
        rebuild_record: parse(annotations, labels::REBUILD_RECORD, findings),
        restart_before: parse(annotations, labels::RESTART, findings),
        cut_over: cut_over(annotations, findings),
        ..Requests::default()
    }
}

/// The later of the two counts.
fn cut_over(annotations: &Labels, findings: &mut Findings) -> Option<CutOver> {
    let kinds = [(labels::FORCE_CUT_OVER, true), (labels::CUT_OVER, false)].into_iter();
    let asked = kinds
        .filter_map(|(key, is_forced)| Some(CutOver { at: parse(annotations, key, findings)?, is_forced }));
    asked.max_by_key(|it| it.at)
}

pub fn check_addressees(requests: &Requests, blueprint: &Blueprint, findings: &mut Findings) {
    for (key, promotion) in
        [(labels::SWITCHOVER, &requests.switchover), (labels::FORCE_PROMOTION, &requests.force_promotion)]
    {
        if let Some(stray) =
            promotion.as_ref().filter(|it| blueprint.component_of(it.member.as_str()).is_none())
        {
            findings.ignore(path(key), format!("{} is no pod of this cluster", stray.member));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub suspect_after_ms: u32,
    pub password_overlap_seconds: u32,
    pub lifetimes: Lifetimes,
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
        suspect_after_ms: within(labels::SUSPECT_AFTER, SUSPECT_AFTER_MS)
            .unwrap_or(crate::ComponentSpec::DEFAULT_SUSPECT_AFTER_MS),
        password_overlap_seconds: within(labels::PASSWORD_OVERLAP, PASSWORD_OVERLAP_SECONDS)
            .unwrap_or(DEFAULT_PASSWORD_OVERLAP_SECONDS),
        lifetimes: lifetimes(annotations, findings),
    }
}

fn lifetimes(annotations: &Labels, findings: &mut Findings) -> Lifetimes {
    let mut of = |key| {
        let lifetime: SignedDuration = parse(annotations, key, findings)?;
        if !Lifetimes::ALLOWED.contains(&lifetime) {
            return findings.give_up(path(key), "it must be from 1m to 876000h");
        }
        Some(lifetime)
    };
    let usual = Lifetimes::default();
    Lifetimes {
        certificate: of(labels::CERTIFICATE_LIFETIME).unwrap_or(usual.certificate),
        authority: of(labels::AUTHORITY_LIFETIME).unwrap_or(usual.authority),
    }
}

pub fn move_in(annotations: &Labels, findings: &mut Findings) -> Option<MoveIn> {
    let is_dry_run = match annotations.get(labels::MOVE_IN)?.trim() {
        "" | "false" => return None,
        "true" => false,
        "check" => true,
        other => {
            return findings
                .give_up(path(labels::MOVE_IN), format!("{other:?} is no mode; choose from: check, true"));
        }
    };
    let waived =
        annotations.get(labels::MOVE_IN_DESPITE).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let despite = waived.filter(|word| !word.is_empty()).filter_map(|word| {
        word.parse()
            .inspect_err(|error| findings.refuse(path(labels::MOVE_IN_DESPITE), format!("{word:?}: {error}")))
            .ok()
    });
    Some(MoveIn { is_dry_run, despite: despite.collect() })
}

pub fn parse<T: FromStr<Err: Display>>(
    annotations: &Labels,
    key: &str,
    findings: &mut Findings,
) -> Option<T> {
    let text = annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())?;
    text.parse().inspect_err(|error| findings.refuse(path(key), format!("{text:?}: {error}"))).ok()
}

pub fn path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
