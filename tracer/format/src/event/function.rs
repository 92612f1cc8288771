//! Formats calls of user-space functions.

use super::{
    contract::{EventFormat, EventSchema, JsonContext, TextContext},
    probe::{fields_member, write_call, write_json_fields, write_value},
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
    value::{escape, number::put},
};
use rtrace_model::{Event, Function, FunctionEnding, FunctionFormat};

impl EventFormat for Function {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        write_call(out, &self.call);
        write_ending(out, self, event, context);
    }

    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, _: &mut JsonContext) {
        let (origin, name) = FunctionFormat::split_label(&self.call.name);
        members::text(out, "name", name.as_bytes());
        if let Some(origin) = origin {
            members::text(out, "origin", origin.as_bytes());
        }
        members::text(out, "module", self.module.as_bytes());
        write_json_fields(
            out,
            &self.call,
            self.result.as_ref().is_some_and(|it| it.is_cut),
        );
        members::optional(out, "ret", self.result.as_ref().and_then(|it| it.int));
        if let Some(result) = &self.result {
            members::text(out, "result", &self.call.text[result.value.clone()]);
        }
        members::time(
            out,
            "dur_ns",
            (self.ending == FunctionEnding::Returned).then(|| event.ended - event.began),
        );
        members::flag(out, "tail_call", self.ending == FunctionEnding::TailCall);
        members::flag(out, "detached", self.is_detached);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = Vec::new();
        write_call(&mut detail, &self.call);
        write_result(&mut detail, self);
        // A call that never returned overlaps the thread's later events, so it cannot nest.
        vec![Mark {
            is_asynchronous: self.ending == FunctionEnding::Never,
            ..Mark::new(event, &self.call.name, &detail)
        }]
    }
}

/// Appends `name(args) {`, which precedes the events nested in a call.
pub fn write_opening(out: &mut Vec<u8>, function: &Function) {
    write_call(out, &function.call);
    put(out, " {");
}

/// Appends `} name = result`, which follows the events nested in a call.
pub fn write_closing(
    out: &mut Vec<u8>,
    function: &Function,
    event: &Event<'_>,
    context: &TextContext,
) {
    put(out, "} ");
    escape::text(out, function.call.name.as_bytes());
    write_ending(out, function, event, context);
}

fn write_ending(out: &mut Vec<u8>, function: &Function, event: &Event<'_>, context: &TextContext) {
    write_result(out, function);
    if function.ending == FunctionEnding::Returned {
        context.took(out, event.ended - event.began);
    }
}

fn write_result(out: &mut Vec<u8>, function: &Function) {
    match (function.ending, &function.result) {
        (FunctionEnding::Never, _) if function.is_detached => {
            put(out, " = ? (no return before the trace ended)")
        }
        (FunctionEnding::Never, _) => put(out, " = ? (never returned)"),
        (FunctionEnding::TailCall, _) => put(out, " = ? (tail call)"),
        (FunctionEnding::Returned, Some(result)) => {
            put(out, " = ");
            write_value(out, &function.call, result);
        }
        (FunctionEnding::Returned, None) => {}
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --func: a call of a user-space function", vec![
        always("name", Word, "The function's name, demangled and without its parameters"),
        maybe("origin", Word, "Only if several probed functions have this name: the module, the source file or the address that tells this one from the others"),
        always("module", Word, "The name of the executable or library that contains the function"),
        fields_member(),
        always("ret", Integer, "The return value as an integer; null if there is none, it could not be read, or no return was seen").or_null(),
        maybe("result", Word, "The return value as text"),
        exact("result"),
        always("dur_ns", Integer, "How long the call took, in wall time; null if no return was seen").or_null(),
        maybe("tail_call", Boolean, "The function ended with a jump into another library or through a pointer, so its return was not seen"),
        maybe("detached", Boolean, "The trace ended while the thread was alive, so the call may yet return"),
    ])
}
