//! Formats io_uring operations.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Address, Boolean, Integer, Word},
            always, maybe,
        },
        members,
    },
    mark::Mark,
    value::{digits, number::put},
};
use rtrace_model::{Event, Uring};

impl EventFormat for Uring {
    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        write_operation(out, self);
        if self.result.is_some() {
            context.took(out, event.ended - event.began);
        }
    }

    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, _: &mut JsonContext) {
        members::quoted(out, "name", |out| write_name(out, self));
        if let Some(fd) = self.descriptor() {
            members::number(
                out,
                if self.is_fixed_file {
                    "fixed_file"
                } else {
                    "fd"
                },
                fd.0,
            );
        }
        members::address(out, "user_data", self.user_data);
        members::optional(out, "ret", self.errno().map_or(self.result, |_| Some(-1)));
        if let Some(errno) = self.errno() {
            members::quoted(out, "errno", |out| match errno.name() {
                Some(name) => out.extend_from_slice(name.as_bytes()),
                None => digits::decimal(out, errno.0),
            });
        }
        members::time(
            out,
            "dur_ns",
            self.result.map(|_| event.ended - event.began),
        );
        members::flag(out, "more", self.has_more);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let (mut name, mut detail) = (b"io_uring ".to_vec(), Vec::new());
        write_name(&mut name, self);
        write_operation(&mut detail, self);
        vec![Mark {
            is_asynchronous: true,
            ..Mark::new(event, &String::from_utf8_lossy(&name), &detail)
        }]
    }
}

fn write_name(out: &mut Vec<u8>, operation: &Uring) {
    match operation.name() {
        Some(name) => put(out, name),
        None => digits::decimal(out, operation.opcode),
    }
}

fn write_operation(out: &mut Vec<u8>, operation: &Uring) {
    put(out, "io_uring ");
    write_name(out, operation);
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

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --uring: an io_uring operation", vec![
        always("name", Word, "The operation's name, such as READ, or its opcode if rtrace knows no name"),
        maybe("fd", Integer, "The file descriptor that the operation acts on"),
        maybe("fixed_file", Integer, "The index of the operation's file among the ring's registered files. Replaces fd"),
        always("user_data", Address, "The user_data value that the program submitted with the operation"),
        always("ret", Integer, "The operation's result; -1 on error; null if no completion was seen").or_null(),
        maybe("errno", Word, "The error, such as ENOENT, if the operation failed"),
        always("dur_ns", Integer, "The time since the operation's submission or previous completion; null if no completion was seen").or_null(),
        maybe("more", Boolean, "The operation is multishot, and will complete again"),
    ])
}
