//! Formats page faults.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Address, Boolean, Integer, Word},
            always, exact, maybe,
        },
        members,
    },
    mark::Mark,
    value::{digits, escape, number::put},
};
use rtrace_model::{Event, Fault};

impl EventFormat for Fault<'_> {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut TextContext) {
        write_place(out, self, context);
        if let Some(took) = self.took {
            context.took(out, took);
        }
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, context: &mut JsonContext) {
        members::address(out, "addr", self.address);
        members::raw(out, "major", if self.is_major { "true" } else { "false" });
        members::time(out, "dur_ns", self.took);
        members::address(out, "ip", self.ip);
        if let Some(access) = self.access {
            members::text(out, "access", access.name().as_bytes());
        }
        if let Some((mapping, offset)) = self.mapping {
            context.scratch.clear();
            mapping.write(&mut context.scratch);
            members::number(out, "offset", offset.min(i64::MAX as u64));
            members::path(out, "mapping", &context.scratch);
        } else {
            members::raw(out, "mapping", "null");
            members::raw(out, "unreadable", r#"["mapping"]"#);
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = format!("{:#x}", self.address).into_bytes();
        if let Some((mapping, offset)) = self.mapping {
            detail.push(b' ');
            mapping.write(&mut detail);
            detail.extend(format!("+{offset:#x}").bytes());
        }
        let name = if self.is_major {
            "major fault"
        } else {
            "minor fault"
        };
        vec![Mark::new(event, name, &detail)]
    }
}

/// Appends the kind of fault, its address and its mapping.
pub fn write_place(out: &mut Vec<u8>, fault: &Fault<'_>, context: &mut TextContext) {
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
        context.scratch.clear();
        mapping.write(&mut context.scratch);
        out.push(b' ');
        escape::text(
            out,
            context
                .scratch
                .rsplit(|byte| *byte == b'/')
                .next()
                .unwrap_or_default(),
        );
        out.push(b'+');
        digits::address(out, offset);
    } else {
        put(out, " (mapping unreadable)");
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --faults: a page fault", vec![
        always("addr", Address, "The address that was accessed"),
        always("major", Boolean, "Whether this was a major fault, which had to wait for disk I/O"),
        always("dur_ns", Integer, "How long the fault took, in wall time; null if its start was not seen").or_null(),
        always("ip", Address, "The address of the faulting instruction"),
        maybe("access", Word, "What the instruction did with the memory: read, write or execute; absent if that is not known"),
        always("mapping", Word, "The mapped file that contains the address, or a name such as [heap]; null if it could not be read").or_null(),
        exact("mapping"),
        maybe("offset", Integer, "The offset of the address in the mapped file or region, in bytes"),
    ])
}
