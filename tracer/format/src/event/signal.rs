//! Formats signals.

use super::contract::{EventFormat, EventSchema, HIGHLIGHT, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType,
            JsonType::{Boolean, Integer, Word},
            always, exact, maybe,
        },
        members,
    },
    mark::Mark,
    value::{digits, escape, number::put, text},
};
use rtrace_model::{Event, Signal};
use rtrace_syscall::{shape, signal_name};

impl EventFormat for Signal<'_> {
    fn color(&self) -> Option<&'static str> {
        Some(HIGHLIGHT)
    }

    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        write_signal_name(out, self.number);
        if let Some(info) = self.info {
            out.push(b' ');
            text::values(out, info, context.plain_style());
        }
        if self.is_oom_kill {
            put(out, " from the OOM killer");
        } else if let Some(name) = self.sender_comm {
            put(out, " from ");
            escape::text(out, name.bytes());
        }
        put(out, if self.is_ignored { " ignored" } else { "" });
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut JsonContext) {
        members::quoted(out, "signal", |out| write_signal_name(out, self.number));
        if let Some(sender) = self.sender {
            members::optional(out, "sender_pid", sender.map(|pid| pid.0));
        }
        if let Some(name) = self.sender_comm {
            members::text(out, "sender_comm", name.bytes());
        }
        members::flag(out, "oom_kill", self.is_oom_kill);
        members::flag(out, "ignored", self.is_ignored);
        if let Some(info) = self.info {
            members::key(out, "info");
            context.values.value(out, info);
        }
        if self.sender == Some(None) {
            members::raw(out, "unreadable", r#"["sender_pid"]"#);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let detail = match self.sender_comm {
            _ if self.is_oom_kill => b"from the OOM killer".to_vec(),
            Some(name) => [b"from ", name.bytes()].concat(),
            None => Vec::new(),
        };
        vec![Mark::new(event, &signal_text(self.number), &detail)]
    }
}

pub fn write_signal_name(out: &mut Vec<u8>, number: u32) {
    match signal_name(number) {
        Some(name) => put(out, name),
        None => digits::decimal(out, number),
    }
}

pub fn signal_text(number: u32) -> String {
    signal_name(number).map_or_else(|| format!("signal {number}"), |name| name.to_string())
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("A signal sent to a thread", vec![
        always("signal", Word, "The signal's name, such as SIGCHLD"),
        maybe("sender_pid", Integer, "The process that sent the signal; null if its id in rtrace's pid namespace is unknown").or_null(),
        maybe("sender_comm", Word, "The name of the process that sent the signal, if it is known"),
        exact("sender_comm"),
        maybe("oom_kill", Boolean, "The kernel's OOM killer sent the signal"),
        maybe("ignored", Boolean, "The kernel discarded the signal without delivering it"),
        maybe("info", JsonType::decoded("", &shape::of_signal()), "The signal's decoded siginfo_t"),
    ])
}
