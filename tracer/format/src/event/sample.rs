//! Formats samples of perf events.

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
    value::{digits, escape, number::put},
};
use rtrace_analysis::profile::function_name;
use rtrace_model::{Event, Sample};

impl EventFormat for Sample<'_> {
    fn text(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut TextContext) {
        escape::text(out, self.event.as_bytes());
        put(out, " sample ");
        digits::address(out, self.ip);
        put(out, if self.is_in_guest { " in a guest" } else { "" });
    }

    fn json(&self, out: &mut Vec<u8>, _: &Event<'_>, _: &mut JsonContext) {
        members::text(out, "event", self.event.as_bytes());
        members::address(out, "addr", self.ip);
        members::number(out, "period", self.period.min(i64::MAX as u64));
        members::number(out, "cpu", self.cpu);
        members::flag(out, "guest", self.is_in_guest);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let leaf = event.stack.and_then(|stack| stack.frames().first());
        let name = leaf.map_or("[unknown]".into(), |frame| function_name(frame));
        vec![Mark::new(event, &name, self.event.as_bytes())]
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --sample: a sample of a perf event", vec![
        always("event", Word, "The perf event that was actually sampled"),
        always("addr", Address, "The address of the sampled instruction"),
        always("period", Integer, "How many events this sample represents; nanoseconds for a clock event"),
        always("cpu", Integer, "The CPU on which the sample was taken"),
        maybe("guest", Boolean, "The sample was taken while a KVM guest was running"),
    ])
}
