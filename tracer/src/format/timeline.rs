//! The default format. Each line names its time and its thread, so it stands alone under `grep`.

use std::os::unix::process::ExitStatusExt;

use super::{
    columns::{self, Columns, LineOptions},
    summary,
    units::{self, write_duration, write_task},
    value::{digits, escape, number::put, text},
    why,
};
use crate::{
    model::{
        Abi, CallOutcome, Event, Exit, Fault, Kind, LossCause, Lost, Nanos, Run, Signal, Syscall,
        Task, TaskState, Uring, Wait, Waker,
    },
    syscall::signal_name,
    writer::printer::Format,
};

const MICROSECONDS: u8 = 6;
/// The column of threads starts this wide, and grows to fit the longest that it has had.
const TASK_WIDTH: usize = 14;
const SHORT_ID: usize = 12;

const DIM: &str = "\x1b[2m";
const ALERT: &str = "\x1b[1;31m";
const NOTICE: &str = "\x1b[33m";
const PLAIN: &str = "\x1b[0m";
const TASK_COLORS: [&str; 6] = [
    "\x1b[34m", "\x1b[35m", "\x1b[36m", "\x1b[94m", "\x1b[95m", "\x1b[96m",
];

pub struct TimelineFormat {
    look: LineOptions,
    columns: Columns,
    began: Nanos,
    abi: Abi,
    /// The last line's thread, and its column.
    task: Option<Task>,
    label: Vec<u8>,
    task_width: usize,
    scratch: Vec<u8>,
}

impl TimelineFormat {
    pub fn new(run: &Run, look: LineOptions) -> Self {
        Self {
            look,
            columns: Columns::new(look),
            began: run.began,
            abi: run.abi,
            task: None,
            label: vec![b' '; TASK_WIDTH + 1],
            task_width: TASK_WIDTH,
            scratch: Vec::new(),
        }
    }

    #[inline]
    fn color(&self, out: &mut Vec<u8>, color: &str) {
        if self.look.style.color {
            put(out, color);
        }
    }

    #[inline]
    fn prefix(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        self.color(out, DIM);
        if !self.columns.times(out, event) {
            units::seconds(out, event.began - self.began, 3, MICROSECONDS);
            out.push(b' ');
        }
        self.color(out, PLAIN);
        if self.task.as_ref() != event.task {
            self.relabel(event.task);
        }
        out.extend_from_slice(&self.label);
    }

    fn relabel(&mut self, task: Option<&Task>) {
        self.task = task.cloned();
        let mut label = std::mem::take(&mut self.label);
        label.clear();
        let mut width = 0;
        if let Some(task) = task {
            self.color(
                &mut label,
                TASK_COLORS[task.tid.0 as usize % TASK_COLORS.len()],
            );
            let start = label.len();
            write_task(&mut label, task);
            if let Some(container) = &task.container {
                label.push(b'@');
                label.extend(container.bytes().take(SHORT_ID));
            }
            width = label.len() - start;
            self.color(&mut label, PLAIN);
        }
        self.task_width = self.task_width.max(width);
        label.resize(label.len() + self.task_width - width + 1, b' ');
        self.label = label;
    }

    #[inline]
    fn call(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>) {
        self.columns.number_and_site(out, syscall);
        if syscall.call.abi != self.abi {
            put(out, syscall.call.abi.name());
            out.push(b':');
        }
        text::call(out, &syscall.call, self.look.style);
    }

    #[inline]
    fn syscall(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>) {
        self.call(out, syscall);
        text::result(out, &syscall.call, self.look.style);
        if syscall.outcome == CallOutcome::Detached {
            put(out, " (still in progress)");
        }
        self.color(out, DIM);
        match syscall.took {
            Some(took) => columns::took(out, took, self.look.durations.unwrap_or(MICROSECONDS)),
            None => put(out, " <?>"),
        }
        spent(out, syscall);
        self.color(out, PLAIN);
    }

