//! Every type of JSON line, and its members. docs/json.md lists them too, and a test checks both
//! against real output. The members specific to an event are described beside the code that writes
//! them.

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

/// The members common to all types of line.
#[rustfmt::skip]
pub(super) fn envelope() -> Vec<Member> {
    vec![
        always("ts", JsonType::Time, "When the event began, in RFC 3339 format, in UTC, with nine decimal places"),
        always("seq", Integer, "The line's sequence number, which starts at 0 and continues across rotated files"),
        always("type", Word, "The type of line"),
        maybe("run", Word, "The id of this run of rtrace: on start lines, and on all with --identify"),
        maybe("host", Word, "The machine's name: on start lines, and on all with --identify"),
        exact("host"),
        maybe("tags", JsonType::Tags, "The keys and values given with --tag"),
    ]
}

#[rustfmt::skip]
pub fn thread() -> Vec<Member> {
    vec![
        always("pid", Integer, "The process id, in rtrace's own pid namespace"),
        always("tid", Integer, "The thread id, in rtrace's own pid namespace"),
        always("comm", Word, "The thread's name"),
        exact("comm"),
        maybe("container", Word, "The id of the container that the thread runs in"),
        maybe("ns_pid", Integer, "The process id in the process's own pid namespace, if its ids there differ from pid and tid"),
        maybe("ns_tid", Integer, "The thread id in the thread's own pid namespace, if its ids there differ from pid and tid"),
    ]
}

/// The members of [`thread`], for a line that need not be about a thread.
pub fn optional_thread() -> Vec<Member> {
    thread().into_iter().map(Member::optional).collect()
}

/// The optional members that any event may have.
#[rustfmt::skip]
pub fn circumstances() -> Vec<Member> {
    [vec![
        maybe("truncated", list(Word), "The names of the members whose values were truncated"),
        maybe("unreadable", list(Word), "The names of the members that are null because their values could not be read"),
    ], stack()].concat()
}

/// The schema of a type of line that has `members` in addition to the common ones.
pub fn line(name: &'static str, about: &'static str, members: Vec<Member>) -> LineSchema {
    LineSchema {
        name,
        about,
        members: [envelope(), members].concat(),
    }
}

/// The schema of an event's line, or `None` if the type never has a line.
fn event(event_type: &EventType) -> Option<LineSchema> {
    let (about, own) = event::schema(*event_type)?;
    let thread = match *event_type == EventType::Probe {
        true => optional_thread(),
        false => thread(),
    };
    let has_task = matches!(
        event_type,
        EventType::Syscall | EventType::Blocked | EventType::Wait | EventType::Sample
    );
    let task = Vec::from_iter(has_task.then(crate::runtime_task::schema));
    let members = [thread, task, own, circumstances()].concat();
    Some(line(event_type.name(), about, members))
}

/// The type of `args` for each syscall, keyed by name.
pub fn calls() -> BTreeMap<&'static str, JsonType> {
    let args = |row| JsonType::decoded("", &shape::of_call(row));
    rtrace_syscall::all()
        .map(|row| (row.name, args(row)))
        .collect()
}

/// The schemas of all lines: events, `reports`, and `start`, `lost`, `notice`, `counter` and `end`.
#[rustfmt::skip]
pub fn lines(reports: impl IntoIterator<Item = LineSchema>) -> Vec<LineSchema> {
    let mut start = line("start", "The first line of the stream, and of each file", vec![
        always("schema", Integer, "The version of the JSON schema, which is 1"),
        always("kernel", Word, "The kernel release, as uname -r prints it"),
        maybe("engine", Word, "How syscalls were captured: ebpf or ptrace"),
    ]);
    start.members.iter_mut().for_each(|member| member.is_required |= matches!(&*member.key, "run" | "host"));
    let events = EventType::ALL.iter().filter_map(event);
    let others = [
        line("lost", "Events that are missing from the stream", vec![
            always("kind", Word, "The type of line that was lost, or task for a task that could not be followed"),
            always("count", Integer, "How many events were lost; for the kind task, how many tasks; 0 if the number is unknown"),
            always("cause", Word, "Why the events were lost: full, rate_limit, interrupted, unfollowed, unpaired, skipped (count is an upper bound), throttled (count is an estimate), or one whose number is unknown: cut_off, unprobed, unreadable, unmatched, uncopied, unparsed or uring"),
        ]),
        line("notice", "A warning or caveat about the results. It is also printed on stderr", vec![
            always("code", Word, "A stable identifier of the notice, for scripts to test"),
            always("message", Word, "The text of the notice, whose wording may change between versions"),
            maybe("remedy", Word, "A command or change that would resolve the notice"),
        ]),
        line("counter", "From rtrace stat: the value of one counter; with --per-thread, for one thread", [optional_thread(), vec![
            always("event", Word, "The name of the perf event that was counted"),
            always("value", Integer, "The count; nanoseconds for clocks; null if it was not counted").or_null(),
            maybe("reason", Word, "Why the event was not counted, if value is null"),
            maybe("remedy", Word, "A command or change that would allow the event to be counted"),
            maybe("unit", Word, "The unit of value, after it is multiplied by scale if that is present"),
            maybe("scale", Real, "The factor that converts value to the unit in unit"),
            always("dur_ns", Integer, "The length of the run, or of the interval"),
            maybe("enabled_ns", Integer, "How long the counter was enabled"),
            maybe("running_ns", Integer, "How long the counter was actually counting, out of enabled_ns"),
            maybe("scaled", Boolean, "Whether value is an estimate, scaled up because the counter ran for only part of enabled_ns"),
            maybe("from_usage", Boolean, "value comes from getrusage, not from perf"),
            maybe("metric", Real, "A rate or ratio derived from value, in the unit that metric_unit gives").or_null(),
            maybe("metric_unit", Word, "The unit of metric"),
            maybe("runs", Integer, "With -r: the number of runs over which value is averaged"),
            maybe("spread_percent", Real, "With -r: the standard error of value, as a percentage of value").or_null(),
        ]].concat()),
        line("end", "The last line of the stream", vec![
            always("events", Integer, "The number of lines in all files, not counting start, lost and end lines"),
            always("lost", Integer, "The sum of count over all lost lines"),
            maybe("gaps", Integer, "How many lost lines stand for an unknown number of events. The stream is complete only if lost is 0 and this is absent"),
        ]),
    ];
    [start].into_iter().chain(events).chain(reports).chain(others).collect()
}
