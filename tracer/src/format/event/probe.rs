//! Hits of tracepoints.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    format::{
        json::{
            members,
            schema::member::{
                JsonType::{Integer, Word},
                always, exact, maybe, objects,
            },
        },
        mark::Mark,
        value::{
            escape::{self, Hex},
            number::put,
        },
    },
    model::{Event, Probe},
};

/// What the values may take of a line of JSON. Escaped and with their `_b64`, the longest would not fit.
const ROOM: usize = 1 << 10;

impl EventFormat for Probe {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        escape::text(out, self.name.as_bytes());
        out.push(b'(');
        write_fields(out, self);
        out.push(b')');
        if let Some(context) = self.context {
            put(out, &format!(" [{context} on CPU {}]", self.cpu));
        }
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::text(out, "name", self.name.as_bytes());
        members::number(out, "cpu", self.cpu);
        if let Some(context) = self.context {
            members::text(out, "context", context.as_bytes());
        }
        let start = out.len();
        write_members(out, self, usize::MAX);
        if out.len() - start > 12 * ROOM {
            out.truncate(start);
            write_members(out, self, ROOM / self.fields.len());
            members::raw(out, "truncated", r#"["fields"]"#);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = Vec::new();
        write_fields(&mut detail, self);
        vec![Mark::new(event, &self.name, &detail)]
    }
}

fn write_fields(out: &mut Vec<u8>, probe: &Probe) {
    for (index, field) in probe.fields.iter().enumerate() {
        put(out, if index == 0 { "" } else { ", " });
        escape::text(out, field.name.as_bytes());
        out.push(b'=');
        match &probe.text[field.value.clone()] {
            value if field.is_string => escape::quoted(out, value, Hex::Never),
            value => escape::text(out, value),
        }
    }
}

fn write_members(out: &mut Vec<u8>, probe: &Probe, longest: usize) {
    members::raw(out, "fields", "[");
    for (index, field) in probe.fields.iter().enumerate() {
        put(out, if index == 0 { "{" } else { ",{" });
        escape::json_member(out, "name", field.name.as_bytes());
        let value = &probe.text[field.value.clone()];
        members::text(out, "value", &value[..value.len().min(longest)]);
        if let Some(int) = field.int {
            members::number(out, "int", int);
        }
        out.push(b'}');
    }
    out.push(b']');
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From -e GROUP:NAME: a hit of a tracepoint", vec![
        always("name", Word, "Such as sched:sched_switch"),
        always("cpu", Integer, "Where it ran"),
        maybe("context", Word, "interrupt or softirq; the line then names no thread"),
        always("fields", objects(vec![
            always("name", Word, "As the kernel has it"),
            always("value", Word, "As text, with the names of flags and symbols"),
            exact("value"),
            maybe("int", Integer, "For an integer: its 64 bits, taken as signed"),
        ]), "In the kernel's order"),
    ])
}