    fn blocked(&self, out: &mut Vec<u8>, syscall: &Syscall<'_>) {
        self.call(out, syscall);
        self.color(out, NOTICE);
        match syscall.took {
            Some(took) => {
                put(out, " blocked for ");
                units::seconds(out, took, 0, 1);
                put(out, " s");
            }
            None => put(out, " blocked since before the trace"),
        }
        self.color(out, PLAIN);
    }

    /// All but calls.
    fn remark(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        match event.kind {
            Kind::Lost(_) => self.color(out, ALERT),
            Kind::Signal(_) | Kind::Exit(_) => self.color(out, NOTICE),
            _ => self.color(out, DIM),
        }
        put(out, "· ");
        let style = text::TextStyle {
            color: false,
            ..self.look.style
        };
        match event.kind {
            Kind::Signal(signal) => self::signal(out, signal, style),
            Kind::Fork { pid, tid } => {
                put(
                    out,
                    if pid.0 == tid.0 {
                        "started process "
                    } else {
                        "started thread "
                    },
                );
                digits::decimal(out, tid.0);
            }
            Kind::Exec { path, former } => {
                put(out, "now runs ");
                escape::quoted(out, path, style.hex);
                if let Some(former) = former {
                    put(out, ", and was thread ");
                    digits::decimal(out, former.0);
                }
            }
            Kind::Exit(exit) => self::exit(out, exit),
            Kind::Wait(wait) => self::wait(out, wait),
            Kind::Fault(fault) => self.fault(out, fault),
            Kind::Sample(sample) => {
                escape::text(out, sample.event.as_bytes());
                put(out, " sample ");
                digits::address(out, sample.ip);
            }
            Kind::Uring(operation) => {
                uring(out, &operation);
                if operation.result.is_some() {
                    columns::took(
                        out,
                        event.ended - event.began,
                        self.look.durations.unwrap_or(MICROSECONDS),
                    );
                }
            }
            Kind::Lost(lost) => self::lost(out, lost),
            _ => {}
        }
        self.color(out, PLAIN);
    }

    fn fault(&mut self, out: &mut Vec<u8>, fault: &Fault<'_>) {
        put(
            out,
            if fault.is_major {
                "major fault "
            } else {
                "minor fault "
            },
        );
        digits::address(out, fault.address);
        if let Some((mapping, offset)) = fault.mapping {
            self.scratch.clear();
            mapping.write(&mut self.scratch);
            out.push(b' ');
            escape::text(
                out,
                self.scratch
                    .rsplit(|byte| *byte == b'/')
                    .next()
                    .unwrap_or_default(),
            );
            out.push(b'+');
            digits::address(out, offset);
        } else {
            put(out, " (mapping unreadable)");
        }
        if let Some(took) = fault.took {
            columns::took(out, took, self.look.durations.unwrap_or(MICROSECONDS));
        }
    }
}

impl Format for TimelineFormat {
    #[inline]
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        match event.kind {
            Kind::Summary(table) => return summary::table(out, table, event.task, self.abi),
            Kind::Verdict(verdict) => return why::screen(out, verdict),
            Kind::Tallied(_) | Kind::Interval | Kind::Present | Kind::Account(_) => return,
            Kind::Exit(_) if self.look.hide_exits => return,
            _ => self.prefix(out, event),
        }
        match event.kind {
            Kind::Syscall(syscall) => self.syscall(out, syscall),
            Kind::Blocked(syscall) => self.blocked(out, syscall),
            _ => self.remark(out, event),
        }
        out.push(b'\n');
        if let Kind::Syscall(syscall) = event.kind {
            text::dumps(out, &syscall.call);
        }
        event
            .stack
            .inspect(|frames| super::stack::timeline(out, frames));
    }
}

