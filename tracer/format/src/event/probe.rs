//! Formats hits of tracepoints and static probes. Function calls reuse the code for fields.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Integer, Word},
            Member, always, exact, maybe, objects,
        },
        members,
    },
    mark::Mark,
    value::{escape, escape::Hex, number::put},
};
use rtrace_model::{Event, Probe, ProbeField};

/// The bytes that all of a probe's values share if its JSON line must be shortened. After escaping,
/// and with their `_b64` members, the longest values would not fit in a line.
const ROOM: usize = 1 << 10;

impl EventFormat for Probe {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        write_call(out, self);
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
        write_json_fields(out, self, false);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = Vec::new();
        write_fields(&mut detail, self);
        vec![Mark::new(event, &self.name, &detail)]
    }
}

pub fn write_call(out: &mut Vec<u8>, probe: &Probe) {
    escape::text(out, probe.name.as_bytes());
    out.push(b'(');
    write_fields(out, probe);
    out.push(b')');
}

pub fn write_value(out: &mut Vec<u8>, probe: &Probe, field: &ProbeField) {
    match &probe.text[field.value.clone()] {
        value if field.is_string => escape::quoted(out, value, Hex::Never),
        value => escape::text(out, value),
    }
    put(out, if field.is_cut { "..." } else { "" });
}

pub fn write_json_fields(out: &mut Vec<u8>, probe: &Probe, is_result_cut: bool) {
    let (start, mut is_cut) = (out.len(), probe.fields.iter().any(|field| field.is_cut));
    write_members(out, probe, usize::MAX);
    if out.len() - start > 12 * ROOM {
        out.truncate(start);
        write_members(out, probe, ROOM / probe.fields.len());
        is_cut = true;
    }
    match (is_cut, is_result_cut) {
        (true, true) => members::raw(out, "truncated", r#"["fields","result"]"#),
        (true, false) => members::raw(out, "truncated", r#"["fields"]"#),
        (false, true) => members::raw(out, "truncated", r#"["result"]"#),
        (false, false) => {}
    }
}

fn write_fields(out: &mut Vec<u8>, probe: &Probe) {
    for (index, field) in probe.fields.iter().enumerate() {
        put(out, if index == 0 { "" } else { ", " });
        escape::text(out, field.name.as_bytes());
        out.push(b'=');
        write_value(out, probe, field);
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
pub fn fields_member() -> Member {
    always("fields", objects(vec![
        always("name", Word, "The name of the field or argument, or else of the register that holds it"),
        always("value", Word, "The value as text, with flags and constants shown by name"),
        exact("value"),
        maybe("int", Integer, "The value of an integer or a pointer, as a signed 64-bit number"),
    ]), "The fields or arguments, in the order in which they are declared")
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From -e GROUP:NAME and --usdt: a hit of a tracepoint or a static probe", vec![
        always("name", Word, "The name of the tracepoint or probe, such as sched:sched_switch"),
        always("cpu", Integer, "The CPU on which the probe was hit"),
        maybe("context", Word, "interrupt or softirq, if the hit was outside task context. The line then has no pid, tid or comm"),
        fields_member(),
    ])
}
