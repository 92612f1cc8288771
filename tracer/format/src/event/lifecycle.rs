//! Formats forks, execs and exits.

use std::os::unix::process::ExitStatusExt;

use super::{
    contract::{EventFormat, EventSchema, HIGHLIGHT, JsonContext, TextContext},
    signal::{signal_text, write_signal_name},
};
use crate::{
    json::{
        member_schema::{
            JsonType::{Boolean, Integer, Word},
            always, exact, maybe,
        },
        members,
    },
    mark::Mark,
    value::{digits, escape, number::put},
};
use rtrace_model::{Event, Exit, Pid, Tid};

pub struct Fork {
    pub pid: Pid,
    pub tid: Tid,
}

pub struct Exec<'a> {
    pub path: &'a [u8],
    pub former: Option<Tid>,
}

impl EventFormat for Fork {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        let is_process = self.pid.0 == self.tid.0;
        put(
            out,
            if is_process {
                "started process "
            } else {
                "started thread "
            },
        );
        digits::decimal(out, self.tid.0);
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::number(out, "child_pid", self.pid.0);
        members::number(out, "child_tid", self.tid.0);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        vec![Mark::new(
            event,
            "fork",
            format!("child {}", self.tid).as_bytes(),
        )]
    }
}

#[rustfmt::skip]
pub fn fork_schema() -> EventSchema {
    ("A thread created a new process or thread", vec![
        always("child_pid", Integer, "The process id of the new process or thread"),
        always("child_tid", Integer, "The thread id of the new process or thread"),
    ])
}

impl EventFormat for Exec<'_> {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        put(out, "now runs ");
        escape::quoted(out, self.path, context.look.style.hex);
        if let Some(former) = self.former {
            put(out, ", and was thread ");
            digits::decimal(out, former.0);
        }
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::path(out, "path", self.path);
        if let Some(former) = self.former {
            members::number(out, "former_tid", former.0);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        vec![Mark::new(event, "exec", self.path)]
    }
}

#[rustfmt::skip]
pub fn exec_schema() -> EventSchema {
    ("A process started another program with exec", vec![
        always("path", Word, "The path of the program, as it was passed to exec"),
        exact("path"),
        maybe("former_tid", Integer, "The thread's id before the exec, if it was not the process's leader and so took the leader's id"),
    ])
}

impl EventFormat for Exit {
    fn color(&self) -> Option<&'static str> {
        Some(HIGHLIGHT)
    }

    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, _: &mut TextContext) {
        let other_thread = event.task.filter(|task| !task.is_main());
        match (self.ends_process, self.status.code()) {
            _ if self.successor.is_some() => write_exit(out, *self),
            (true, _) => {
                if let Some(task) = other_thread {
                    put(out, "process ");
                    digits::decimal(out, task.pid.0);
                    out.push(b' ');
                }
                write_exit(out, *self);
            }
            (false, Some(0)) => put(out, "thread ended"),
            (false, Some(code)) => {
                put(out, "thread ended with status ");
                digits::decimal(out, code);
            }
            (false, None) => {
                put(out, "thread ");
                write_exit(out, *self);
            }
        }
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        match self.status.signal() {
            Some(signal) => {
                members::quoted(out, "signal", |out| write_signal_name(out, signal as u32))
            }
            None => members::optional(out, "status", self.status.code()),
        }
        members::flag(out, "core_dumped", self.status.core_dumped());
        if let Some(successor) = self.successor {
            members::number(out, "superseded_by", successor.0);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let how = match self.status.signal() {
            Some(signal) => format!("killed by {}", signal_text(signal as u32)),
            None => format!("status {}", self.status.code().unwrap_or_default()),
        };
        vec![Mark::new(event, "exit", how.as_bytes())]
    }
}

pub fn write_exit(out: &mut Vec<u8>, exit: Exit) {
    if let Some(successor) = exit.successor {
        put(out, "superseded by execve in pid ");
        digits::decimal(out, successor.0);
    } else if let Some(signal) = exit.status.signal() {
        put(out, "killed by ");
        write_signal_name(out, signal as u32);
        put(
            out,
            if exit.status.core_dumped() {
                " (core dumped)"
            } else {
                ""
            },
        );
    } else {
        put(out, "exited with ");
        digits::decimal(out, exit.status.code().unwrap_or(0));
    }
}

#[rustfmt::skip]
pub fn exit_schema() -> EventSchema {
    ("A thread exited", vec![
        maybe("status", Integer, "The exit status; absent if a signal killed the thread").or_null(),
        maybe("signal", Word, "The signal that killed the thread"),
        maybe("core_dumped", Boolean, "The process dumped core"),
        maybe("superseded_by", Integer, "The id of another thread in the process, which called exec and takes over this thread's id"),
    ])
}
