//! How full a member's volume is.

use std::fmt;

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
const WARN_FROM_PERCENT: u64 = 80;
/// Coarse, so that a volume at rest changes no report.
const STEP_PERCENT: u64 = 5;

/// Reported only for a volume that is worth a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fullness {
    pub percent: u64,
    pub total_bytes: u64,
    /// Only the reserve is left, and the server refuses writes.
    pub is_full: bool,
}

impl Fullness {
    /// A volume that was full stays so until twice the reserve is free, or it would flap.
    pub fn of(free_bytes: u64, total_bytes: u64, before: Option<Self>) -> Option<Self> {
        let percent = (total_bytes.saturating_sub(free_bytes) * 100).checked_div(total_bytes)?;
        let reserve = (total_bytes / 20).clamp(24 * MIB, 2048 * MIB);
        let is_full = free_bytes < reserve * if before.is_some_and(|it| it.is_full) { 2 } else { 1 };
        let is_warned = percent + if before.is_some() { 2 } else { 0 } >= WARN_FROM_PERCENT;
        (is_full || is_warned).then_some(Self {
            percent: percent - percent % STEP_PERCENT,
            total_bytes,
            is_full,
        })
    }
}

impl fmt::Display for Fullness {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "at least {}% of its volume's {} MiB are used",
            self.percent,
            self.total_bytes / MIB
        )
    }
}

/// A little more than the bytes in use. It stays as it was while that is near enough, so that it seldom changes a report.
pub fn about_used(used_bytes: u64, before: Option<u64>) -> u64 {
    before
        .filter(|it| (used_bytes..=used_bytes + used_bytes / 4).contains(it))
        .unwrap_or(used_bytes + used_bytes / 10)
}

/// The folders that hold most of a volume's data, largest first, each with its share of the volume in percent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LargestFolders(Vec<(String, u64)>);

impl LargestFolders {
    const MOST: usize = 3;

    pub fn of(sizes: impl IntoIterator<Item = (String, u64)>, total_bytes: u64) -> Self {
        let share = |(name, bytes): (String, u64)| {
            let percent = (bytes * 100).checked_div(total_bytes)?;
            (percent >= STEP_PERCENT).then_some((name, percent - percent % STEP_PERCENT))
        };
        let mut shares = Vec::from_iter(sizes.into_iter().filter_map(share));
        shares.sort_by_key(|(_, percent)| std::cmp::Reverse(*percent));
        shares.truncate(Self::MOST);
        Self(shares)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// As an aside, to follow a [`Fullness`].
impl fmt::Display for LargestFolders {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = Vec::from_iter(self.0.iter().map(|(name, percent)| format!("{percent}% in {name}")));
        if self.is_empty() { Ok(()) } else { write!(formatter, " ({})", shares.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_folders_are_named() {
        let sizes =
            [("small", 30), ("log", 240), ("tables", 570)].map(|(name, bytes)| (name.to_owned(), bytes));
        assert_eq!(LargestFolders::of(sizes, 1000).to_string(), " (55% in tables, 20% in log)");
        assert_eq!(
            [about_used(1000, None), about_used(1050, Some(1100)), about_used(1200, Some(1100))],
            [1100, 1100, 1320]
        );
    }

    #[test]
    fn a_volume_warns_then_is_full_and_does_not_flap() {
        let of = |free: u64, before| Fullness::of(free * MIB, 1000 * MIB, before);
        assert_eq!(of(210, None), None);
        assert_eq!(of(170, None).map(|it| (it.percent, it.is_full)), Some((80, false)));
        let full = of(40, None);
        assert!(of(90, full).unwrap().is_full);
        assert!(!of(110, full).unwrap().is_full);
    }
}
