//! Whether the kernel has killed something in this container for want of memory.

use std::fs;

/// Of cgroup v2 and v1.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

pub fn kills() -> u64 {
    let count = |text: String| text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    COUNTERS.iter().find_map(|path| count(fs::read_to_string(path).ok()?)).unwrap_or(0)
}
