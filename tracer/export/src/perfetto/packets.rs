//! Writes packets, and the slices that are made of them.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::messages::{
    DebugAnnotation, Interned, InternedString, Packet, TrackDescriptor, TrackEvent,
};
use rtrace_format::mark::Mark;
use rtrace_model::{Nanos, Stack, StackId, failure::printable};

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;
/// A packet's sequence flags: the packet resets the interned data, or it depends on them.
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// Packets can be written in any order, since Perfetto sorts them by time.
pub struct Packets<W> {
    out: W,
    buffer: Vec<u8>,
    stacks: FxHashMap<StackId, u64>,
    last_track: u64,
    last_flow: u64,
}

impl<W: Write> Packets<W> {
    /// `first` sets the defaults for the later packets.
    pub fn new(out: W, first: Packet) -> Result<Self> {
        let mut packets = Self {
            out,
            buffer: Vec::new(),
            stacks: FxHashMap::default(),
            last_track: 0,
            last_flow: 0,
        };
        packets.write(Packet {
            flags: STATE_CLEARED,
            ..first
        })?;
        Ok(packets)
    }

    /// Writes one packet. A `Trace` message is only a repeated field 1, so it can be streamed.
    pub fn write(&mut self, mut packet: Packet) -> Result<()> {
        packet.sequence = 1;
        packet.flags |= NEEDS_STATE;
        self.buffer.clear();
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        Ok(self.out.write_all(&self.buffer)?)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    pub fn describe(&mut self, time: Nanos, track: TrackDescriptor) -> Result<()> {
        self.write(Packet {
            timestamp: Some(time.0),
            track: Some(track),
            ..Packet::default()
        })
    }

    /// Describes a track that is not a task's own, and returns the UUID that it gets.
    pub fn new_track(&mut self, time: Nanos, track: TrackDescriptor) -> Result<u64> {
        self.last_track += 1;
        let uuid = self.last_track;
        self.describe(time, TrackDescriptor { uuid, ..track })?;
        Ok(uuid)
    }

    /// Interns the stack's text, and returns its id.
    fn intern(&mut self, stack: &Stack) -> Result<u64> {
        if let Some(&known) = self.stacks.get(&stack.id()) {
            return Ok(known);
        }
        let number = self.stacks.len() as u64 + 1;
        self.stacks.insert(stack.id(), number);
        let lines = stack.frames().iter().map(|it| match (&it.file, it.line) {
            (Some(file), Some(line)) => printable(&format!("{} {file}:{line}", it.label())),
            _ => printable(&it.label().to_string()),
        });
        let lines = lines.chain(stack.cut().map(|_| "[truncated]".into()));
        let text = lines.collect::<Vec<_>>().join("\n");
        self.write(Packet {
            interned: Some(Interned {
                strings: vec![InternedString { number, text }],
                ..Interned::default()
            }),
            ..Packet::default()
        })?;
        Ok(number)
    }

    fn at(&mut self, time: Nanos, event: TrackEvent) -> Result<()> {
        self.write(Packet {
            timestamp: Some(time.0),
            event: Some(event),
            ..Packet::default()
        })
    }

    /// Writes a slice or an instant. `flow` is an arrow that ends at it.
    pub fn slice(
        &mut self,
        track: u64,
        mark: Mark,
        stack: Option<&Stack>,
        flow: Option<u64>,
    ) -> Result<()> {
        let note = |name: &str, text, number| DebugAnnotation {
            name: name.into(),
            text,
            number,
        };
        let detail = Some(mark.detail).filter(|text| !text.is_empty());
        let detail = detail.map(|text| note("detail", Some(text), None));
        let stack = stack.map(|stack| self.intern(stack)).transpose()?;
        let stack = stack.map(|number| note("stack", None, Some(number)));
        let is_instant = mark.began >= mark.ended;
        let first = TrackEvent {
            kind: if is_instant { INSTANT } else { BEGIN },
            track,
            categories: vec![mark.category.into()],
            name: mark.name,
            annotations: detail.into_iter().chain(stack).collect(),
            ending_flows: flow.into_iter().collect(),
            ..TrackEvent::default()
        };
        self.at(mark.began, first)?;
        if !is_instant {
            let last = TrackEvent {
                kind: END,
                track,
                ..TrackEvent::default()
            };
            self.at(mark.ended, last)?;
        }
        Ok(())
    }

    /// Starts an arrow on the waker's track, and returns its id.
    pub fn wake(&mut self, track: u64, time: Nanos) -> Result<u64> {
        self.last_flow += 1;
        let event = TrackEvent {
            kind: INSTANT,
            track,
            categories: vec!["sched".into()],
            name: "wake".into(),
            flows: vec![self.last_flow],
            ..TrackEvent::default()
        };
        self.at(time, event)?;
        Ok(self.last_flow)
    }

    pub fn count(&mut self, track: u64, time: Nanos, value: i64) -> Result<()> {
        let event = TrackEvent {
            kind: COUNTER,
            track,
            count: Some(value),
            ..TrackEvent::default()
        };
        self.at(time, event)
    }
}
