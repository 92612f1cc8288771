//! What each kind of event must be able to do, to be in every output.

use crate::{
    columns,
    columns::{Columns, LineOptions},
    json::member_schema::Member,
    mark::Mark,
    value::{json::JsonValues, number::put, text::TextStyle},
};
use rtrace_model::{Abi, Event, Nanos};

pub const MICROSECONDS: u8 = 6;

pub const DIM: &str = "\x1b[2m";
pub const ALERT: &str = "\x1b[1;31m";
pub const NOTICE: &str = "\x1b[33m";
pub const PLAIN: &str = "\x1b[0m";

/// What a type of JSON line is, and the members that it has of its own.
pub type EventSchema = (&'static str, Vec<Member>);

pub trait EventFormat {
    /// The colour of its line, which then starts with a dot. A call has neither.
    fn color(&self) -> Option<&'static str> {
        Some(DIM)
    }

    /// Appends its line of the timeline, after the time and the thread.
    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext);

    /// Appends its own JSON members, each after a comma.
    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut JsonContext);

    /// What Perfetto and the Firefox Profiler show for it.
    fn marks(&self, event: &Event<'_>) -> Vec<Mark>;
}

#[derive(Clone)]
pub struct TextContext {
    pub look: LineOptions,
    pub columns: Columns,
    /// The machine's own.
    pub abi: Abi,
    /// The last request that was shown and has no parent.
    pub last_request: Option<u64>,
    pub scratch: Vec<u8>,
}

impl TextContext {
    #[inline]
    pub fn color(&self, out: &mut Vec<u8>, color: &str) {
        if self.look.style.color {
            put(out, color);
        }
    }

    /// For values in a line that has one colour throughout.
    pub fn plain_style(&self) -> TextStyle {
        TextStyle {
            color: false,
            ..self.look.style
        }
    }

    /// Appends ` <seconds>`.
    #[inline]
    pub fn took(&self, out: &mut Vec<u8>, took: Nanos) {
        columns::took(out, took, self.look.durations.unwrap_or(MICROSECONDS));
    }
}

#[derive(Clone)]
pub struct JsonContext {
    pub values: JsonValues,
    /// The machine's own.
    pub abi: Abi,
    pub scratch: Vec<u8>,
}
