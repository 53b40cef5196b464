//! The clock that the agent's leases and deadlines go by.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since boot. Unlike `Instant`, it counts while the machine is suspended, as a lease must.
pub fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}
