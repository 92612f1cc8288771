//! A process of `--tree`, in JSON.

use std::os::unix::process::ExitStatusExt;

use super::{
    event::write_signal_name,
    json::{
        members,
        schema::member::{
            JsonType::{Base64, Boolean, Integer, Word},
            Member, always, list, maybe,
        },
    },
    value::escape,
};
use rtrace_model::{CommandLine, ProcessLife, ProcessOutcome};

/// For `argv` and `argv_b64` together, so that a line stays under 16 KiB.
const ROOM: usize = 12 << 10;
/// A byte takes no more room than this, however it is escaped and parted.
const WORST_GROWTH: usize = 10;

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

pub fn argv(out: &mut Vec<u8>, command: &CommandLine, room: usize) {
    let start = out.len();
    words(out, command, usize::MAX);
    let is_too_long = out.len() - start > room;
    if is_too_long {
        out.truncate(start);
        words(out, command, room / WORST_GROWTH);
    }
    if is_too_long || command.is_cut {
        members::raw(out, "truncated", r#"["argv"]"#);
    }
}

fn words(out: &mut Vec<u8>, command: &CommandLine, most_bytes: usize) {
    let shown = command.words().scan(most_bytes, |left, word| {
        let kept = &word[..word.len().min(left.checked_sub(1)?)];
        *left -= kept.len() + 1;
        Some(kept)
    });
    let mut array = |key, write: fn(&mut Vec<u8>, &[u8])| {
        members::raw(out, key, "[");
        for (index, word) in shown.clone().enumerate() {
            out.extend((index > 0).then_some(b','));
            write(out, word);
        }
        out.push(b']');
    };
    array("argv", |out, word| _ = escape::json_string(out, word));
    if shown.clone().any(|word| str::from_utf8(word).is_err()) {
        array("argv_b64", escape::json_base64);
    }
}

#[rustfmt::skip]
pub fn schema() -> Vec<Member> {
    vec![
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
    ]
}
