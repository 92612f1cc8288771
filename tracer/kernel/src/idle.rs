//! How much the CPUs have had nothing to do.

use std::fs;

use rtrace_model::Nanos;

/// The total idle time of the CPUs that this thread may run on. `None` without `/proc/stat`.
pub fn idle_time() -> Option<Nanos> {
    let allowed = rustix::thread::sched_getaffinity(None).ok()?;
    let text = fs::read_to_string("/proc/stat").ok()?;
    // procfs does not keep the CPUs' numbers, which have gaps when some are offline.
    let idle_ticks = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        let cpu = cpu
            .parse()
            .ok()
            .filter(|it| *it < rustix::thread::CpuSet::MAX_CPU)?;
        let idle_and_io_wait = times.split(' ').skip(3).take(2);
        (allowed.is_set(cpu)).then(|| idle_and_io_wait.flat_map(str::parse::<u64>).sum::<u64>())
    };
    let ticks = text.lines().filter_map(idle_ticks).reduce(|a, b| a + b)?;
    Some(Nanos(ticks * (1_000_000_000 / procfs::ticks_per_second())))
}
