//! Reports what the kernel does not let the tracing thread see or do.

use std::io;

use rtrace_ebpf::record::{Lost, cause, kind};
use zerocopy::IntoBytes;

use super::traced::TracedTask;
use crate::ptrace::{record_queue::RecordQueue, rules::Rules};
use rtrace_kernel::{clock, ptrace::CallEntry, status::text_of};
use rtrace_model::{Notice, Record, failure::Failure};

/// Ends the run because ptrace would not `verb` a syscall, unless that is because the task died.
pub fn fail_unless_gone(queue: &RecordQueue, verb: &str, error: io::Error) {
    if error.raw_os_error() != Some(libc::ESRCH) {
        let failure = Failure::new(format!("ptrace cannot {verb} syscalls here: {error}"));
        queue.fail(
            failure
                .remedy("--engine ebpf, or a sandbox that allows every ptrace request")
                .into(),
        );
    }
}

/// Whether the named syscall can turn a process's dumpable flag off.
pub fn may_hide_memory(name: &str) -> bool {
    let name = name.strip_suffix("32").unwrap_or(name);
    matches!(name, "prctl" | "execve" | "execveat")
        || name.starts_with("set") && name.ends_with("id")
}

/// At a syscall's entry: raises a notice if the task's memory has become unreadable. That is a
/// loss too, if the memory decides which calls are shown.
pub fn check_memory(task: &mut TracedTask, entry: &CallEntry, rules: &Rules, queue: &RecordQueue) {
    let stopped = task.identity.stopped();
    if std::mem::replace(&mut task.is_access_known, true) || !stopped.hides_memory(entry) {
        return;
    }
    if rules.picks_by_content {
        let gap = Lost { count: 0 };
        let mut record = Record::about_the_trace(clock::now(), kind::LOST, gap.as_bytes());
        (record.header.flags, record.header.code) = (cause::UNREADABLE, kind::CALL.into());
        queue.send(record.header, record.body);
    }
    let message = format!(
        "{} is not dumpable, so ptrace cannot read its paths, buffers, descriptors or stacks",
        text_of(stopped.0, "comm").trim_end()
    );
    Notice::new("not_dumpable", message)
        .remedy("sudo -E rtrace -u \"$USER\" -- CMD")
        .raise();
}
