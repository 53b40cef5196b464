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

#[cfg(test)]
mod tests {
    use super::*;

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
