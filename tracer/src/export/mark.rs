//! An event as a viewer's timeline shows it: a named span or instant, with a line of detail.

use std::os::unix::process::ExitStatusExt;

use crate::{
    analysis::profile::function_name,
    failure::printable,
    format::value::text::{self, TextStyle},
    model::{Event, Kind, Nanos, TaskState, Waker},
    syscall::{Descriptors, signal_name},
};

/// The strings are escaped as for a terminal.
pub struct Mark {
    /// The event's JSON type.
    pub category: &'static str,
    pub name: String,
    pub detail: String,
    pub began: Nanos,
    pub ended: Nanos,
}

/// One mark for most events, none for some, and for a wait its two parts: asleep, and runnable.
pub fn marks(event: &Event) -> Vec<Mark> {
    let mark = |category, name: &str, detail: &[u8]| Mark {
        category,
        name: printable(name),
        detail: printable(&String::from_utf8_lossy(detail)),
        began: event.began.min(event.ended),
        ended: event.ended,
    };
    let mut detail = Vec::new();
    vec![match event.kind {
        Kind::Syscall(syscall) => {
            let style = TextStyle {
                descriptors: Descriptors::Paths,
                ..TextStyle::default()
            };
            text::call(&mut detail, &syscall.call, style);
            text::result(&mut detail, &syscall.call, style);
            mark("syscall", syscall.call.name, &detail)
        }
        Kind::Wait(wait) => {
            match &wait.waker {
                Some(Waker::Task(task)) => {
                    let id = format!("/{}", task.tid);
                    detail = [b"woken by ", task.comm.bytes(), id.as_bytes()].concat();
                }
                Some(_) => detail.extend(b"woken by an interrupt"),
                None => {}
            }
            let mut asleep = mark("sched", wait.state.name(), &detail);
            if wait.state == TaskState::Preempted || wait.runnable.is_none() {
                return vec![asleep];
            }
            let mut runnable = mark("sched", "runnable", &detail);
            asleep.ended = (asleep.began + wait.blocked).min(event.ended);
            runnable.began = asleep.ended;
            return vec![asleep, runnable];
        }
        Kind::Fault(fault) => {
            detail.extend(format!("{:#x}", fault.address).bytes());
            if let Some((mapping, offset)) = fault.mapping {
                detail.push(b' ');
                mapping.write(&mut detail);
                detail.extend(format!("+{offset:#x}").bytes());
            }
            mark(
                "fault",
                if fault.is_major {
                    "major fault"
                } else {
                    "minor fault"
                },
                &detail,
            )
        }
        Kind::Sample(sample) => {
            let leaf = event.stack.and_then(|stack| stack.frames().first());
            let name = leaf.map_or("[unknown]".into(), |frame| function_name(frame));
            mark("sample", &name, sample.event.as_bytes())
        }
        Kind::Signal(signal) => mark("signal", &signal_text(signal.number), b""),
        Kind::Fork { tid, .. } => mark("fork", "fork", format!("child {tid}").as_bytes()),
        Kind::Exec { path, .. } => mark("exec", "exec", path),
        Kind::Exit(exit) => {
            let how = match exit.status.signal() {
                Some(signal) => format!("killed by {}", signal_text(signal as u32)),
                None => format!("status {}", exit.status.code().unwrap_or_default()),
            };
            mark("exit", "exit", how.as_bytes())
        }
        Kind::Lost(lost) => mark(
            "lost",
            &format!("{} {} events lost", lost.count, lost.kind),
            b"",
        ),
        _ => return Vec::new(),
    }]
}

fn signal_text(number: u32) -> String {
    signal_name(number).map_or_else(|| format!("signal {number}"), |name| name.to_string())
}
