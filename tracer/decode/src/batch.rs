//! A batch of joined records that owns their bytes, so that a worker thread can render its
//! syscalls.

use std::{ops::Range, sync::Arc};

use anyhow::Result;
use rtrace_ebpf::record::{Header, kind};

use super::{events::RecordDecoder, join::JoinedRecord, probe::Description, wall::WallClock};
use rtrace_model::{CallRenderer, EventSink, Nanos, Record, RenderedCall, Rendering, Stack, Task};

/// The size in bytes of a full batch. It is small enough to stay in a core's cache along with its
/// text, and large enough that passing it between threads costs little.
const BATCH_BYTES: usize = 48 << 10;

/// Consecutive records. A step of the wall clock ends a batch, so one copy of the clock serves all
/// its records.
pub struct RecordBatch {
    clock: WallClock,
    records: Vec<BatchedRecord>,
    bytes: Vec<u8>,
    tasks: Vec<Task>,
    /// For each record, after rendering: the outcome, the call's start time, and the end of its
    /// part of `text`.
    renderings: Vec<(Rendering, Nanos, usize)>,
    text: Vec<u8>,
    /// If set, the sink's `pause` is called with this time after the batch is delivered.
    pub pause: Option<Nanos>,
}

struct BatchedRecord {
    header: Header,
    body: Range<usize>,
    pieces: Option<Range<usize>>,
    task: Option<usize>,
    stack: Option<Stack>,
    format: Option<Arc<Description>>,
}

impl RecordBatch {
    pub fn new(clock: WallClock) -> Self {
        Self {
            clock,
            records: Vec::new(),
            bytes: Vec::new(),
            tasks: Vec::new(),
            renderings: Vec::new(),
            text: Vec::new(),
            pause: None,
        }
    }

    /// Empties the batch for reuse, keeping its allocations.
    pub fn reset(&mut self, clock: &WallClock) {
        self.clock.clone_from(clock);
        self.records.clear();
        self.bytes.clear();
        self.tasks.clear();
        self.renderings.clear();
        self.text.clear();
        self.pause = None;
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.records.len() * size_of::<Header>() >= BATCH_BYTES
    }

    #[inline]
    pub fn push(&mut self, joined: &JoinedRecord<'_>) {
        let mut keep = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let (body, pieces) = (keep(joined.record.body), joined.pieces.map(keep));
        let task = joined.task.map(|task| {
            if self.tasks.last() != Some(task) {
                self.tasks.push(task.clone());
            }
            self.tasks.len() - 1
        });
        let (header, stack) = (joined.record.header, joined.record.stack.cloned());
        self.records.push(BatchedRecord {
            header,
            body,
            pieces,
            task,
            stack,
            format: joined.format.cloned(),
        });
    }

    #[inline]
    fn with_joined<T>(&self, kept: &BatchedRecord, take: impl FnOnce(&JoinedRecord<'_>) -> T) -> T {
        take(&JoinedRecord {
            record: &Record {
                header: kept.header,
                body: &self.bytes[kept.body.clone()],
                stack: kept.stack.as_ref(),
            },
            task: kept.task.map(|index| &self.tasks[index]),
            pieces: kept.pieces.clone().map(|range| &self.bytes[range]),
            clock: &self.clock,
            format: kept.format.as_ref(),
        })
    }

    /// Decodes and renders the finished syscalls that have no stack. This may run on any thread.
    pub fn render(&mut self, decoder: &mut RecordDecoder, renderer: &mut dyn CallRenderer) {
        let (mut text, mut renderings) = (
            std::mem::take(&mut self.text),
            std::mem::take(&mut self.renderings),
        );
        for kept in &self.records {
            let is_plain_call = kept.header.kind == kind::CALL && kept.stack.is_none();
            let render = |joined: &JoinedRecord<'_>| {
                decoder.decode(joined, |event| match event.runtime_task {
                    Some(_) => (Rendering::Declined, event.began),
                    None => (renderer.render(&mut text, event), event.began),
                })
            };
            let rendered = is_plain_call
                .then(|| self.with_joined(kept, render))
                .flatten();
            let (rendering, began) = rendered.unwrap_or((Rendering::Declined, Nanos(0)));
            renderings.push((rendering, began, text.len()));
        }
        (self.text, self.renderings) = (text, renderings);
    }

    /// Passes a rendered batch to the sink, decoding the records that were not rendered. Batches
    /// must be delivered in order.
    pub fn deliver(&self, decoder: &mut RecordDecoder, sink: &mut impl EventSink) -> Result<()> {
        let mut start = 0;
        for (kept, &(rendering, began, end)) in self.records.iter().zip(&self.renderings) {
            match rendering {
                Rendering::Written => sink.rendered_call(&RenderedCall {
                    began,
                    wall: self.clock.at(began),
                    task: kept.task.map(|index| &self.tasks[index]),
                    text: &self.text[start..end],
                })?,
                Rendering::FilteredOut => {}
                Rendering::Declined => self
                    .with_joined(kept, |joined| {
                        decoder.decode(joined, |event| sink.event(event))
                    })
                    .unwrap_or(Ok(()))?,
            }
            start = end;
        }
        self.pause.map_or(Ok(()), |now| sink.pause(now))
    }
}
