//! Where a group's first data comes from.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::backup::Restore;
use crate::{Import, MemberName, Parameters, Position};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub enum Origin {
    #[default]
    Empty,
    /// Empty too, and made with these options.
    Custom {
        options: Parameters,
    },
    /// It is on the volumes already, where another operator left it.
    Inherited,
    Clone(Source),
    /// It is copied, and goes on following until the spec says otherwise.
    Standby(Source),
    Backup(Box<Restore>),
    /// It is made empty, and then filled from a running server.
    Import(Box<Import>),
}

impl Origin {
    pub fn is_empty(&self) -> bool {
        *self == Self::Empty
    }

    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Clone(source) | Self::Standby(source) => Some(source),
            Self::Empty | Self::Custom { .. } | Self::Inherited | Self::Backup(_) | Self::Import(_) => None,
        }
    }

    pub fn import(&self) -> Option<&Import> {
        match self {
            Self::Import(import) => Some(import),
            _ => None,
        }
    }

    pub fn restore(&self) -> Option<&Restore> {
        match self {
            Self::Backup(restore) => Some(restore),
            _ => None,
        }
    }

    /// The first epoch is then that of the data's log, and not 1.
    pub fn continues_a_log(&self) -> bool {
        matches!(self, Self::Inherited | Self::Clone(_)) || self.restore().is_some_and(|it| it.continues_log)
    }
}

/// A server outside the group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub host: String,
    pub port: u16,
    pub user: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
}

/// What an agent finds on a volume that another operator left.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inspection {
    /// Absent if the volume is empty, or could not be read.
    pub data: Option<InheritedData>,
    pub objections: Vec<(Concern, String)>,
    /// Worth knowing, and no obstacle.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InheritedData {
    /// The same in every copy of one database.
    pub system: String,
    pub end: Position,
    pub was_primary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Concern {
    /// The volume cannot be used as it is.
    Volume,
    /// Its database could not be looked into.
    Catalog,
    Extensions,
    Collation,
}

#[derive(Debug, thiserror::Error)]
#[error("choose from: extensions, collation")]
pub struct NotWaivable;

impl FromStr for Concern {
    type Err = NotWaivable;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Extensions, Self::Collation].into_iter().find(|it| it.to_string() == text).ok_or(NotWaivable)
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The volume that was primary last, or why there is no telling.
pub fn true_primary<'a>(found: &BTreeMap<&'a MemberName, &InheritedData>) -> Result<&'a MemberName, String> {
    let latest = found.iter().max_by_key(|(_, it)| (it.end, it.was_primary));
    let (name, latest) = latest.ok_or("no volume holds a database")?;
    for (other, data) in found.iter().filter(|(other, _)| *other != name) {
        if data.system != latest.system {
            return Err(format!("{other} and {name} hold different databases"));
        }
        if data.was_primary && latest.was_primary && data.end.epoch == latest.end.epoch {
            return Err(format!("{other} and {name} were both primary on timeline {}", data.end.epoch));
        }
    }
    match latest.was_primary {
        true => Ok(name),
        false => {
            Err(format!("{name} has the longest log and was a standby, so its primary's volume is missing"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Epoch;

    fn pick(volumes: &[(&str, u32, u64, bool)]) -> Result<String, String> {
        let volumes = volumes.iter().enumerate().map(|(ordinal, &(system, epoch, offset, was_primary))| {
            let end = Position { epoch: Epoch(epoch), offset };
            (
                MemberName::from(&*format!("m{ordinal}")),
                InheritedData { system: system.into(), end, was_primary },
            )
        });
        true_primary(&volumes.collect::<BTreeMap<_, _>>().iter().collect()).map(ToString::to_string)
    }

    #[test]
    fn the_last_primary_wins_whatever_its_ordinal_or_the_length_of_a_deposed_ones_log() {
        assert_eq!(pick(&[("a", 2, 50, true), ("a", 2, 50, false)]).unwrap(), "m0");
        assert_eq!(pick(&[("a", 1, 90, true), ("a", 2, 50, true), ("a", 2, 40, false)]).unwrap(), "m1");
    }

    #[test]
    fn doubt_is_named_and_never_settled_by_a_guess() {
        for (volumes, words) in [
            (&[("a", 1, 90, true), ("a", 2, 50, false)][..], "volume is missing"),
            (&[("a", 2, 90, true), ("a", 2, 50, true)], "both primary"),
            (&[("a", 1, 90, true), ("b", 1, 50, false)], "different databases"),
            (&[], "no volume"),
        ] {
            assert!(pick(volumes).unwrap_err().contains(words), "{words}");
        }
    }
}
