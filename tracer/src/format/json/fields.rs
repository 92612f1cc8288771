//! The members that each type of line has of its own. Each goes after a comma.

use std::os::unix::process::ExitStatusExt;

use super::JsonFormat;
use crate::{
    format::{
        timeline::write_signal_name,
        value::{digits, escape},
    },
    model::{CallOutcome, Event, Exit, Fault, Kind, Nanos, Signal, Syscall, Uring, Wait, Waker},
};

#[inline]
fn key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

/// A member whose value is JSON already.
#[inline]
fn raw(out: &mut Vec<u8>, name: &str, value: &str) {
    key(out, name);
    out.extend_from_slice(value.as_bytes());
}

#[inline]
pub fn number(out: &mut Vec<u8>, name: &str, value: impl itoa::Integer) {
    key(out, name);
    digits::decimal(out, value);
}

#[inline]
fn optional(out: &mut Vec<u8>, name: &str, value: Option<impl itoa::Integer>) {
    match value {
        Some(value) => number(out, name, value),
        None => raw(out, name, "null"),
    }
}

#[inline]
fn time(out: &mut Vec<u8>, name: &str, value: impl Into<Option<Nanos>>) {
    optional(
        out,
        name,
        value.into().map(|time| time.0.min(i64::MAX as u64)),
    );
}

pub fn text(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    out.push(b',');
    escape::json_member(out, name, bytes);
}

fn quoted(out: &mut Vec<u8>, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
    raw(out, name, "\"");
    write(out);
    out.push(b'"');
}

fn address(out: &mut Vec<u8>, name: &str, value: u64) {
    quoted(out, name, |out| digits::address(out, value));
}

fn flag(out: &mut Vec<u8>, name: &str, is_set: bool) {
    if is_set {
        raw(out, name, "true");
    }
}

/// A path from the traced program. Escaped and with its `_b64`, the longest would not fit a line.
fn path(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    const ROOM: usize = 12 << 10;
    const ALWAYS_FITS: usize = ROOM / 8;
    let start = out.len();
    text(out, name, bytes);
    if out.len() - start > ROOM {
        out.truncate(start);
        text(out, name, &bytes[..ALWAYS_FITS.min(bytes.len())]);
        raw(out, "truncated", &format!("[\"{name}\"]"));
    }
}

impl JsonFormat {
    #[inline]
    pub(super) fn fields(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        match event.kind {
            Kind::Syscall(syscall) => {
                out.push(b',');
                self.values.call(out, &syscall.call);
                self.circumstances(out, syscall);
            }
            Kind::Blocked(syscall) => {
                out.push(b',');
                self.values.blocked(out, &syscall.call);
                self.circumstances(out, syscall);
            }
            Kind::Signal(signal) => self.signal(out, signal),
            Kind::Fork { pid, tid } => {
                number(out, "child_pid", pid.0);
                number(out, "child_tid", tid.0);
            }
            Kind::Exec { path: file, former } => {
                path(out, "path", file);
                former.inspect(|former| number(out, "former_tid", former.0));
            }
            Kind::Exit(ending) => exit(out, ending),
            Kind::Wait(spell) => wait(out, spell),
            Kind::Uring(operation) => uring(out, &operation, event.ended - event.began),
            Kind::Fault(fault) => self.fault(out, fault),
            Kind::Sample(sample) => {
                text(out, "event", sample.event.as_bytes());
                address(out, "addr", sample.ip);
                number(out, "period", sample.period.min(i64::MAX as u64));
                number(out, "cpu", sample.cpu);
            }
            _ => {}
        }
    }

    #[inline]
    fn circumstances(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>) {
        time(out, "dur_ns", syscall.took);
        if syscall.call.abi != self.abi {
            text(out, "abi", syscall.call.abi.name().as_bytes());
        }
        flag(out, "detached", syscall.outcome == CallOutcome::Detached);
        if let Some(ip) = syscall.ip {
            address(out, "ip", ip);
        }
        if let Some([cpu, blocked, runnable]) = syscall.account() {
            time(out, "cpu_ns", cpu);
            time(out, "blocked_ns", blocked);
            time(out, "runq_ns", runnable);
        }
        if let Some(count) = syscall.spent.minor_faults {
            number(out, "minor_faults", count);
        }
        if let Some(count) = syscall.spent.major_faults {
            number(out, "major_faults", count);
        }
    }

