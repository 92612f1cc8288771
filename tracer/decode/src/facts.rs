//! Decodes the records that describe a process. Each function returns `None` for a damaged record.

use rtrace_ebpf::{
    exit_wakeup::ExitWakeup,
    record::{COMMAND_LINE_ROOM, CommandLine, CpuTime, command_flag, cpu_time},
};

use rtrace_model::{Abi, CpuReading, Nanos, Pid, ProcessFact, Record, Tid, Words};
use rtrace_syscall::name_of;

/// The syscalls from which an exit wakes a task only if it is waiting for a child. A shell's `wait`
/// sleeps in `rt_sigsuspend`, and a `clone` sleeps only as `vfork` does.
const CHILD_WAITS: [&str; 7] = [
    "wait4",
    "waitid",
    "rt_sigsuspend",
    "rt_sigtimedwait",
    "vfork",
    "clone",
    "clone3",
];

pub fn command_line<'a>(record: &Record<'a>) -> Option<ProcessFact<'a>> {
    let (CommandLine { parent, .. }, rest) = record.split()?;
    let (pid, whole) = (Pid(record.header.task.pid), record.header.code as usize);
    let bytes = &rest[..rest.len().min(whole).min(COMMAND_LINE_ROOM)];
    let is_cut = bytes.len() < whole;
    let words = Words { bytes, is_cut };
    Some(match record.header.flags & command_flag::FOUND {
        0 => ProcessFact::Runs { pid, words },
        _ => ProcessFact::Found {
            pid,
            parent: (parent != 0).then_some(Pid(parent)),
            words,
        },
    })
}

pub fn cpu_time(record: &Record<'_>) -> Option<ProcessFact<'static>> {
    let (CpuTime { nanos }, _) = record.split()?;
    Some(ProcessFact::CpuTime {
        pid: Pid(record.header.task.pid),
        tid: Tid(record.header.task.tid),
        total: Nanos(nanos),
        when: match record.header.flags {
            cpu_time::FIRST => CpuReading::First,
            cpu_time::LAST => CpuReading::Last,
            cpu_time::SETTLED => CpuReading::Settled,
            _ => return None,
        },
    })
}

pub fn exit_wakeup(record: &Record<'_>, abi: Abi) -> Option<ProcessFact<'static>> {
    let (ExitWakeup { pid, call }, _) = record.split()?;
    Some(ProcessFact::ExitWoke {
        pid: Pid(record.header.task.pid),
        waiter: Pid(pid),
        was_waiting_for_child: CHILD_WAITS.contains(&&*name_of(abi, call)),
    })
}
