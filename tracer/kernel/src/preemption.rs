//! Whether the kernel preempts eBPF programs on tracepoints. While one task is preempted in a program,
//! the kernel skips that program for every other task on the CPU.

use std::{fs, sync::LazyLock};

use super::{pseudo_fs::PseudoFs, version::LinuxVersion as Linux};

/// Whether programs are preempted on the tracepoints that fire under no lock, the syscalls' aside.
pub fn reaches_tracepoints() -> bool {
    is_on_from(Linux(7, 0, 0))
}

pub fn reaches_syscall_tracepoints() -> bool {
    is_on_from(Linux(7, 2, 0))
}

fn is_on_from(first: Linux) -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| {
        // Lockdown hides the mode in use. Then the one that was asked for at boot is the best guess.
        let debugfs = PseudoFs::mount("debugfs");
        let modes = debugfs.and_then(|it| fs::read_to_string(it.root().join("sched/preempt")).ok());
        let said = modes.or_else(|| fs::read_to_string("/proc/cmdline").ok());
        !said.is_some_and(|text| says_off(&text))
    });
    Linux::running().is_some_and(|running| running >= first) && *IS_ON
}

/// Whether debugfs's list of modes, or the kernel's command line, picks a mode that does not preempt.
fn says_off(text: &str) -> bool {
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
            assert_eq!(super::says_off(text), is_off, "{text}");
        }
    }
}
