//! `--json`: one JSON object per line.
//!
//! For speed, event lines are formatted by hand. Only rare lines use serde_json.

use super::{
    Format, ReportWriter,
    columns::LineOptions,
    event::{
        Shown,
        contract::{EventFormat, JsonContext},
        with_shown,
    },
    json::{JsonStream, Labels, StreamCounts},
    stack,
    value::json::JsonValues,
};
use rtrace_model::{
    CallRenderer, Descriptors, Detail, Event, EventType, Kind, Nanos, Notice, RenderedCall,
    Rendering, Run,
};

pub struct JsonFormat {
    stream: JsonStream,
    /// The stream's counts before the last write, which `take_back` restores.
    earlier: StreamCounts,
    context: JsonContext,
    look: LineOptions,
}

impl JsonFormat {
    /// `descriptors` sets how much is shown about each file descriptor (`-y`, `-yy`).
    pub fn new(run: &Run, detail: &Detail, descriptors: Descriptors) -> Self {
        Self {
            look: LineOptions::default(),
            stream: JsonStream::new(run),
            earlier: StreamCounts::default(),
            context: JsonContext {
                values: JsonValues::new(detail, descriptors),
                abi: run.abi,
                scratch: Vec::new(),
            },
        }
    }

    #[must_use]
    pub fn labelled(mut self, labels: &Labels) -> Self {
        self.stream = self.stream.labelled(labels);
        self
    }

    /// Leaves out the exits that `look` hides.
    #[must_use]
    pub fn quietened(self, look: LineOptions) -> Self {
        Self { look, ..self }
    }

    #[inline]
    fn line(&mut self, out: &mut Vec<u8>, event: &Event<'_>, kind: &dyn EventFormat) {
        let (line, context) = (out.len(), &mut self.context);
        let name = event.kind.event_type().map_or("", |it| it.name());
        self.stream.open(out, event.wall, name, event.task);
        if let Some(task) = event.runtime_task {
            crate::runtime_task::json(out, task);
        }
        if let Some(frames) = event.stack {
            context.values.reserve(stack::LEAST_ROOM);
            kind.json(out, event, context);
            stack::json(out, frames, line, context.values.has_limit());
        } else {
            kind.json(out, event, context);
        }
        out.extend_from_slice(b"}\n");
    }
}

impl Format for JsonFormat {
    fn start(&mut self, out: &mut Vec<u8>) {
        self.stream.start(out);
    }

    #[inline]
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        self.earlier = self.stream.counts;
        if matches!(event.kind, Kind::Exit(exit) if self.look.hides(exit)) {
            return;
        }
        with_shown(event, |shown| match shown {
            Shown::Event(kind) => self.line(out, event, kind),
            Shown::Lost(lost) => self.stream.lost(out, event.wall, lost),
            Shown::Nothing => {}
        });
    }

    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a> {
        self.earlier = self.stream.counts;
        ReportWriter::Json(out, &mut self.stream)
    }

    fn has_notices(&self) -> bool {
        true
    }

    fn notice(&mut self, out: &mut Vec<u8>, wall: Nanos, notice: &Notice) {
        self.earlier = self.stream.counts;
        self.stream.notice(out, wall, notice);
    }

    fn end(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        self.earlier = self.stream.counts;
        self.stream.end(out, wall);
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        Some(Box::new(self.context.clone()))
    }

    #[inline]
    fn rendered_call(&mut self, out: &mut Vec<u8>, call: &RenderedCall<'_>) {
        self.stream
            .open(out, call.wall, EventType::Syscall.name(), call.task);
        out.extend_from_slice(call.text);
    }

    fn start_again(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        self.stream.start_at(out, wall);
    }

    /// Restores the counts, because the next file's `start` line takes the next `seq` number.
    fn take_back(&mut self) -> bool {
        self.stream.counts = self.earlier;
        true
    }
}

impl CallRenderer for JsonContext {
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering {
        let (start, Kind::Syscall(syscall)) = (out.len(), event.kind) else {
            return Rendering::Declined;
        };
        syscall.json(out, event, self);
        // How much a long call is truncated depends on whether an earlier line had a stack, which a
        // worker thread cannot know.
        if self.values.may_cut(out.len() - start, stack::LEAST_ROOM) {
            out.truncate(start);
            return Rendering::Declined;
        }
        out.extend_from_slice(b"}\n");
        Rendering::Written
    }
}
