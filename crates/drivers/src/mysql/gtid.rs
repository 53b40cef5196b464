//! Sets of global transaction identifiers.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr};

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is neither a UUID nor a set of GTIDs")]
pub struct Malformed(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid(pub u128);

impl FromStr for Uuid {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let bits = u128::from_str_radix(&text.replace('-', ""), 16);
        bits.map(Self).map_err(|_| Malformed(text.into()))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        formatter.write_str(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }
}

/// By source and tag. The ranges are in order, and neither touch nor are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gtids(BTreeMap<(Uuid, String), Vec<Range<u64>>>);

impl Gtids {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sources(&self) -> impl Iterator<Item = Uuid> {
        self.0.keys().map(|(source, _)| *source)
    }

    pub fn count(&self, counts: impl Fn(Uuid) -> bool) -> u64 {
        let counted = self.0.iter().filter(|((source, _), _)| counts(*source)).flat_map(|(_, ranges)| ranges);
        counted.fold(0, |sum, range| sum.saturating_add(range.end - range.start))
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn with(&self, other: &Self) -> Self {
        let mut union = self.clone();
        for (key, ranges) in &other.0 {
            union.0.entry(key.clone()).or_default().extend(ranges.iter().cloned());
        }
        union.normalized()
    }

    pub fn without(&self, other: &Self) -> Self {
        let rest = self.0.iter().map(|(key, ranges)| {
            let holes = other.0.get(key).map_or(&[][..], Vec::as_slice);
            (key.clone(), ranges.iter().flat_map(|range| around(range, holes)).collect())
        });
        Self(rest.collect()).normalized()
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    fn normalized(mut self) -> Self {
        for ranges in self.0.values_mut() {
            ranges.retain(|range| !range.is_empty());
            ranges.sort_by_key(|range| range.start);
            ranges.dedup_by(|next, kept| {
                let touches = next.start <= kept.end;
                if touches {
                    kept.end = kept.end.max(next.end);
                }
                touches
            });
        }
        self.0.retain(|_, ranges| !ranges.is_empty());
        self
    }
}

/// Some of the parts may be empty.
fn around(range: &Range<u64>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let starts = [0].into_iter().chain(holes.iter().map(|hole| hole.end));
    let ends = holes.iter().map(|hole| hole.start).chain([u64::MAX]);
    starts.zip(ends).map(|(start, end)| start.max(range.start)..end.min(range.end)).collect()
}

/// Also reads `gtid_owned`, which has a thread after each number.
impl FromStr for Gtids {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let mut set = Self::default();
        for group in text.split(',').map(str::trim).filter(|group| !group.is_empty()) {
            let mut parts = group.split(':');
            let (source, mut tag) = (parts.next().unwrap_or_default().parse()?, "");
            for part in parts {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = part;
                    continue;
                }
                let numbers = part.split('#').next().unwrap_or(part);
                let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
                let (Ok(first), Ok(last)) = (first.parse(), last.parse::<u64>()) else {
                    return Err(Malformed(group.into()));
                };
                set.0.entry((source, tag.to_owned())).or_default().push(first..last.saturating_add(1));
            }
        }
        Ok(set.normalized())
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((source, tag), ranges)) in self.0.iter().enumerate() {
            write!(formatter, "{}{source}", if index == 0 { "" } else { "," })?;
            if !tag.is_empty() {
                write!(formatter, ":{tag}")?;
            }
            ranges.iter().try_for_each(|range| write!(formatter, ":{}-{}", range.start, range.end - 1))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> Gtids {
        text.parse().unwrap()
    }

    #[test]
    fn sets_are_added_and_subtracted() {
        assert_eq!(set("a:1-3:7").with(&set("a:4-5,\nb:1")), set("a:1-5:7,b:1"));
        assert_eq!(set("a:1-10,b:1").without(&set("a:1:4-5:9-20,b:1-2,c:1")), set("a:2-3:6-8"));
        assert_eq!(set("a:1-10,b:1").shared_with(&set("a:8-12")), set("a:8-10"));
        assert!(set("a:1-10").contains(&set("")) && !set("a:1-4:6").contains(&set("a:5")));
    }

    #[test]
    fn tags_and_owners_are_understood_and_nonsense_is_not() {
        assert_eq!(set("a:1-2:load:1-3").without(&set("a:1-9")), set("a:load:1-3"));
        assert_eq!(set("a:7#12:8#13").count(|_| true), 2);
        assert_eq!(set(&set("a:1-2:load:5,b:1").to_string()), set("a:1-2:load:5,b:1"));
        assert!("a:1-x".parse::<Gtids>().is_err() && "x:1".parse::<Gtids>().is_err());
    }

    proptest::proptest! {
        #[test]
        fn any_set_that_is_read_prints_as_itself(text in "([0-9a-f]{1,32}(:([a-z]{1,3}|[0-9]{1,20}(-[0-9]{1,20})?)){0,4},?){0,3}") {
            if let Ok(set) = text.parse::<Gtids>() {
                assert_eq!(set.to_string().parse::<Gtids>().unwrap(), set);
            }
        }
    }
}
