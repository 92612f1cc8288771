//! Every type of line, and its members. docs/json.md lists the same ones, and a test holds both to
//! what is really written.

use super::{
    JsonType::{self, Address, Boolean, Integer, Real, Word},
    LineSchema, Member,
};
use crate::syscall::shape;

fn always(key: &str, ty: JsonType, about: &'static str) -> Member {
    Member {
        key: key.to_owned(),
        ty,
        is_required: true,
        is_nullable: false,
        about,
    }
}

fn maybe(key: &str, ty: JsonType, about: &'static str) -> Member {
    always(key, ty, about).optional()
}

/// What stands beside a string that is not UTF-8.
fn exact(key: &str) -> Member {
    maybe(&format!("{key}_b64"), JsonType::Base64, "")
}

fn list(element: JsonType) -> JsonType {
    JsonType::Array(Box::new(element))
}

fn objects(members: Vec<Member>) -> JsonType {
    list(JsonType::Object(members))
}

impl Member {
    fn or_null(mut self) -> Self {
        self.is_nullable = true;
        self
    }

    fn optional(mut self) -> Self {
        self.is_required = false;
        self
    }
}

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
    let frame = vec![
        always("addr", Address, "In the process, or the kernel"),
        always("symbol", Word, "The function").or_null(),
        always("module", Word, "The name of the mapped file").or_null(),
        maybe("offset", Address, "In that file"),
        maybe("file", Word, "The source file"),
        maybe("line", Integer, "The line in it"),
        maybe("inlined", Boolean, "It was inlined into the next frame"),
        maybe("kernel", Boolean, "It is in the kernel"),
    ];
    vec![
        maybe("truncated", list(Word), "The values that were cut"),
        maybe("unreadable", list(Word), "The values that could not be read, and are null"),
        maybe("stack", objects(frame), "Frames, innermost first"),
        maybe("stack_cut", Word, "Why outer frames are missing"),
    ]
}

#[rustfmt::skip]
fn call() -> Vec<Member> {
    let file = vec![
        always("fd", Integer, "The descriptor; -100 for the working directory"),
        always("path", Word, "What it is open on"),
        exact("path"),
        maybe("socket", Word, "With -yy: its protocol and ends"),
        maybe("deleted", Boolean, "The file has been deleted"),
    ];
    vec![
        always("name", Word, "The call; syscall_0x… for a number that has no name"),
        always("args", JsonType::decoded("", &shape::of_all_calls()), "Its arguments"),
        always("dur_ns", Integer, "Wall time; null if the start was not seen").or_null(),
        maybe("abi", Word, "Its ABI, if that is not the machine's own"),
        maybe("files", objects(file), "With -y: the descriptors in the call and its result"),
        maybe("ip", Address, "With -i: where the program made it"),
        maybe("cpu_ns", Integer, "With --sched: its time on a CPU"),
        maybe("blocked_ns", Integer, "With --sched: its time blocked"),
        maybe("runq_ns", Integer, "With --sched: its time waiting for a CPU"),
        maybe("minor_faults", Integer, "With --faults: minor faults during the call"),
        maybe("major_faults", Integer, "With --faults: major faults during the call"),
    ]
}

