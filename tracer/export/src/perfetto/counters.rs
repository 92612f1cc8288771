//! Counter tracks for each process: how much it did in each 10 ms, and the heap that it held.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    messages::{CounterDescriptor, TrackDescriptor},
    packets::Packets,
    tasks::{Tasks, process_track},
};
use rtrace_analysis::{DescriptorUse, descriptor_uses};
use rtrace_model::{CallOutcome, Event, HeapChange, HeapMemory, Kind, Nanos};

const INTERVAL: u64 = 10_000_000;
/// An interval is written when it is this many intervals old. A later event counts in the oldest
/// interval that is left.
const SETTLED: u64 = 100;
/// The values of a counter's `unit`.
const COUNT: u32 = 2;
const BYTES: u32 = 3;

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Counter {
    Syscalls,
    Read,
    Written,
    Faults,
    Heap,
}

impl Counter {
    fn name_and_unit(self) -> (&'static str, u32) {
        match self {
            Self::Syscalls => ("syscalls per 10 ms", COUNT),
            Self::Read => ("bytes read per 10 ms", BYTES),
            Self::Written => ("bytes written per 10 ms", BYTES),
            Self::Faults => ("page faults per 10 ms", COUNT),
            Self::Heap => ("heap blocks held", BYTES),
        }
    }
}

pub struct Counters {
    began: Nanos,
    /// The amounts that are not written yet, by interval, process and counter.
    amounts: BTreeMap<(u64, usize, Counter), i64>,
    first_unwritten: u64,
    tracks: BTreeMap<(usize, Counter), CounterTrack>,
    /// For each process, the bytes that each sampled block stands for, and when it was allocated.
    blocks: FxHashMap<usize, FxHashMap<u64, (i64, Nanos)>>,
}

struct CounterTrack {
    uuid: u64,
    /// The interval after the last one that was written.
    next: u64,
    value: i64,
}

impl Counters {
    pub fn new(began: Nanos) -> Self {
        Self {
            began,
            amounts: BTreeMap::new(),
            first_unwritten: 0,
            tracks: BTreeMap::new(),
            blocks: FxHashMap::default(),
        }
    }

    /// Counts an event of a process in the interval in which it ended.
    pub fn observe(
        &mut self,
        process: usize,
        event: &Event<'_>,
        tasks: &Tasks,
        out: &mut Packets<impl Write>,
    ) -> Result<()> {
        let interval = ((event.ended - self.began).0 / INTERVAL).max(self.first_unwritten);
        let mut add = |counter, amount: i64| {
            if amount != 0 {
                let sum = self
                    .amounts
                    .entry((interval, process, counter))
                    .or_default();
                *sum = sum.saturating_add(amount);
            }
        };
        if let Kind::Syscall(syscall) = event.kind {
            // As in `-c`, a syscall counts when it returns.
            add(Counter::Syscalls, syscall.call.result.is_some().into());
            if syscall.outcome == CallOutcome::Succeeded {
                let bytes = syscall.call.result.unwrap_or(0).max(0);
                for used in descriptor_uses(&syscall.call) {
                    match used {
                        DescriptorUse::Read => add(Counter::Read, bytes),
                        DescriptorUse::Write => add(Counter::Written, bytes),
                        DescriptorUse::Other | DescriptorUse::Base => {}
                    }
                }
            }
        } else if let Kind::Fault(_) = event.kind {
            add(Counter::Faults, 1);
        } else if let Kind::Heap(change) = event.kind {
            let blocks = self.blocks.entry(process).or_default();
            add(Counter::Heap, growth(blocks, change, event));
        } else if matches!(event.kind, Kind::Exec { .. })
            || matches!(event.kind, Kind::Exit(exit) if exit.ends_process)
        {
            let blocks = self.blocks.remove(&process).unwrap_or_default();
            blocks.values().for_each(|it| add(Counter::Heap, -it.0));
        }
        self.write_before(interval.saturating_sub(SETTLED), tasks, out)
    }

    fn start(&self, interval: u64) -> Nanos {
        self.began + Nanos(interval.saturating_mul(INTERVAL))
    }

    fn write_before(
        &mut self,
        end: u64,
        tasks: &Tasks,
        out: &mut Packets<impl Write>,
    ) -> Result<()> {
        self.first_unwritten = self.first_unwritten.max(end);
        while let Some(entry) = self.amounts.first_entry().filter(|it| it.key().0 < end) {
            let ((interval, process, counter), amount) = entry.remove_entry();
            let time = self.start(interval).max(tasks.process_began(process));
            let (uuid, mut value) = (self.tracks.get(&(process, counter)))
                .map_or((None, 0), |it| (Some(it.uuid), it.value));
            let uuid = uuid.map_or_else(|| out.new_track(time, track(process, counter)), Ok)?;
            if counter == Counter::Heap {
                value = value.saturating_add(amount);
            } else {
                let last = self.tracks.get(&(process, counter));
                if let Some(last) = last.filter(|it| it.next < interval) {
                    out.count(uuid, self.start(last.next), 0)?;
                }
                value = amount;
            }
            out.count(uuid, time, value)?;
            let next = interval + 1;
            let track = CounterTrack { uuid, next, value };
            self.tracks.insert((process, counter), track);
        }
        Ok(())
    }

    /// Perfetto draws a counter's last value to the end of the trace, so the amounts end with 0.
    pub fn finish(
        &mut self,
        now: Nanos,
        tasks: &Tasks,
        out: &mut Packets<impl Write>,
    ) -> Result<()> {
        self.write_before(u64::MAX, tasks, out)?;
        for (&(_, counter), track) in &self.tracks {
            if counter != Counter::Heap && self.start(track.next) < now {
                out.count(track.uuid, self.start(track.next), 0)?;
            }
        }
        Ok(())
    }
}

fn track(process: usize, counter: Counter) -> TrackDescriptor {
    let (name, unit) = counter.name_and_unit();
    TrackDescriptor {
        parent: Some(process_track(process)),
        name: name.into(),
        counter: Some(CounterDescriptor { unit }),
        ..TrackDescriptor::default()
    }
}

/// How many bytes a change adds to the blocks that are held. Mappings are not blocks.
fn growth(blocks: &mut FxHashMap<u64, (i64, Nanos)>, change: HeapChange, event: &Event<'_>) -> i64 {
    if !matches!(change.memory, HeapMemory::Block | HeapMemory::Pooled) {
        return 0;
    }
    let size = |block: Option<(i64, Nanos)>| block.map_or(0, |it| it.0);
    match change.allocated {
        Some((_, bytes)) => {
            let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
            bytes - size(blocks.insert(change.address, (bytes, event.ended)))
        }
        // Another thread can get the same address before `free` returns.
        None if blocks
            .get(&change.address)
            .is_some_and(|it| it.1 > event.began) =>
        {
            0
        }
        None => -size(blocks.remove(&change.address)),
    }
}
