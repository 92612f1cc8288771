//! The JSON `process` lines of `--tree`.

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

/// The bytes available to `argv` and `argv_b64` together, so that a line stays under 16 KiB.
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
    members::flag(out, "critical_guess", life.is_guessed);
}

#[rustfmt::skip]
pub fn schema() -> LineSchema {
    line("process", "From --tree: one process. ts is when it started, or when rtrace attached to it", [thread(), vec![
        always("ppid", Integer, "The id of the parent that forked this process; null if it is unknown").or_null(),
        always("argv", list(Word), "The process's last command line, inherited from its parent if it never called exec; null if it is unknown or hidden").or_null(),
        maybe("argv_b64", list(Base64), ""),
        maybe("truncated", list(Word), "The names of the members whose values were truncated"),
        always("execs", Integer, "How many times the process called exec during the trace"),
        always("dur_ns", Integer, "The process's lifetime within the trace; null if its end is unknown").or_null(),
        always("cpu_ns", Integer, "The CPU time of the process's threads within the trace, excluding its children; null if it is unknown").or_null(),
        maybe("status", Integer, "The process's exit status; null if its end is unknown").or_null(),
        maybe("signal", Word, "The signal that killed the process"),
        maybe("core_dumped", Boolean, "The process dumped core"),
        maybe("running", Boolean, "The process was still running when the trace ended"),
        maybe("attached", Boolean, "The process was already running when rtrace attached to it, at ts"),
        always("critical", Boolean, "Whether the process is on the critical path; null if it was dropped to limit memory before the path was known").or_null(),
        maybe("critical_guess", Boolean, "The process is on the critical path only by a guess from timing: nothing was seen to wait for it, or for a process that leads to it"),
    ]].concat())
}
