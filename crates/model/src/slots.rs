//! The parts that a sharded engine's keys are split into, and their moves between shards.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Format;

const WORDS: usize = Slots::COUNT / 64;

/// A set of slots. Written `0-5460,6000`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Slots(Box<[u64; WORDS]>);

impl Slots {
    pub const COUNT: usize = 16384;

    pub fn all() -> Self {
        Self(Box::new([u64::MAX; WORDS]))
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains(&self, slot: u16) -> bool {
        self.0.get(usize::from(slot / 64)).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u16> {
        (0..Self::COUNT as u16).filter(|slot| self.contains(*slot))
    }

    pub fn lowest(&self, count: usize) -> Self {
        self.iter().take(count).collect()
    }

    pub fn with(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    pub fn among(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        sets.into_iter().fold(Self::default(), |all, set| all.with(set))
    }

    pub fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
        for slot in self.iter() {
            match ranges.last_mut() {
                Some(range) if range.end() + 1 == slot => *range = *range.start()..=slot,
                _ => ranges.push(slot..=slot),
            }
        }
        ranges
    }

    fn combine(&self, other: &Self, rule: fn(u64, u64) -> u64) -> Self {
        Self(Box::new(std::array::from_fn(|index| rule(self.0[index], other.0[index]))))
    }
}

impl Default for Slots {
    fn default() -> Self {
        Self(Box::new([0; WORDS]))
    }
}

impl FromIterator<u16> for Slots {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut set = Self::default();
        for slot in slots {
            set.0.get_mut(usize::from(slot / 64)).into_iter().for_each(|word| *word |= 1 << (slot % 64));
        }
        set
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a slot or a range of slots")]
pub struct MalformedSlots(String);

impl FromStr for Slots {
    type Err = MalformedSlots;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let slot = |text: &str| text.parse().ok().filter(|slot| usize::from(*slot) < Self::COUNT);
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let ends: Option<(u16, u16)> = slot(first).zip(slot(last));
            ends.map(|(first, last)| first..=last).ok_or_else(|| MalformedSlots(text.into()))
        };
        let ranges: Vec<_> = text.split_terminator(',').map(range).collect::<Result<_, _>>()?;
        Ok(ranges.into_iter().flatten().collect())
    }
}

impl TryFrom<String> for Slots {
    type Error = MalformedSlots;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Slots> for String {
    fn from(slots: Slots) -> Self {
        slots.to_string()
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |range: RangeInclusive<u16>| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        formatter.pad(&self.ranges().into_iter().map(range).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{self}]")
    }
}

/// Shards are named by their Components.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Absent for slots that nobody has owned yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub to: String,
    pub slots: Slots,
}

/// The cluster planner's durable memory of one sharding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardingRecord {
    pub format: Format<1>,
    /// Each is finished before any other is planned: until then a slot's keys may be on both sides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// Shards that own nothing, are given nothing more, and are being deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_read_back_as_they_are_written() {
        for text in ["", "0", "0-5460,6000,16383"] {
            assert_eq!(text.parse::<Slots>().unwrap().to_string(), text);
        }
        assert!("16384".parse::<Slots>().is_err());
        assert_eq!(Slots::all().without(&"5-16383".parse().unwrap()).lowest(3).to_string(), "0-2");
    }
}
