//! Sampled allocations, and their freeing.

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
use rtrace_model::{Event, HeapChange};

impl EventFormat for HeapChange {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        _ = match self.allocated {
            Some((size, _)) => write!(out, "allocated {size} bytes at {:#x}", self.address),
            None => write!(out, "freed {:#x}", self.address),
        };
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::address(out, "addr", self.address);
        if let Some((size, weight)) = self.allocated {
            members::number(out, "size", size.min(i64::MAX as u64));
            members::number(out, "period", weight.min(i64::MAX as u64));
        }
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mark = |(size, _)| Mark::new(event, "allocation", format!("{size} bytes").as_bytes());
        Vec::from_iter(self.allocated.map(mark))
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From record --heap: a block that was sampled is allocated or freed", vec![
        always("addr", Address, "The block"),
        maybe("size", Integer, "Its bytes; absent when it is freed"),
        maybe("period", Integer, "How many allocated bytes it stands for"),
    ])
}
