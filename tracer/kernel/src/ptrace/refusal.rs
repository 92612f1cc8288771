//! Explains why ptrace could not attach. The kernel returns the same errno for almost every cause.

use std::{fs, io};

use rustix::{
    process::{getgid, getuid},
    thread::{CapabilitySet, capabilities},
};

use crate::status::TaskStatus;
use rtrace_model::{Tid, failure::Failure};

/// Whether rtrace has `CAP_SYS_PTRACE`. With it, rtrace can trace other users' processes, and
/// set-uid programs keep their privilege while traced.
pub fn may_trace_others() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

/// Works out why attaching to `tid` failed. `is_ours` says whether rtrace started that process.
pub fn explain_refusal(tid: Tid, is_ours: bool, error: &io::Error) -> Failure {
    let what = if is_ours {
        "cannot trace the command with ptrace".into()
    } else {
        format!("cannot attach to {tid}")
    };
    let failure = |cause: &str| Failure::new(format!("{what}: {cause}"));
    let status = TaskStatus::of(tid);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_same = |key, id| status.numbers(key).take(3).all(|theirs| theirs == id);
    let is_same_user = is_same("Uid", getuid().as_raw()) && is_same("Gid", getgid().as_raw());
    match (status.numbers("TracerPid").next(), scope.trim()) {
        (Some(tracer @ 1..), _) => {
            let name = TaskStatus::of(Tid(tracer)).text("Name").to_owned();
            failure(&format!(
                "{name} ({tracer}) is tracing or debugging it, and ptrace allows only one tracer"
            ))
            .remedy("detaching that tracer, or sudo rtrace --engine ebpf, which works alongside it")
        }
        _ if status.has_ended() || error.raw_os_error() == Some(libc::ESRCH) => {
            failure("it has ended").remedy("ps -e, to find a live process")
        }
        (_, "3") => {
            failure("kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot")
                .remedy("sudo rtrace --engine ebpf")
        }
        _ if may_trace_others() => failure(
            "a seccomp filter or a security module forbids ptrace, or it is a kernel thread",
        )
        .remedy("--engine ebpf"),
        _ if !is_same_user => {
            failure("it is another user's, or is set-uid or set-gid").remedy("sudo")
        }
        (_, "2") => failure("kernel.yama.ptrace_scope is 2, which allows only root to use ptrace")
            .remedy("sudo"),
        (_, "1") if !is_ours => failure(
            "kernel.yama.ptrace_scope is 1, which allows tracing only commands that rtrace starts",
        )
        .remedy("sudo, rtrace -- CMD, or sysctl kernel.yama.ptrace_scope=0"),
        _ if is_ours => failure("a seccomp filter or a security module forbids it")
            .remedy("--cap-add SYS_PTRACE, if this is a container"),
        _ => failure(
            "it has capabilities that rtrace lacks or is not dumpable, or a sandbox forbids ptrace",
        )
        .remedy("sudo"),
    }
}
