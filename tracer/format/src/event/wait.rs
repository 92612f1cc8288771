//! Formats off-CPU intervals.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Boolean, Integer, Word},
            always, exact, maybe,
        },
        members,
    },
    mark::Mark,
    units::{write_duration, write_task},
    value::number::put,
};
use rtrace_model::{Event, Nanos, TaskState, Wait, Waker};

/// The timeline names who had the CPU only for a wait that is at least this long. A shorter one is
/// mostly the cost of the context switch.
const NOTABLE: Nanos = Nanos(100_000);

/// Appends the length of a wait for a CPU, and its reasons.
fn write_wait_for_cpu(out: &mut Vec<u8>, wait: &Wait, runnable: Nanos, event: &Event<'_>) {
    put(out, "waited ");
    write_duration(out, runnable);
    put(out, " for a CPU");
    if let Some(rival) = &wait.ran_instead
        && runnable >= NOTABLE
    {
        put(out, " behind ");
        match event.task.is_some_and(|it| it.pid == rival.pid) {
            true => put(out, "its own process"),
            false => write_task(out, rival),
        }
    }
    if wait.throttled != Nanos(0) {
        put(out, ", throttled ");
        write_duration(out, wait.throttled);
        put(out, " by its cgroup");
    }
}

impl EventFormat for Wait {
    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, _: &mut TextContext) {
        if self.state != TaskState::Preempted {
            put(
                out,
                match self.state {
                    TaskState::Stopped => "stopped ",
                    TaskState::Uninterruptible => "asleep (uninterruptible) ",
                    _ => "asleep ",
                },
            );
            put(out, if self.is_cut { "at least " } else { "" });
            write_duration(out, self.blocked);
        } else if let Some(runnable) = self.runnable.filter(|it| *it != Nanos(0)) {
            return write_wait_for_cpu(out, self, runnable, event);
        } else {
            put(out, "ready to run");
        }
        match &self.waker {
            Some(Waker::Task(task)) => {
                put(out, ", woken by ");
                write_task(out, task);
            }
            Some(Waker::Interrupt) => put(out, ", woken by an interrupt"),
            Some(Waker::SoftInterrupt) => put(out, ", woken by a soft interrupt"),
            Some(Waker::Timer { .. }) => put(out, ", woken by a timer"),
            None => {}
        }
        match self.runnable {
            Some(Nanos(0)) => {}
            Some(runnable) => {
                put(out, ", ");
                write_wait_for_cpu(out, self, runnable, event);
            }
            None => put(out, ", with the wake-up unseen"),
        }
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::text(out, "state", self.state.name().as_bytes());
        members::time(out, "blocked_ns", self.blocked);
        members::time(out, "runq_ns", self.runnable);
        match &self.waker {
            Some(waker) => members::text(out, "waker", waker.name().as_bytes()),
            None => members::raw(out, "waker", "null"),
        }
        let task = match &self.waker {
            Some(Waker::Task(task)) => Some(task),
            _ => None,
        };
        members::optional(
            out,
            "waker_tid",
            task.map(|task| task.tid.0).filter(|tid| *tid != 0),
        );
        if let Some(task) = task {
            members::optional(out, "waker_pid", Some(task.pid.0).filter(|pid| *pid != 0));
            members::text(out, "waker_comm", task.comm.bytes());
        }
        members::flag(
            out,
            "timer",
            matches!(self.waker, Some(Waker::Timer { .. })),
        );
        if let Some(rival) = &self.ran_instead {
            members::optional(
                out,
                "ran_instead_pid",
                Some(rival.pid.0).filter(|pid| *pid != 0),
            );
            members::text(out, "ran_instead_comm", rival.comm.bytes());
        }
        if self.throttled != Nanos(0) {
            members::time(out, "throttled_ns", self.throttled);
        }
        if self.is_cut {
            members::raw(out, "truncated", r#"["blocked_ns"]"#);
        }
        if self.runnable.is_none() {
            members::raw(out, "unreadable", r#"["runq_ns"]"#);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let (detail, waker) = match &self.waker {
            Some(Waker::Task(task)) => {
                let id = format!("/{}", task.tid);
                (
                    [b"woken by ", task.comm.bytes(), id.as_bytes()].concat(),
                    Some(task),
                )
            }
            Some(Waker::Timer { .. }) => (b"woken by a timer".to_vec(), None),
            Some(_) => (b"woken by an interrupt".to_vec(), None),
            None => (Vec::new(), None),
        };
        let mut asleep = Mark::new(event, self.state.name(), &detail);
        if self.state == TaskState::Preempted || self.runnable.is_none() {
            return vec![asleep];
        }
        asleep.ended = (asleep.began + self.blocked).min(event.ended);
        let runnable = Mark {
            began: asleep.ended,
            caused_by: waker.filter(|task| task.tid.0 != 0).cloned(),
            ..Mark::new(event, "runnable", &detail)
        };
        vec![asleep, runnable]
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --sched: an interval that a thread spent off the CPU", vec![
        always("state", Word, "The thread's state while off the CPU: preempted, sleeping, uninterruptible or stopped"),
        always("blocked_ns", Integer, "The time from leaving the CPU until the wake-up; the whole interval if the wake-up was not seen"),
        always("runq_ns", Integer, "The time spent waiting for a CPU once runnable; null if the wake-up was not seen").or_null(),
        always("waker", Word, "What woke the thread: task, interrupt or softirq; null if no waker was seen").or_null(),
        always("waker_tid", Integer, "The id of the waking thread; null if the waker was not a task, or its id is unknown").or_null(),
        maybe("waker_pid", Integer, "The process id of the waking thread; null if it is unknown").or_null(),
        maybe("waker_comm", Word, "The name of the waking thread"),
        exact("waker_comm"),
        maybe("timer", Boolean, "The interrupt or softirq that woke the thread was a timer's"),
        maybe("ran_instead_pid", Integer, "The process that had the CPU for more than half of runq_ns, if one did; null if it is outside rtrace's pid namespace").or_null(),
        maybe("ran_instead_comm", Word, "The name of that process"),
        exact("ran_instead_comm"),
        maybe("throttled_ns", Integer, "The part of runq_ns for which the thread's cgroup had used up its CPU quota"),
    ])
}
