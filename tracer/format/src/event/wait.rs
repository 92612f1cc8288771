//! Formats off-CPU intervals.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Integer, Word},
            always, exact, maybe,
        },
        members,
    },
    mark::Mark,
    units::{write_duration, write_task},
    value::number::put,
};
use rtrace_model::{Event, Nanos, TaskState, Wait, Waker};

impl EventFormat for Wait {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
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
                put(out, ", waited ");
                write_duration(out, runnable);
                put(out, " for a CPU");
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
    ])
}