    fn signal(&mut self, out: &mut Vec<u8>, signal: &Signal<'_>) {
        quoted(out, "signal", |out| write_signal_name(out, signal.number));
        if let Some(sender) = signal.sender {
            optional(out, "sender_pid", sender.map(|pid| pid.0));
        }
        flag(out, "ignored", signal.is_ignored);
        if let Some(info) = signal.info {
            key(out, "info");
            self.values.value(out, info);
        }
        if signal.sender == Some(None) {
            raw(out, "unreadable", r#"["sender_pid"]"#);
        }
    }

    fn fault(&mut self, out: &mut Vec<u8>, fault: &Fault<'_>) {
        address(out, "addr", fault.address);
        raw(out, "major", if fault.is_major { "true" } else { "false" });
        time(out, "dur_ns", fault.took);
        address(out, "ip", fault.ip);
        if let Some((mapping, offset)) = fault.mapping {
            self.scratch.clear();
            mapping.write(&mut self.scratch);
            number(out, "offset", offset.min(i64::MAX as u64));
            path(out, "mapping", &self.scratch);
        } else {
            raw(out, "mapping", "null");
            raw(out, "unreadable", r#"["mapping"]"#);
        }
    }
}

fn exit(out: &mut Vec<u8>, exit: Exit) {
    match exit.status.signal() {
        Some(signal) => quoted(out, "signal", |out| write_signal_name(out, signal as u32)),
        None => optional(out, "status", exit.status.code()),
    }
    flag(out, "core_dumped", exit.status.core_dumped());
    if let Some(successor) = exit.successor {
        number(out, "superseded_by", successor.0);
    }
}

fn wait(out: &mut Vec<u8>, wait: &Wait) {
    text(out, "state", wait.state.name().as_bytes());
    time(out, "blocked_ns", wait.blocked);
    time(out, "runq_ns", wait.runnable);
    match &wait.waker {
        Some(waker) => text(out, "waker", waker.name().as_bytes()),
        None => raw(out, "waker", "null"),
    }
    let task = match &wait.waker {
        Some(Waker::Task(task)) => Some(task),
        _ => None,
    };
    optional(
        out,
        "waker_tid",
        task.map(|task| task.tid.0).filter(|tid| *tid != 0),
    );
    if let Some(task) = task {
        optional(out, "waker_pid", Some(task.pid.0).filter(|pid| *pid != 0));
        text(out, "waker_comm", task.comm.bytes());
    }
    if wait.is_cut {
        raw(out, "truncated", r#"["blocked_ns"]"#);
    }
    if wait.runnable.is_none() {
        raw(out, "unreadable", r#"["runq_ns"]"#);
    }
}

fn uring(out: &mut Vec<u8>, operation: &Uring, took: Nanos) {
    quoted(out, "name", |out| match operation.name() {
        Some(name) => out.extend_from_slice(name.as_bytes()),
        None => digits::decimal(out, operation.opcode),
    });
    if let Some(fd) = operation.descriptor() {
        number(
            out,
            if operation.is_fixed_file {
                "fixed_file"
            } else {
                "fd"
            },
            fd.0,
        );
    }
    address(out, "user_data", operation.user_data);
    optional(
        out,
        "ret",
        operation.errno().map_or(operation.result, |_| Some(-1)),
    );
    if let Some(errno) = operation.errno() {
        quoted(out, "errno", |out| match errno.name() {
            Some(name) => out.extend_from_slice(name.as_bytes()),
            None => digits::decimal(out, errno.0),
        });
    }
    time(out, "dur_ns", operation.result.map(|_| took));
    flag(out, "more", operation.has_more);
}
