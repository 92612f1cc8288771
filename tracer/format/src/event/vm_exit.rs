//! Formats VM exits of KVM guests.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Integer, Word},
            always,
        },
        members,
    },
    mark::Mark,
    value::{digits, escape, number::put},
};
use rtrace_model::{Event, VmExit};

impl EventFormat for VmExit<'_> {
    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        put(out, "guest exit ");
        escape::text(out, self.reason.as_bytes());
        if let Some(vcpu) = self.vcpu {
            put(out, " on vcpu ");
            digits::decimal(out, vcpu);
        }
        match self.is_resumed {
            true => context.took(out, event.ended - event.began),
            false => put(out, " (not resumed)"),
        }
    }

    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, _: &mut JsonContext) {
        members::text(out, "name", self.reason.as_bytes());
        members::optional(out, "vcpu", self.vcpu);
        members::time(
            out,
            "dur_ns",
            self.is_resumed.then(|| event.ended - event.began),
        );
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        // An exit handled in user space begins in one ioctl and ends in the next, so it cannot
        // nest.
        vec![Mark {
            is_asynchronous: true,
            ..Mark::new(event, &format!("guest exit {}", self.reason), b"")
        }]
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --guest: a virtual CPU left its guest", vec![
        always("name", Word, "The exit reason, as the kernel's kvm_exit tracepoint prints it"),
        always("vcpu", Integer, "The number of the virtual CPU; null if the kernel does not report it").or_null(),
        always("dur_ns", Integer, "The time until the guest ran again; null if it never did").or_null(),
    ])
}