/// Where a call's time went, if not all to the CPU.
fn spent(out: &mut Vec<u8>, syscall: &Syscall<'_>) {
    let mut separator = " [";
    let mut next = |out: &mut Vec<u8>| put(out, std::mem::replace(&mut separator, ", "));
    if let Some(account) = syscall
        .account()
        .filter(|[_, blocked, runnable]| (*blocked + *runnable).0 != 0)
    {
        for (label, time) in ["on CPU ", "blocked ", "waiting for a CPU "]
            .into_iter()
            .zip(account)
        {
            next(out);
            put(out, label);
            write_duration(out, time);
        }
    }
    for (count, label) in [
        (syscall.spent.major_faults, " major fault"),
        (syscall.spent.minor_faults, " minor fault"),
    ] {
        if let Some(count @ 1..) = count {
            next(out);
            digits::decimal(out, count);
            put(out, label);
            put(out, if count == 1 { "" } else { "s" });
        }
    }
    if separator != " [" {
        out.push(b']');
    }
}

pub(super) fn write_signal_name(out: &mut Vec<u8>, number: u32) {
    match signal_name(number) {
        Some(name) => put(out, name),
        None => digits::decimal(out, number),
    }
}

fn signal(out: &mut Vec<u8>, signal: &Signal<'_>, style: text::TextStyle) {
    write_signal_name(out, signal.number);
    if let Some(info) = signal.info {
        out.push(b' ');
        text::values(out, info, style);
    }
    put(out, if signal.is_ignored { " ignored" } else { "" });
}

pub(super) fn exit(out: &mut Vec<u8>, exit: Exit) {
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

fn wait(out: &mut Vec<u8>, wait: &Wait) {
    if wait.state != TaskState::Preempted {
        put(
            out,
            match wait.state {
                TaskState::Stopped => "stopped ",
                TaskState::Uninterruptible => "asleep (uninterruptible) ",
                _ => "asleep ",
            },
        );
        put(out, if wait.is_cut { "at least " } else { "" });
        write_duration(out, wait.blocked);
    } else {
        put(out, "ready to run");
    }
    match &wait.waker {
        Some(Waker::Task(task)) => {
            put(out, ", woken by ");
            write_task(out, task);
        }
        Some(Waker::Interrupt) => put(out, ", woken by an interrupt"),
        Some(Waker::SoftInterrupt) => put(out, ", woken by a soft interrupt"),
        None => {}
    }
    match wait.runnable {
        Some(Nanos(0)) => {}
        Some(runnable) => {
            put(out, ", waited ");
            write_duration(out, runnable);
            put(out, " for a CPU");
        }
        None => put(out, ", with the wake-up unseen"),
    }
}

fn uring(out: &mut Vec<u8>, operation: &Uring) {
    put(out, "io_uring ");
    match operation.name() {
        Some(name) => put(out, name),
        None => digits::decimal(out, operation.opcode),
    }
    out.push(b'(');
    if let Some(fd) = operation.descriptor() {
        put(
            out,
            if operation.is_fixed_file {
                "registered file "
            } else {
                ""
            },
        );
        match fd.0 {
            libc::AT_FDCWD => put(out, "AT_FDCWD"),
            fd => digits::decimal(out, fd),
        }
        put(out, ", ");
    }
    put(out, "user_data=");
    digits::hex(out, operation.user_data);
    put(out, ") = ");
    match (
        operation.result,
        operation.errno().and_then(|errno| errno.name()),
    ) {
        (_, Some(name)) => {
            put(out, "-1 ");
            put(out, name);
        }
        (Some(result), None) => digits::decimal(out, result),
        (None, None) => put(out, "? (no completion seen)"),
    }
    put(
        out,
        if operation.has_more {
            ", more to come"
        } else {
            ""
        },
    );
}

pub(super) fn lost(out: &mut Vec<u8>, lost: Lost) {
    let (bound, cause) = match lost.cause {
        LossCause::Full => ("", "there was no room for them"),
        LossCause::Skipped => ("up to ", "the kernel skipped our programs"),
        LossCause::Interrupted => ("", "the trace was ended before they were printed"),
        LossCause::RateLimit => ("", "they were over the rate limit"),
    };
    put(
        out,
        &format!("lost {bound}{} {} events: {cause}", lost.count, lost.kind),
    );
}
