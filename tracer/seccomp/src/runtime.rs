//! The calls that a profile must allow although no trace is sure to show them.

use std::collections::BTreeSet;

/// A run that was killed never exits, and one that got no signal never returns from it or restarts
/// a call. The clocks need no call where the vDSO can read them, but do on other machines.
const ALWAYS: &str = "execve exit exit_group restart_syscall rt_sigreturn \
    clock_getres clock_gettime gettimeofday time";
/// What runc cannot do without between loading the filter and its exec, as traced in versions 1.1.5
/// and 1.4.1. crun 1.8.1 calls only `close` there.
const RUNC: &str = "close epoll_ctl fcntl fstat fstatfs futex getdents64 getpid openat openat2 \
    statx write";
/// What Go's scheduler and allocator may call on that thread at any time.
const GO: &str = "epoll_pwait madvise mmap nanosleep rt_sigprocmask sched_yield tgkill";
/// Without `noNewPrivileges`, a runtime must load the filter before it changes user and drops its
/// capabilities.
const PRIVILEGED_RUNC: &str = "capget capset chdir faccessat2 fchown getcwd getppid newfstatat \
    prctl read setgid setgroups setuid";
/// What crun calls there besides. It waits for `crun start` in `pselect6`.
const PRIVILEGED_CRUN: &str = "pselect6 rt_sigaction setresgid setresuid";

/// Which calls to allow for the runtime that starts a container.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum RuntimeCalls {
    /// None: the program loads the filter itself
    None,
    /// The few that runc and crun need for a container with no-new-privileges
    NoNewPrivileges,
    /// Also those with which they change user and drop capabilities
    All,
}

impl RuntimeCalls {
    /// With those that every program may need.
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
