//! Syscalls, ended or in progress.

use super::contract::{DIM, EventFormat, EventSchema, JsonContext, NOTICE, PLAIN, TextContext};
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
    value::{digits, number::put, text},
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
        call(out, self, context);
        text::result(out, &self.call, context.look.style);
        write_tampering(out, self.tampering);
        if self.outcome == CallOutcome::Detached {
            put(out, " (still in progress)");
        }
        context.color(out, DIM);
        match self.took {
            Some(took) => context.took(out, took),
            None => put(out, " <?>"),
        }
        spent(out, self);
        context.color(out, PLAIN);
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut JsonContext) {
        out.push(b',');
        context.values.call(out, &self.call);
        circumstances(out, self, context);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let style = text::TextStyle {
            descriptors: Descriptors::Paths,
            ..Default::default()
        };
        let mut detail = Vec::new();
        text::call(&mut detail, &self.call, style);
        text::result(&mut detail, &self.call, style);
        write_tampering(&mut detail, self.tampering);
        vec![Mark::new(event, self.call.name, &detail)]
    }
}

impl EventFormat for BlockedCall<'_> {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        call(out, self.0, context);
        context.color(out, NOTICE);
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
        circumstances(out, self.0, context);
    }

    fn marks(&self, _: &Event<'_>) -> Vec<Mark> {
        // The call's own mark covers it.
        Vec::new()
    }
}

#[inline]
fn call(out: &mut Vec<u8>, syscall: &Syscall<'_>, context: &TextContext) {
    context.columns.number_and_site(out, syscall);
    if syscall.call.abi != context.abi {
        put(out, syscall.call.abi.name());
        out.push(b':');
    }
    text::call(out, &syscall.call, context.look.style);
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

#[inline]
fn circumstances(out: &mut Vec<u8>, syscall: &Syscall<'_>, context: &JsonContext) {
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
        always("fd", Integer, "The descriptor; -100 for the working directory"),
        always("path", Word, "What it is open on"),
        exact("path"),
        maybe("socket", Word, "With -yy: its protocol and ends"),
        maybe("handle", Word, "With -yy: what a pidfd, eventfd or signalfd stands for"),
        maybe("deleted", Boolean, "The file has been deleted"),
    ];
    vec![
        always("name", Word, "The call; syscall_0x… for a number that has no name"),
        always("args", JsonType::decoded("", &shape::of_all_calls()), "Its arguments"),
        always("dur_ns", Integer, "Wall time; null if the start was not seen").or_null(),
        maybe("abi", Word, "Its ABI, if that is not the machine's own"),
        maybe("files", objects(file), "With -y: the descriptors in the call and its result"),
        maybe("injected", Boolean, "From --inject: its result is made up, or it was delayed or signalled"),
        maybe("ip", Address, "With -i: where the program made it"),
        maybe("cpu_ns", Integer, "With --sched: its time on a CPU"),
        maybe("blocked_ns", Integer, "With --sched: its time blocked"),
        maybe("runq_ns", Integer, "With --sched: its time waiting for a CPU"),
        maybe("minor_faults", Integer, "With --faults: minor faults during the call"),
        maybe("major_faults", Integer, "With --faults: major faults during the call"),
    ]
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("A call that has ended", [call_members(), vec![
        always("ret", Integer, "Its result; -1 on error; null if it never returned, or is to be restarted").or_null(),
        maybe("errno", Word, "The error, such as ENOENT, or a restart code such as ERESTARTSYS"),
        maybe("detached", Boolean, "It was still in progress when the trace ended"),
    ]].concat())
}

pub fn blocked_schema() -> EventSchema {
    let about =
        "A call in progress at attach, or for over half a second. Its syscall line still follows";
    (about, call_members())
}
