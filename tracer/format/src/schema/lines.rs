//! Every type of line, and its members. docs/json.md lists the same ones, and a test holds both to
//! what is really written. An event's own members are described beside the code that writes them.

use std::collections::BTreeMap;

use crate::{
    event,
    json::{
        member_schema::{
            JsonType::{self, Boolean, Integer, Real, Word},
            LineSchema, Member, always, exact, list, maybe,
        },
        shared_schema::stack,
    },
};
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
pub fn thread() -> Vec<Member> {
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

/// The members of [`thread`], for a line that need not be about a thread.
pub fn optional_thread() -> Vec<Member> {
    thread().into_iter().map(Member::optional).collect()
}

/// What any event may have.
#[rustfmt::skip]
pub fn circumstances() -> Vec<Member> {
    [vec![
        maybe("truncated", list(Word), "The values that were cut"),
        maybe("unreadable", list(Word), "The values that could not be read, and are null"),
    ], stack()].concat()
}

/// A type of line, with `members` besides those that every line has.
pub fn line(name: &'static str, about: &'static str, members: Vec<Member>) -> LineSchema {
    LineSchema {
        name,
        about,
        members: [envelope(), members].concat(),
    }
}

/// A line about something that a thread did.
fn event(event_type: &EventType) -> Option<LineSchema> {
    let (about, own) = event::schema(*event_type)?;
    let thread = match event_type {
        EventType::Probe => optional_thread(),
        _ => thread(),
    };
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

/// Every type of line: those of events, those of `reports`, and those that frame a stream.
#[rustfmt::skip]
pub fn lines(reports: impl IntoIterator<Item = LineSchema>) -> Vec<LineSchema> {
    let mut start = line("start", "The first line of the stream, and of each file", vec![
        always("schema", Integer, "1"),
        always("kernel", Word, "Its release, as uname -r gives it"),
        maybe("engine", Word, "How calls were captured: ebpf or ptrace"),
    ]);
    start.members.iter_mut().for_each(|member| member.is_required |= matches!(&*member.key, "run" | "host"));
    let events = EventType::ALL.iter().filter_map(event);
    let others = [
        line("lost", "Events that are missing from the stream", vec![
            always("kind", Word, "The type of line that was lost, or task for a task that could not be followed"),
            always("count", Integer, "How many"),
            always("cause", Word, "full, rate_limit, interrupted, unfollowed, unpaired; skipped, for which count is an upper bound; throttled, for which it is an estimate; or cut_off, for which it is not known, and 0"),
        ]),
        line("notice", "Something that qualifies the answer, which is also printed on stderr", vec![
            always("code", Word, "A name for scripts to test, which never changes"),
            always("message", Word, "The notice in words, which may change"),
            maybe("remedy", Word, "What to type or change"),
        ]),
        line("counter", "From rtrace stat; with --per-thread, for one thread", [optional_thread(), vec![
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
    [start].into_iter().chain(events).chain(reports).chain(others).collect()
}
