//! Kernel bugs that rtrace can avoid only by capturing less, and the releases that have them.
//! docs/kernels.md also lists the bugs that rtrace works around on every kernel.

use std::ops::Range;

use super::version::LinuxVersion as Linux;
use rtrace_model::failure::Failure;

pub struct KernelBug {
    /// The affected releases. The exclusive end of each range is the first release with the fix.
    releases: &'static [Range<Linux>],
    /// What the bug can do. This fills the first gap in "Linux 6.1.0 ..., so ...".
    harm: &'static str,
    /// What rtrace gives up to avoid the bug. This fills the second gap.
    workaround: &'static str,
}

/// With `HARDENED_USERCOPY`, reading user memory takes `vmap_area_lock`, which deadlocks if this
/// CPU already holds the lock. The same releases can crash on a direct load from a bad address in
/// an eBPF program that has subprograms.
pub const READS_TAKE_A_LOCK: KernelBug = KernelBug {
    releases: &[
        Linux(5, 19, 0)..Linux(6, 1, 36),
        Linux(6, 2, 0)..Linux(6, 3, 10),
    ],
    harm: "can deadlock if eBPF reads a program's memory with interrupts off",
    workaround: "eBPF stacks for samples, waits, signals and tracepoints follow only frame pointers, and lack Python's frames",
};

/// On x86-64, the kernel's walk of user frame pointers reads the task's uprobe state, which is
/// freed while the task exits.
pub const EXIT_FREES_PROBE_STATE: KernelBug = KernelBug {
    releases: if cfg!(target_arch = "x86_64") {
        &[
            Linux(6, 1, 113)..Linux(6, 1, 131),
            Linux(6, 6, 55)..Linux(6, 6, 83),
            Linux(6, 10, 14)..Linux(6, 12, 19),
            Linux(6, 13, 0)..Linux(6, 13, 7),
        ]
    } else {
        &[]
    },
    harm: "can crash if it follows the frame pointers of a probed thread that is exiting",
    workaround: "samples from perf events are unwound only as far as the copied part of the stack",
};

impl KernelBug {
    /// Whether the running kernel has this bug. A kernel whose version cannot be read is assumed to
    /// have the fix.
    pub fn is_here(&self) -> bool {
        Linux::running().is_some_and(|running| self.fix_for(running).is_some())
    }

    /// Describes the bug and what rtrace gives up to avoid it. `None` if the running kernel is not
    /// affected.
    pub fn explain(&self) -> Option<Failure> {
        let running = Linux::running()?;
        let (
            fix,
            Self {
                harm, workaround, ..
            },
        ) = (self.fix_for(running)?, self);
        let failure = Failure::new(format!("Linux {running} {harm}, so {workaround}"));
        Some(failure.remedy(format!("Linux {fix} or later")))
    }

    fn fix_for(&self, version: Linux) -> Option<Linux> {
        Some(self.releases.iter().find(|it| it.contains(&version))?.end)
    }
}

/// Fails if the running kernel has one of these bugs. No release has more than one.
pub(crate) fn check() -> Result<(), Failure> {
    let mut found = [READS_TAKE_A_LOCK, EXIT_FREES_PROBE_STATE].into_iter();
    found.find_map(|bug| bug.explain()).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_in_one_series_does_not_cover_the_next() {
        for (version, fix) in [
            (Linux(5, 14, 0), None),
            (Linux(6, 1, 35), Some(Linux(6, 1, 36))),
            (Linux(6, 1, 36), None),
            (Linux(6, 2, 16), Some(Linux(6, 3, 10))),
            (Linux(6, 4, 0), None),
        ] {
            assert_eq!(READS_TAKE_A_LOCK.fix_for(version), fix, "{version}");
        }
    }
}