#[rustfmt::skip]
fn account() -> Vec<Member> {
    let waker = vec![
        always("kind", Word, "task, interrupt or softirq"),
        always("ns", Integer, "The waits that it ended"),
        maybe("tid", Integer, "The thread").or_null(),
        maybe("comm", Word, "Its name"),
        exact("comm"),
    ];
    let cause = vec![
        always("kind", Word, "user, kernel, runq, major_fault, blocked, stopped or other"),
        always("ns", Integer, "Its part of wall_ns"),
        maybe("count", Integer, "How many calls, faults or spells"),
        maybe("call", Word, "The syscall"),
        maybe("object", Word, "The file, socket, lock or child"),
        exact("object"),
        maybe("wakers", objects(waker), "Who ended most of the waits"),
    ];
    vec![
        always("wall_ns", Integer, "Its time in the trace: the sum of the next three"),
        always("cpu_ns", Integer, "On a CPU"),
        always("blocked_ns", Integer, "Blocked"),
        always("runq_ns", Integer, "Waiting for a CPU"),
        always("user_ns", Integer, "Running its own code"),
        always("kernel_ns", Integer, "Running in syscalls and minor faults"),
        always("major_fault_ns", Integer, "In major faults, running or blocked"),
        always("idle", Boolean, "It only waited for work"),
        always("causes", objects(cause), "The largest first; they add up to wall_ns"),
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
fn event(name: &'static str, about: &'static str, members: Vec<Member>) -> LineSchema {
    line(name, about, [thread(), members, circumstances()].concat())
}

#[rustfmt::skip]
pub fn lines() -> Vec<LineSchema> {
    let perhaps_thread = thread().into_iter().map(Member::optional).collect();
    let mut start = line("start", "The first line of the stream, and of each file", vec![
        always("schema", Integer, "1"),
        always("kernel", Word, "Its release, as uname -r gives it"),
    ]);
    start.members.iter_mut().for_each(|member| member.is_required |= matches!(&*member.key, "run" | "host"));
    vec![
        start,
        event("syscall", "A call that has ended", [call(), vec![
            always("ret", Integer, "Its result; -1 on error; null if it never returned, or is to be restarted").or_null(),
            maybe("errno", Word, "The error, such as ENOENT, or a restart code such as ERESTARTSYS"),
            maybe("detached", Boolean, "It was still in progress when the trace ended"),
        ]].concat()),
        event("blocked", "A call in progress at attach, or for over half a second. Its syscall line still follows", call()),
        event("signal", "A signal for the thread", vec![
            always("signal", Word, "Its name, such as SIGCHLD"),
            maybe("sender_pid", Integer, "Who sent it").or_null(),
            maybe("ignored", Boolean, "The kernel discarded it"),
            maybe("info", JsonType::decoded("", &shape::of_signal()), "Its siginfo_t"),
        ]),
        event("fork", "The thread made a process or a thread", vec![
            always("child_pid", Integer, "The new thread's process"),
            always("child_tid", Integer, "The new thread"),
        ]),
        event("exec", "The process runs another program", vec![
            always("path", Word, "The program, as it was named"),
            exact("path"),
            maybe("former_tid", Integer, "The thread's id before it took over its leader's"),
        ]),
        event("exit", "The thread has ended", vec![
            maybe("status", Integer, "Its exit status").or_null(),
            maybe("signal", Word, "Or the signal that killed it"),
            maybe("core_dumped", Boolean, "It dumped core"),
            maybe("superseded_by", Integer, "The thread whose exec takes over its id"),
        ]),
        event("sched", "From --sched: a spell off the CPU", vec![
            always("state", Word, "preempted, sleeping, uninterruptible or stopped"),
            always("blocked_ns", Integer, "Until it was woken"),
            always("runq_ns", Integer, "From then until it ran").or_null(),
            always("waker", Word, "task, interrupt or softirq").or_null(),
            always("waker_tid", Integer, "The thread that woke it").or_null(),
            maybe("waker_pid", Integer, "That thread's process").or_null(),
            maybe("waker_comm", Word, "That thread's name"),
            exact("waker_comm"),
        ]),
        event("fault", "From --faults: a page fault", vec![
            always("addr", Address, "What was touched"),
            always("major", Boolean, "It waited for a disk"),
            always("dur_ns", Integer, "Wall time; null if the start was not seen").or_null(),
            always("ip", Address, "The instruction"),
            always("mapping", Word, "The mapped file, or a name such as [heap]").or_null(),
            exact("mapping"),
            maybe("offset", Integer, "How far into that"),
        ]),
        event("sample", "From --sample", vec![
            always("event", Word, "The perf event that was really used"),
            always("addr", Address, "The instruction"),
            always("period", Integer, "How many events it stands for; nanoseconds for a clock"),
            always("cpu", Integer, "Where it ran"),
        ]),
        event("uring", "From --uring: an io_uring operation", vec![
            always("name", Word, "Such as READ; the opcode, if it has no name"),
            maybe("fd", Integer, "Its descriptor"),
            maybe("fixed_file", Integer, "Or its index among the ring's registered files"),
            always("user_data", Address, "The program's own tag for it"),
            always("ret", Integer, "Its result; -1 on error; null if no completion was seen").or_null(),
            maybe("errno", Word, "The error"),
            always("dur_ns", Integer, "From its submission, or its previous completion").or_null(),
            maybe("more", Boolean, "It will complete again"),
        ]),
        line("why", "From --why: where a thread's time went", [thread(), account()].concat()),
        line("lost", "Events that are missing from the stream", vec![
            always("kind", Word, "The type of line that was lost"),
            always("count", Integer, "How many"),
            always("cause", Word, "full, rate_limit, interrupted, or skipped, for which count is an upper bound"),
        ]),
        line("summary", "From -c and -C: one call's totals; with --per-thread, in one thread", [perhaps_thread, vec![
            always("name", Word, "The call"),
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
        line("counter", "From rtrace stat", vec![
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
        ]),
        line("end", "The last line", vec![
            always("events", Integer, "How many lines there were in all files, other than start, lost and end"),
            always("lost", Integer, "The sum of the lost lines' counts"),
        ]),
    ]
}
