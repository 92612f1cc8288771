//! A live source of samples and mappings, in order of time.

use std::{collections::VecDeque, fs, path::Path};

use anyhow::Result;
use rtrace_ebpf::record::Header;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::{
    convert::{Converter, Sink},
    events::{Events, PerfTarget, Sampling, numbered, threads_of},
    format::{Fields, Raw, RecordLayout},
    queue::{Queue, Timed},
};
use crate::{
    kernel::perf::{PerfEvent, bindings as sys},
    model::Pid,
    stacks::mappings_of,
};

/// A record is in its ring within this many nanoseconds of its time.
const SETTLING: u64 = 10_000_000;

pub struct Sampler {
    events: Vec<PerfEvent>,
    format: RecordLayout,
    queue: Queue,
    converter: Converter,
    /// What `/proc` said at the start.
    first: Vec<(Header, Vec<u8>)>,
    /// Sorted.
    pending: VecDeque<Timed>,
    /// When the queue was last emptied.
    fetched: u64,
    /// Losses that the kernel has told of.
    told: u64,
    /// A thread that starts while we attach can both inherit events and get its own. So for each
    /// thread and CPU, only the first event that is heard from counts.
    heard: Option<FxHashMap<u32, Vec<(u32, u64)>>>,
}

impl Sampler {
    /// Starts to sample: at once, or for a command at its exec. Its children are sampled too.
    pub fn start(target: &PerfTarget, sampling: &Sampling) -> Result<Self> {
        Self::open(target, Some(sampling))
    }

    /// Yields only what happens to address spaces, for a trace whose snapshots come from elsewhere.
    pub fn mappings_only(target: &PerfTarget) -> Result<Self> {
        Self::open(target, None)
    }

    fn open(target: &PerfTarget, sampling: Option<&Sampling>) -> Result<Self> {
        let mut converter = Converter::default();
        let began = now(ClockId::Monotonic);
        converter.advance(began);
        let Events {
            format,
            rings,
            events,
        } = Events::open(target, sampling)?;
        let mut sampler = Self {
            events,
            format,
            queue: Queue::start(format, rings)?,
            converter,
            first: Vec::new(),
            pending: VecDeque::new(),
            fetched: began,
            told: 0,
            heard: matches!(target, PerfTarget::Processes(_)).then(FxHashMap::default),
        };
        match target {
            PerfTarget::Command(_) => {}
            PerfTarget::Processes(pids) => pids.iter().for_each(|&pid| sampler.survey(pid)),
            PerfTarget::Machine => numbered(Path::new("/proc"))
                .into_iter()
                .for_each(|pid| sampler.survey(Pid(pid))),
        }
        Ok(sampler)
    }

    fn survey(&mut self, pid: Pid) {
        let mut mappings = Vec::new();
        for tid in threads_of(pid) {
            let Ok(name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) else {
                continue;
            };
            self.converter
                .thread(pid.0, tid.0, name.strip_suffix(b"\n").unwrap_or(&name));
            if mappings.is_empty() {
                mappings = mappings_of(pid, tid);
            }
        }
        for mapped in mappings {
            self.converter.mapping(pid.0, mapped, &mut |header, body| {
                self.first.push((*header, body.to_vec()))
            });
        }
    }

    /// Passes on the records that are due, each as its header and body. It does not wait. Call it a
    /// few times a second: meanwhile a thread keeps the rings empty.
    pub fn poll(&mut self, mut sink: impl FnMut(&Header, &[u8])) {
        self.fetch(&mut sink);
        self.pass(self.fetched.saturating_sub(SETTLING), &mut sink);
    }

    /// Passes on the records up to a time that is already past.
    pub fn until(&mut self, time: u64, mut sink: impl FnMut(&Header, &[u8])) {
        if self.fetched <= time || !self.first.is_empty() {
            self.fetch(&mut sink);
        }
        self.pass(time, &mut sink);
    }

    /// Takes no more samples.
    pub fn stop(&self) {
        for event in &self.events {
            // Closing it stops it too.
            _ = event.disable();
        }
    }

    /// Stops, and passes on all that is left.
    pub fn finish(mut self, mut sink: impl FnMut(&Header, &[u8])) {
        self.stop();
        self.fetch(&mut sink);
        self.pass(u64::MAX, &mut sink);
        // The kernel tells of a loss only with the next record that fits.
        let untold = self
            .events
            .iter()
            .map(lost_by)
            .sum::<u64>()
            .saturating_sub(self.told);
        if untold > 0 {
            self.converter.lost(untold, &mut sink);
        }
    }

    fn fetch(&mut self, sink: Sink) {
        for (header, body) in std::mem::take(&mut self.first) {
            sink(&header, &body);
        }
        self.fetched = now(ClockId::Monotonic);
        self.converter.epoch = now(ClockId::Realtime).checked_sub(self.fetched);
        let (records, dropped) = self.queue.take();
        if !records.is_empty() {
            self.pending.extend(records);
            self.pending
                .make_contiguous()
                .sort_by_key(|&(time, _)| time);
        }
        if dropped > 0 {
            self.converter.lost(dropped, sink);
        }
    }

    fn pass(&mut self, until: u64, sink: Sink) {
        while let Some((_, record)) = self.pending.pop_front_if(|(time, _)| *time <= until) {
            if Raw::parse(&record).is_some_and(|raw| self.note(raw) == Some(true)) {
                self.converter.convert(&self.format, &record, sink);
            }
        }
    }

    /// Keeps the books on a record, and says whether it is to be passed on.
    fn note(&mut self, raw: Raw) -> Option<bool> {
        match (raw.kind, &mut self.heard) {
            (sys::PERF_RECORD_LOST, _) => self.told += Fields(raw.body.get(8..)?).u64()?,
            (sys::PERF_RECORD_EXIT, Some(heard)) => {
                _ = heard.remove(&Fields(raw.body.get(8..)?).u32()?)
            }
            (sys::PERF_RECORD_COMM, Some(heard)) => {
                _ = heard.remove(&Fields(raw.body.get(4..)?).u32()?)
            }
            (sys::PERF_RECORD_SAMPLE, Some(heard)) => {
                let sample = self.format.sample(raw.body)?;
                let events = heard.entry(sample.tid).or_default();
                match events.iter().find(|&&(cpu, _)| cpu == sample.cpu) {
                    Some(&(_, first)) => return Some(first == sample.id),
                    None => events.push((sample.cpu, sample.id)),
                }
            }
            _ => {}
        }
        Some(true)
    }
}

fn lost_by(event: &PerfEvent) -> u64 {
    let mut count_and_lost = [0_u64; 2];
    _ = rustix::io::read(
        event,
        zerocopy::IntoBytes::as_mut_bytes(&mut count_and_lost),
    );
    count_and_lost[1]
}

fn now(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
