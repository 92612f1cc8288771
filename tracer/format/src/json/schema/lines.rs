//! Every type of line, and its members. docs/json.md lists the same ones, and a test holds both to
//! what is really written. An event's own members are described beside the code that writes them.

use std::collections::BTreeMap;

use super::{
    member::{
        JsonType::{self, Base64, Boolean, Integer, Real, Word},
        LineSchema, Member, always, exact, list, maybe, objects,
    },
    shared::{causes, meanwhile, stack},
};
use crate::{event, process};
use rtrace_model::EventType;
use rtrace_syscall::shape;

/// What every line has.
#[rustfmt::skip]
pub(super) fn envelope() -> Vec<Member> {
    vec![
        always("ts", JsonType::Time, "When the event began: RFC 3339, UTC, nine digits"),
        always("seq", Integer, "Counts up by one from 0, across rotated files"),
        always("type", Word, "The type of line"),
        maybe("run", Word, "The id of this run of rtrace: on start lines, and on all with --identify"),
        maybe("host", Word, "The machine's name: on start lines, and on all with --identify"),
        exact("host"),
        maybe("tags", JsonType::Tags, "From --tag"),
    ]
}

#[rustfmt::skip]
fn thread() -> Vec<Member> {
    vec![
        always("pid", Integer, "The process, as ps shows it beside rtrace"),
        always("tid", Integer, "The thread"),
        always("comm", Word, "The thread's name"),
        exact("comm"),
        maybe("container", Word, "The id of its container"),
        maybe("ns_pid", Integer, "The process's id in its own pid namespace, if that is another"),
        maybe("ns_tid", Integer, "The thread's id there"),
    ]
}

/// What any event may have.
#[rustfmt::skip]
fn circumstances() -> Vec<Member> {
    [vec![
        maybe("truncated", list(Word), "The values that were cut"),
        maybe("unreadable", list(Word), "The values that could not be read, and are null"),
    ], stack()].concat()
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

fn line(name: &'static str, about: &'static str, members: Vec<Member>) -> LineSchema {
    LineSchema {
        name,
        about,
        members: [envelope(), members].concat(),
    }
}

/// A line about something that a thread did.
fn event(event_type: &EventType) -> Option<LineSchema> {
    let (about, own) = event::schema(*event_type)?;
    let mut thread = thread();
    if *event_type == EventType::Probe {
        thread = thread.into_iter().map(Member::optional).collect();
    }
    let members = [thread, own, circumstances()].concat();
    Some(line(event_type.name(), about, members))
}

/// The `args` of each call, by its name.
pub fn calls() -> BTreeMap<&'static str, JsonType> {
    let args = |row| JsonType::decoded("", &shape::of_call(row));
    rtrace_syscall::all()
        .map(|row| (row.name, args(row)))
        .collect()
}

#[rustfmt::skip]
pub fn lines() -> Vec<LineSchema> {
    let perhaps_thread = || thread().into_iter().map(Member::optional).collect();
    let mut start = line("start", "The first line of the stream, and of each file", vec![
        always("schema", Integer, "1"),
        always("kernel", Word, "Its release, as uname -r gives it"),
        maybe("engine", Word, "How calls were captured: ebpf or ptrace"),
    ]);
    start.members.iter_mut().for_each(|member| member.is_required |= matches!(&*member.key, "run" | "host"));
    let events = EventType::ALL.iter().filter_map(event);
    let others = [
        line("why", "From --why: where a thread's time went", [thread(), account(), circumstances()].concat()),
        line("deadlock", "From --why: threads that wait for one another", vec![
            always("tids", list(Integer), "Each waits for the next, and the last for the first; at most 1,500"),
            always("threads", Integer, "How many there are"),
        ]),
        line("process", "From --tree: a process, which began at ts", [thread(), process::schema()].concat()),
        line("lost", "Events that are missing from the stream", vec![
            always("kind", Word, "The type of line that was lost, or task for a task that could not be followed"),
            always("count", Integer, "How many"),
            always("cause", Word, "full, rate_limit, interrupted, unfollowed, unpaired; skipped, for which count is an upper bound; throttled, for which it is an estimate; or cut_off, for which it is not known, and 0"),
        ]),
        line("summary", "From -c and -C: one call's totals; with --per-thread, in one thread", [perhaps_thread(), vec![
            maybe("kind", Word, "For what is no syscall: function, request, vm_exit or probe. A probe's hits take no time"),
            maybe("protocol", Word, "Of requests"),
            maybe("role", Word, "Likewise"),
            maybe("injected", Boolean, "Some of the calls were tampered with"),
            always("name", Word, "The call; syscall_other for all numbers that have no name, after the first 4096"),
            maybe("abi", Word, "Its ABI, if that is not the machine's own"),
            always("calls", Integer, "How many returned"),
            always("errors", Integer, "How many of those failed"),
            always("errnos", objects(vec![
                always("errno", Word, "The error"),
                always("count", Integer, "How often"),
            ]), "The errors, the most frequent first"),
            always("wall_ns", Integer, "Their wall time in all"),
            always("median_ns", Integer, "Within a sixteenth of the true value"),
            always("p99_ns", Integer, "Likewise"),
            always("max_ns", Integer, "The longest call"),
            maybe("interval_ns", Integer, "With --interval: the length of the period, which began at ts"),
        ]].concat()),
        line("counter", "From rtrace stat; with --per-thread, for one thread", [perhaps_thread(), vec![
            always("event", Word, "The perf event"),
            always("value", Integer, "The count; nanoseconds for clocks; null if it was not counted").or_null(),
            maybe("reason", Word, "Why it is null"),
            maybe("remedy", Word, "What would help"),
            maybe("unit", Word, "Of value, after it is multiplied by scale"),
            maybe("scale", Real, "What to multiply value by"),
            always("dur_ns", Integer, "The length of the run, or of the interval"),
            maybe("enabled_ns", Integer, "How long the counter was enabled"),
            maybe("running_ns", Integer, "How much of that it really counted"),
            maybe("scaled", Boolean, "value is estimated from that part"),
            maybe("from_usage", Boolean, "value comes from getrusage, not from perf"),
            maybe("metric", Real, "A rate or ratio made from it").or_null(),
            maybe("metric_unit", Word, "What that is"),
            maybe("runs", Integer, "With -r: of how many runs value is the mean"),
            maybe("spread_percent", Real, "With -r: the standard error of that mean").or_null(),
        ]].concat()),
        line("end", "The last line", vec![
            always("events", Integer, "How many lines there were in all files, other than start, lost and end"),
            always("lost", Integer, "The sum of the lost lines' counts"),
        ]),
    ];
    [start].into_iter().chain(events).chain(others).collect()
}
