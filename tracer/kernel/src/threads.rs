//! rtrace's own threads, named so that `top -H` tells them apart.

use std::thread::Builder;

pub const CANNOT_START: &str = "cannot start a thread";
pub const PANICKED: &str = "a thread has panicked";

pub fn named(job: &str) -> Builder {
    Builder::new().name(format!("rtrace-{job}"))
}

/// At least 1.
pub fn usable_cpus() -> usize {
    rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count().max(1) as usize)
}
