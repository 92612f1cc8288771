//! The `why` and `deadlock` lines of JSON.

use rtrace_format::{
    account::json as account_json,
    json::{
        JsonStream, argv,
        member_schema::{
            JsonType,
            JsonType::{Base64, Boolean, Integer, Word},
            LineSchema, Member, always, list, maybe,
        },
        shared_schema::{causes, meanwhile},
    },
    schema::{circumstances, line, thread},
    stack,
};
use rtrace_model::{Diagnosis, ReportPart, TimeAccount};

/// Bytes for the account itself, so that a `why` line with some frames stays under 16 KiB.
const ACCOUNT_ROOM: usize = 13 << 10;
const ARGV_ROOM: usize = 4 << 10;

pub fn account_line(
    out: &mut Vec<u8>,
    stream: &mut JsonStream,
    part: &ReportPart<'_, TimeAccount>,
) {
    let (start, account) = (out.len(), part.body);
    stream.line(
        out,
        part.wall,
        "why",
        part.task,
        &account_json::members(account),
    );
    out.truncate(out.len() - "}\n".len());
    if let Some(command) = &account.command {
        argv(out, command, ARGV_ROOM);
    }
    account_json::causes(out, account, ACCOUNT_ROOM.saturating_sub(out.len() - start));
    if let Some(frames) = part.stack {
        stack::json(out, frames, start, true);
    }
    out.extend_from_slice(b"}\n");
}

/// Writes a line for each deadlock. The rest of the diagnosis is in the earlier `why` lines.
pub fn deadlock_lines(
    out: &mut Vec<u8>,
    stream: &mut JsonStream,
    part: &ReportPart<'_, Diagnosis>,
) {
    for cycle in &part.body.deadlocks {
        stream.line(
            out,
            part.wall,
            "deadlock",
            None,
            &account_json::deadlock(cycle),
        );
    }
}

#[rustfmt::skip]
fn account() -> Vec<Member> {
    let stall = [vec![always("ns", Integer, "Its length")], meanwhile()].concat();
    vec![
        always("wall_ns", Integer, "Its time in the trace: the sum of the next three"),
        always("cpu_ns", Integer, "On a CPU"),
        always("blocked_ns", Integer, "Blocked"),
        always("runq_ns", Integer, "Waiting for a CPU"),
        always("user_ns", Integer, "Running its own code"),
        always("kernel_ns", Integer, "Running in syscalls and minor faults"),
        always("major_fault_ns", Integer, "In major faults, running or blocked"),
        maybe("max_runq_ns", Integer, "Its longest wait for a CPU"),
        maybe("stall", JsonType::Object(stall), "The longest that its event loop went without polling"),
        maybe("argv", list(Word), "Its process's last command line"),
        maybe("argv_b64", list(Base64), ""),
        always("idle", Boolean, "It only waited, in calls that are there to wait for work"),
        maybe("waiting", Boolean, "It only waited, and may be stuck or idle"),
        always("causes", causes(), "The largest first; they add up to wall_ns"),
    ]
}

#[rustfmt::skip]
pub fn schema() -> Vec<LineSchema> {
    vec![
        line("why", "From --why: where a thread's time went", [thread(), account(), circumstances()].concat()),
        line("deadlock", "From --why: threads that wait for one another", vec![
            always("tids", list(Integer), "Each waits for the next, and the last for the first; at most 1,500"),
            always("threads", Integer, "How many there are"),
        ]),
    ]
}
