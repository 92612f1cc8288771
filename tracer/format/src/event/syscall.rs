//! Formats syscalls, both finished and in progress.

use super::contract::{DIM, EventFormat, EventSchema, HIGHLIGHT, JsonContext, PLAIN, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType,
            JsonType::{Address, Boolean, Integer, Word},
            Member, always, exact, maybe, objects,
        },
        members,
    },
    mark::Mark,
    units,
    units::write_duration,
    value::{digits, number::put, text, text::TextStyle},
};
use rtrace_model::{CallOutcome, Descriptors, Event, Syscall, Tampering};
use rtrace_syscall::shape;

/// A call in progress.
pub struct BlockedCall<'a>(pub &'a Syscall<'a>);

impl EventFormat for Syscall<'_> {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        write_call(out, self, context, context.look.style);
        write_result(out, self, context.look.style);
        context.color(out, DIM);
        match self.took {
            Some(took) => context.took(out, took),
            None => put(out, " <?>"),
        }
        write_off_cpu_and_faults(out, self);
        context.color(out, PLAIN);
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut JsonContext) {
        out.push(b',');
        context.values.call(out, &self.call);
        write_call_details(out, self, context);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let detail = syscall_detail(self, Descriptors::Paths);
        vec![Mark::new(event, self.call.name, &detail)]
    }
}

/// A syscall and its result on one line, for a viewer that shows its time and thread by itself.
pub fn syscall_detail(syscall: &Syscall<'_>, descriptors: Descriptors) -> Vec<u8> {
    let style = TextStyle {
        descriptors,
        ..Default::default()
    };
    let mut detail = Vec::new();
    text::call(&mut detail, &syscall.call, style);
    text::result(&mut detail, &syscall.call, style);
    write_tampering(&mut detail, syscall.tampering);
    detail
}

impl EventFormat for BlockedCall<'_> {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        write_call(out, self.0, context, context.look.style);
        context.color(out, HIGHLIGHT);
        match self.0.took {
            Some(took) => {
                put(out, " blocked for ");
                units::seconds(out, took, 0, 1);
                put(out, " s");
            }
            None => put(out, " blocked since before the trace"),
        }
        context.color(out, PLAIN);
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut JsonContext) {
        out.push(b',');
        context.values.blocked(out, &self.0.call);
        write_call_details(out, self.0, context);
    }

    fn marks(&self, _: &Event<'_>) -> Vec<Mark> {
        // The mark of the finished call covers this time.
        Vec::new()
    }
}

#[inline]
pub fn write_call(
    out: &mut Vec<u8>,
    syscall: &Syscall<'_>,
    context: &TextContext,
    style: TextStyle,
) {
    context.columns.number_and_site(out, syscall);
    if syscall.call.abi != context.abi {
        put(out, syscall.call.abi.name());
        out.push(b':');
    }
    text::call(out, &syscall.call, style);
}

#[inline]
pub fn write_result(out: &mut Vec<u8>, syscall: &Syscall<'_>, style: TextStyle) {
    text::result(out, &syscall.call, style);
    write_tampering(out, syscall.tampering);
    if syscall.outcome == CallOutcome::Detached {
        put(out, " (still in progress)");
    }
}

#[inline]
pub fn write_tampering(out: &mut Vec<u8>, tampering: Tampering) {
    let Tampering {
        is_faked,
        is_delayed,
        is_signalled,
    } = tampering;
    for (is_so, mark) in [
        (is_faked, " (INJECTED)"),
        (is_delayed, " (DELAYED)"),
        (is_signalled, " (SIGNALLED)"),
    ] {
        if is_so {
            put(out, mark);
        }
    }
}

/// Appends a call's off-CPU time and page faults in brackets, if it had any.
pub fn write_off_cpu_and_faults(out: &mut Vec<u8>, syscall: &Syscall<'_>) {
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

#[inline]
fn write_call_details(out: &mut Vec<u8>, syscall: &Syscall<'_>, context: &JsonContext) {
    members::time(out, "dur_ns", syscall.took);
    if syscall.call.abi != context.abi {
        members::text(out, "abi", syscall.call.abi.name().as_bytes());
    }
    members::flag(out, "detached", syscall.outcome == CallOutcome::Detached);
    members::flag(out, "injected", syscall.tampering != Tampering::default());
    if let Some(ip) = syscall.ip {
        members::address(out, "ip", ip);
    }
    if let Some([cpu, blocked, runnable]) = syscall.account() {
        members::time(out, "cpu_ns", cpu);
        members::time(out, "blocked_ns", blocked);
        members::time(out, "runq_ns", runnable);
    }
    if let Some(count) = syscall.spent.minor_faults {
        members::number(out, "minor_faults", count);
    }
    if let Some(count) = syscall.spent.major_faults {
        members::number(out, "major_faults", count);
    }
}

#[rustfmt::skip]
fn call_members() -> Vec<Member> {
    let file = vec![
        always("fd", Integer, "The file descriptor; -100 (AT_FDCWD) for the working directory"),
        always("path", Word, "The path of the file that the descriptor refers to"),
        exact("path"),
        maybe("socket", Word, "With -yy: the socket's protocol and endpoints"),
        maybe("handle", Word, "With -yy: the process of a pidfd, the state of an eventfd, or the signals of a signalfd"),
        maybe("deleted", Boolean, "The file has been deleted"),
    ];
    vec![
        always("name", Word, "The syscall's name; syscall_0x… for a number that has no name"),
        always("args", JsonType::decoded("", &shape::of_all_calls()), "The syscall's decoded arguments, by name"),
        always("dur_ns", Integer, "The syscall's duration, in wall time; null if its start was not seen").or_null(),
        maybe("abi", Word, "The syscall's ABI, such as i386, if it is not the machine's native ABI"),
        maybe("files", objects(file), "With -y: the files behind the descriptors in the syscall's arguments and result"),
        maybe("injected", Boolean, "With --inject: rtrace faked the syscall's result, delayed it, or injected a signal"),
        maybe("ip", Address, "With -i: the instruction pointer at which the program made the syscall"),
        maybe("cpu_ns", Integer, "With --sched: the time that the syscall spent running on a CPU"),
        maybe("blocked_ns", Integer, "With --sched: the time that the syscall spent blocked"),
        maybe("runq_ns", Integer, "With --sched: the time that the syscall spent waiting for a CPU"),
        maybe("minor_faults", Integer, "With --faults: the number of minor page faults during the syscall"),
        maybe("major_faults", Integer, "With --faults: the number of major page faults during the syscall"),
    ]
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("A syscall that returned, or that was cut short by the thread's exit or the end of the trace", [call_members(), vec![
        always("ret", Integer, "The return value; -1 on error; null if the syscall never returned, or was interrupted with a restart code").or_null(),
        maybe("ret_addr", Address, "The return value in hex, if it is an address, as from mmap or brk"),
        maybe("errno", Word, "The error, such as ENOENT, or a restart code such as ERESTARTSYS"),
        maybe("detached", Boolean, "The syscall was still in progress when the trace ended"),
    ]].concat())
}

pub fn blocked_schema() -> EventSchema {
    let about = "A syscall that was in progress when rtrace attached, or has lasted over half a second. A syscall line follows when it ends";
    (about, call_members())
}
