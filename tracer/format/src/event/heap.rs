//! Formats sampled heap allocations and frees.

use std::io::Write;

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    json::{
        member_schema::{
            JsonType::{Address, Integer},
            always, maybe,
        },
        members,
    },
    mark::Mark,
};
use rtrace_model::{Event, HeapChange, HeapMemory};

impl EventFormat for HeapChange {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        let address = self.address;
        _ = match (self.allocated, self.memory) {
            (Some((size, _)), _) => write!(out, "allocated {size} bytes at {address:#x}"),
            (_, HeapMemory::Unmapped(size)) => write!(out, "unmapped {size} bytes at {address:#x}"),
            (None, _) => write!(out, "freed {address:#x}"),
        };
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::address(out, "addr", self.address);
        if let Some((size, weight)) = self.allocated {
            members::number(out, "size", size.min(i64::MAX as u64));
            members::number(out, "period", weight.min(i64::MAX as u64));
        }
        if let HeapMemory::Unmapped(size) = self.memory {
            members::number(out, "unmapped", size.min(i64::MAX as u64));
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mark = |(size, _)| Mark::new(event, "allocation", format!("{size} bytes").as_bytes());
        Vec::from_iter(self.allocated.map(mark))
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From record --heap: a sampled heap block was allocated or freed", vec![
        always("addr", Address, "The address of the block"),
        maybe("size", Integer, "The size of the allocated block, in bytes; absent for a free"),
        maybe("period", Integer, "How many allocated bytes this sample represents; absent for a free"),
        maybe("unmapped", Integer, "How many bytes were unmapped at addr. They may cover parts of several mappings, or none that was recorded"),
    ])
}
