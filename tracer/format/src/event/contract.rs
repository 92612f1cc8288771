//! The trait that each kind of event implements in order to appear in every output format.

use crate::{
    columns,
    columns::{Columns, LineOptions},
    json::member_schema::Member,
    mark::Mark,
    value::{json::JsonValues, number::put, text::TextStyle},
};
use rtrace_model::{Abi, Event, Nanos};

pub(crate) const MICROSECONDS: u8 = 6;

pub const DIM: &str = "\x1b[2m";
pub const ALERT: &str = "\x1b[1;31m";
pub const HIGHLIGHT: &str = "\x1b[33m";
pub const PLAIN: &str = "\x1b[0m";

/// The description of a type of JSON line, and the members that are specific to it.
pub(crate) type EventSchema = (&'static str, Vec<Member>);

pub(crate) trait EventFormat {
    /// The colour of the event's timeline line, which then starts with a dot. `None` for syscalls
    /// and function calls, which have no dot.
    fn color(&self) -> Option<&'static str> {
        Some(DIM)
    }

    /// Appends the part of the event's timeline line that follows the time and the thread.
    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext);

    /// Appends the JSON members specific to this kind of event, each preceded by a comma.
    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut JsonContext);

    /// The spans or instants that Perfetto and the Firefox Profiler show for the event.
    fn marks(&self, event: &Event<'_>) -> Vec<Mark>;
}

#[derive(Clone)]
pub struct TextContext {
    pub look: LineOptions,
    pub(crate) columns: Columns,
    /// The traced machine's native ABI.
    pub abi: Abi,
    /// The id of the last printed request that has no parent.
    pub(crate) last_request: Option<u64>,
    pub scratch: Vec<u8>,
}

impl TextContext {
    #[inline]
    pub fn color(&self, out: &mut Vec<u8>, color: &str) {
        if self.look.style.color {
            put(out, color);
        }
    }

    /// The style without colours, for values in a line that has one colour throughout.
    pub(crate) fn plain_style(&self) -> TextStyle {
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
pub(crate) struct JsonContext {
    pub values: JsonValues,
    /// The traced machine's native ABI.
    pub abi: Abi,
    pub scratch: Vec<u8>,
}
