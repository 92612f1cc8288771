//! Decodes the records that describe a process. Each function returns `None` for a damaged record.

use rtrace_ebpf::record::{COMMAND_LINE_ROOM, CommandLine, CpuTime, command_flag, cpu_time};

use rtrace_model::{CpuReading, Nanos, Pid, ProcessFact, Record, Tid, Words};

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
