//! What the timeline says of an event, for an output that shows its time and thread itself.

use crate::{
    columns::LineOptions,
    event::{Shown, contract::TextContext, with_shown},
    timeline::TimelineFormat,
};
use rtrace_model::{Event, Run};

pub struct EventWords(TextContext);

impl EventWords {
    pub fn new(run: &Run) -> Self {
        let timeline = TimelineFormat::new(run, LineOptions::default(), Default::default());
        Self(timeline.context().clone())
    }

    pub fn of(&mut self, event: &Event<'_>) -> String {
        let mut out = Vec::new();
        with_shown(event, |shown| {
            if let Shown::Event(kind) = shown {
                kind.text(&mut out, event, &mut self.0);
            }
        });
        String::from_utf8_lossy(&out).into_owned()
    }
}
