//! The syscalls that a profile must allow even if a trace does not show them.

use std::collections::BTreeSet;

/// Syscalls that any program may need. A run that was killed never calls `exit`, and one that got
/// no signal never calls `rt_sigreturn` or `restart_syscall`. Reading a clock needs no syscall
/// where the vDSO can do it, but does on other machines.
const ALWAYS: &str = "execve exit exit_group restart_syscall rt_sigreturn \
    clock_getres clock_gettime gettimeofday time";
/// The syscalls that runc needs between loading the filter and its exec, as traced in versions
/// 1.1.5 and 1.4.1. crun 1.8.1 calls only `close` in that interval.
const RUNC: &str = "close epoll_ctl fcntl fstat fstatfs futex getdents64 getpid openat openat2 \
    statx write";
/// The syscalls that Go's scheduler and allocator may make at any time on runc's filtered thread.
const GO: &str = "epoll_pwait madvise mmap nanosleep rt_sigprocmask sched_yield tgkill";
/// The extra syscalls that runc needs without `noNewPrivileges`. It must then load the filter
/// before it changes user and drops its capabilities.
const PRIVILEGED_RUNC: &str = "capget capset chdir faccessat2 fchown getcwd getppid newfstatat \
    prctl read setgid setgroups setuid";
/// The further syscalls that crun needs without `noNewPrivileges`. It waits for `crun start` in
/// `pselect6`.
const PRIVILEGED_CRUN: &str = "pselect6 rt_sigaction setresgid setresuid";

/// Which calls to allow for the runtime that starts a container.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum RuntimeCalls {
    /// No runtime calls: the program loads the filter itself
    None,
    /// The few calls that runc and crun need for a container with no-new-privileges
    NoNewPrivileges,
    /// Also the calls that runc and crun use to change user and drop capabilities
    All,
}

impl RuntimeCalls {
    /// The runtime's syscalls, together with those that any program may need.
    pub(super) fn names(self) -> BTreeSet<String> {
        let lists = match self {
            Self::None => &[ALWAYS][..],
            Self::NoNewPrivileges => &[ALWAYS, RUNC, GO],
            Self::All => &[ALWAYS, RUNC, GO, PRIVILEGED_RUNC, PRIVILEGED_CRUN],
        };
        let names = lists.iter().flat_map(|list| list.split_whitespace());
        names.map(str::to_owned).collect()
    }
}
