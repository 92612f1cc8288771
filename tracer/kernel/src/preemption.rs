//! Detects whether eBPF programs on tracepoints can be preempted. While one task is preempted
//! inside a program, the kernel skips that program for every other task on the CPU.

use std::{fs, sync::LazyLock};

use super::{pseudo_fs::PseudoFs, version::LinuxVersion as Linux};

/// Whether programs can be preempted on tracepoints that fire with no lock held, other than the
/// syscall tracepoints.
pub fn reaches_tracepoints() -> bool {
    preempts_since(Linux(7, 0, 0))
}

pub fn reaches_syscall_tracepoints() -> bool {
    preempts_since(Linux(7, 2, 0))
}

fn preempts_since(first: Linux) -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| {
        // Lockdown hides the active mode in debugfs. The kernel's command line is then the best
        // guess.
        let debugfs = PseudoFs::mount("debugfs");
        let modes = debugfs.and_then(|it| fs::read_to_string(it.root().join("sched/preempt")).ok());
        let said = modes.or_else(|| fs::read_to_string("/proc/cmdline").ok());
        !said.is_some_and(|text| disables_preemption(&text))
    });
    Linux::running().is_some_and(|running| running >= first) && *IS_ON
}

/// Whether `text` selects a mode without kernel preemption. It is either the list of modes from
/// debugfs or the kernel's command line.
fn disables_preemption(text: &str) -> bool {
    let mut modes = text.split_whitespace().filter_map(|word| {
        let in_use = word.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        in_use.or(word.strip_prefix("preempt="))
    });
    matches!(modes.next_back(), Some("none" | "voluntary"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_mode_that_is_known_not_to_preempt_is_off() {
        for (text, is_off) in [
            ("none (voluntary) full \n", true),
            ("none voluntary full (lazy) \n", false),
            ("quiet preempt=none ro\n", true),
            ("preempt=none preempt=full\n", false),
            ("quiet ro\n", false),
        ] {
            assert_eq!(super::disables_preemption(text), is_off, "{text}");
        }
    }
}
