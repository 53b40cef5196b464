//! The part of a status that every kind shares: a phase, and what stands in the way.

use ballast_model::{Blocker, Code, Severity};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Fits a terminal beside the other columns; `message` has the rest.
const REASON_CHARS: usize = 110;
/// A status that the API server refuses for its size would say nothing at all.
const MOST_BLOCKERS: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Creating,
    Running,
    Updating,
    Stopping,
    Stopped,
    Starting,
    Deleting,
    Abnormal,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[schemars(with = "String")]
    pub phase: Phase,
    /// The first blocker, on one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first blocker in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Everything that is being waited for, root causes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Summary {
    /// Orders the blockers, and dates each from when `previous` first showed it.
    pub fn new(
        generation: Option<i64>,
        phase: Phase,
        mut blockers: Vec<Blocker>,
        previous: &Self,
        now: Timestamp,
    ) -> Self {
        blockers.sort_by(|a, b| (a.severity(), a.code, &a.object).cmp(&(b.severity(), b.code, &b.object)));
        blockers.dedup_by(|a, b| a.is_same_cause(b));
        blockers.truncate(MOST_BLOCKERS);
        for blocker in &mut blockers {
            let earlier = previous.blockers.iter().find(|earlier| earlier.is_same_cause(blocker));
            blocker.since =
                blocker.since.or(earlier.and_then(|earlier| earlier.since)).or(Some(whole_seconds(now)));
        }
        let first = blockers.iter().find(|blocker| blocker.code != Code::FieldIgnored);
        Self {
            observed_generation: generation,
            phase,
            reason: first.map(reason),
            message: first.map(|blocker| format!("{blocker}\nRemedy: {}", blocker.remedy)),
            blockers,
            conditions: Vec::new(),
        }
    }

    pub fn is_true(&self, condition: &str) -> bool {
        self.conditions.iter().any(|it| it.type_ == condition && it.status == "True")
    }

    pub fn worst(&self) -> Option<Severity> {
        self.blockers.iter().map(Blocker::severity).min()
    }
}

fn reason(blocker: &Blocker) -> String {
    let subject =
        if blocker.code == Code::InvalidSpec { blocker.to_string() } else { blocker.evidence.clone() };
    one_line(&format!("{}: {subject}", blocker.code))
}

/// For a column.
pub fn one_line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(REASON_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// The API server keeps no fractions in a condition, and a status that never equals its stored
/// form would be written for ever.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Builds conditions that keep their transition time while their truth is unchanged.
pub struct Conditions<'a> {
    pub previous: &'a Summary,
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    pub fn met(&self, kind: &str, reason: &str) -> Condition {
        self.condition(kind, "True", reason, "")
    }

    pub fn unmet(&self, kind: &str, reason: &str, message: &str) -> Condition {
        self.condition(kind, "False", reason, message)
    }

    /// True if `holds`; otherwise false, with the first blocker's code as the reason, or else the phase.
    pub fn explained(&self, kind: &str, holds: bool, summary: &Summary) -> Condition {
        match summary.blockers.first().filter(|blocker| blocker.severity() != Severity::Notice) {
            _ if holds => self.met(kind, kind),
            Some(blocker) => self.unmet(kind, &blocker.code.to_string(), &blocker.to_string()),
            None => self.unmet(kind, &format!("{:?}", summary.phase), ""),
        }
    }

    fn condition(&self, kind: &str, status: &str, reason: &str, message: &str) -> Condition {
        let unchanged = self.previous.conditions.iter().find(|it| it.type_ == kind && it.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(Time(whole_seconds(self.now)), |it| it.last_transition_time.clone()),
        }
    }
}

/// As [`Summary`], for a kind that has phases of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "P: Default + Deserialize<'de>"))]
#[schemars(bound = "P: Default + Serialize", rename = "Outline")]
pub struct Outline<P> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[schemars(with = "String")]
    pub phase: P,
    /// The first blocker, on one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first blocker in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
}

impl<P> Outline<P> {
    pub fn next(&self, generation: Option<i64>, phase: P, blockers: Vec<Blocker>, now: Timestamp) -> Self {
        let previous = Summary { blockers: self.blockers.clone(), ..Summary::default() };
        let Summary { reason, message, blockers, .. } =
            Summary::new(generation, Phase::default(), blockers, &previous, now);
        Self { observed_generation: generation, phase, reason, message, blockers }
    }
}
