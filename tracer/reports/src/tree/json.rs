//! A process of `--tree`, in JSON.

use std::os::unix::process::ExitStatusExt;

use super::process::{ProcessLife, ProcessOutcome};
use rtrace_format::{
    event::write_signal_name,
    json::{
        argv,
        member_schema::{
            JsonType::{Base64, Boolean, Integer, Word},
            LineSchema, always, list, maybe,
        },
        members,
    },
    schema::{line, thread},
};

/// For `argv` and `argv_b64` together, so that a line stays under 16 KiB.
const ROOM: usize = 12 << 10;

pub fn members(out: &mut Vec<u8>, life: &ProcessLife) {
    members::optional(out, "ppid", life.parent.map(|pid| pid.0));
    match &life.command {
        Some(command) => argv(out, command, ROOM),
        None => members::raw(out, "argv", "null"),
    }
    members::number(out, "execs", life.execs);
    let has_end = life.outcome != ProcessOutcome::Unknown;
    members::time(out, "dur_ns", has_end.then(|| life.lifetime()));
    members::time(out, "cpu_ns", life.cpu);
    match life.outcome {
        ProcessOutcome::Ended(status) => {
            match status.signal() {
                Some(signal) => {
                    members::quoted(out, "signal", |out| write_signal_name(out, signal as u32))
                }
                None => members::optional(out, "status", status.code()),
            }
            members::flag(out, "core_dumped", status.core_dumped());
        }
        ProcessOutcome::Running => members::flag(out, "running", true),
        ProcessOutcome::Unknown => members::raw(out, "status", "null"),
    }
    members::flag(out, "attached", life.is_found);
    let critical = match life.is_critical {
        Some(true) => "true",
        Some(false) => "false",
        None => "null",
    };
    members::raw(out, "critical", critical);
}

#[rustfmt::skip]
pub fn schema() -> LineSchema {
    line("process", "From --tree: a process, which began at ts", [thread(), vec![
        always("ppid", Integer, "The process that forked it").or_null(),
        always("argv", list(Word), "Its last command line, which is its parent's until it execs").or_null(),
        maybe("argv_b64", list(Base64), ""),
        maybe("truncated", list(Word), "The values that were cut"),
        always("execs", Integer, "How many execs it made in the trace"),
        always("dur_ns", Integer, "Its lifetime within the trace").or_null(),
        always("cpu_ns", Integer, "Its threads' CPU time within the trace, without its children's").or_null(),
        maybe("status", Integer, "Its exit status; null if its end is not known").or_null(),
        maybe("signal", Word, "Or the signal that killed it"),
        maybe("core_dumped", Boolean, "It dumped core"),
        maybe("running", Boolean, "It had not ended when the trace did"),
        maybe("attached", Boolean, "It was running before it was followed, which began at ts"),
        always("critical", Boolean, "It is on the critical path").or_null(),
    ]].concat())
}
