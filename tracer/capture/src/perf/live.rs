//! Wraps perf's records so that they pass through the transport, and converts them once they are
//! sorted.

use anyhow::Result;
use linux_perf_data::linux_perf_event_reader::{EventRecord, RawData};
use rtrace_ebpf::record::{Header, kind};
use rustc_hash::FxHashMap;

use super::{
    convert::Converter,
    parse::{PerfRecord, RecordLayout},
    plan::PerfTarget,
};
use rtrace_kernel::{clock, mappings::mappings_of, processes};
use rtrace_model::{Nanos, Notice, Pid, Record, RecordSink, push_frame};

/// The record kind that wraps any perf record other than a sample. It is never in a recording.
const PERF_RECORD: u16 = u16::MAX;
/// Flags a `SAMPLE` record that wraps a perf sample. It has that kind so that losses count it as a
/// sample.
const FROM_PERF: u16 = 1 << 15;

/// Adds one of perf's records, given with its header, to `frames`.
pub(super) fn push(
    frames: &mut Vec<u8>,
    time: Nanos,
    source: u16,
    bytes: &[u8],
    parsed: &EventRecord<'_>,
) {
    let EventRecord::Sample(sample) = parsed else {
        return push_frame(frames, &Record::about_the_trace(time, PERF_RECORD, bytes));
    };
    // A sample ends with the stack area's size, the area, and the size used. Drop the unused part.
    let trimmed = match sample.user_stack {
        Some((RawData::Single(room), used)) if !room.is_empty() => {
            let before = &bytes[..bytes.len() - room.len() - 16];
            let stack = room.get(..used as usize).unwrap_or_default();
            let len = (stack.len() as u64).to_ne_bytes();
            Some([before, &len, stack, &len].concat())
        }
        _ => None,
    };
    let mut record =
        Record::about_the_trace(time, kind::SAMPLE, trimmed.as_deref().unwrap_or(bytes));
    (record.header.flags, record.header.code) = (FROM_PERF, source.into());
    push_frame(frames, &record);
}

type CpuAndKind = (u32, u16);

pub struct LiveConverter {
    converter: Converter,
    layouts: Vec<RecordLayout>,
    /// The mappings that were read from `/proc` at the start, to be sent before any other record.
    first: Vec<(Header, Vec<u8>)>,
    /// The first event id seen for each thread, CPU and sampled event. A thread that starts while
    /// rtrace attaches can both inherit an event and get its own, so samples with another id are
    /// dropped.
    first_ids: Option<FxHashMap<i32, Vec<(CpuAndKind, u64)>>>,
    samples_follow_tasks: bool,
    has_warned: bool,
}

impl LiveConverter {
    pub(super) fn new(
        target: &PerfTarget,
        layouts: Vec<RecordLayout>,
        samples_follow_tasks: bool,
        tells_of_mappings: bool,
    ) -> Self {
        let mut live = Self {
            converter: Converter::default(),
            layouts,
            first: Vec::new(),
            first_ids: matches!(target, PerfTarget::Processes(_)).then(FxHashMap::default),
            samples_follow_tasks,
            has_warned: !tells_of_mappings,
        };
        live.converter.has_mappings = true;
        live.follow_wall_clock();
        match target {
            PerfTarget::Command(_) => {}
            PerfTarget::Processes(set) => set.list().into_iter().for_each(|pid| live.survey(pid)),
            PerfTarget::Machine => processes::all().for_each(|pid| live.survey(pid)),
        }
        live
    }

    fn follow_wall_clock(&mut self) {
        self.converter.epoch = clock::to_wall().try_into().ok();
    }

    fn survey(&mut self, pid: Pid) {
        let mut mappings = Vec::new();
        for tid in processes::threads_of(pid).unwrap_or_default() {
            let Some(name) = rtrace_kernel::status::name_of(pid, tid) else {
                continue;
            };
            self.converter.thread(pid.0, tid.0, &name);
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

    /// Returns a sink that converts perf's records for `next`, and passes other records unchanged.
    pub fn before<'a>(self, next: &'a mut impl RecordSink) -> impl RecordSink + 'a {
        Converting { live: self, next }
    }

    fn is_repeated(&mut self, record: PerfRecord<'_>, source: u16) -> Option<bool> {
        let first_ids = self.first_ids.as_mut()?;
        match self.layouts[usize::from(source)].parse(record)? {
            EventRecord::Exit(exit) => _ = first_ids.remove(&exit.tid),
            EventRecord::Comm(comm) => _ = first_ids.remove(&comm.tid),
            EventRecord::Sample(sample) => {
                let events = first_ids.entry(sample.tid?).or_default();
                let place = (sample.cpu?, source);
                match events.iter().find(|it| it.0 == place) {
                    Some(&(_, first)) => return Some(first != sample.id?),
                    None => events.push((place, sample.id?)),
                }
            }
            _ => {}
        }
        Some(false)
    }

    fn convert(
        &mut self,
        record: PerfRecord<'_>,
        source: u16,
        next: &mut impl RecordSink,
    ) -> Result<()> {
        let mut result = Ok(());
        if self.is_repeated(record, source) == Some(true) {
            return result;
        }
        self.converter.convert(&self.layouts[usize::from(source)], record, &mut |header, body| {
            let flags = header.flags | if header.kind == kind::SAMPLE { source } else { 0 };
            let header = Header { flags, ..*header };
            // The only `LOST` record that reaches here is for a task whose events the kernel
            // removed.
            if header.kind == kind::LOST && !self.samples_follow_tasks {
                if !std::mem::replace(&mut self.has_warned, true) {
                    Notice::new("mappings_missed", "the kernel does not report a set-uid or set-gid program's mappings, so its \
                         frames may lack names").raise();
                }
            } else if result.is_ok() {
                result = next.record(&Record::new(header, body));
            }
        });
        result
    }
}

struct Converting<'a, S> {
    live: LiveConverter,
    next: &'a mut S,
}

impl<S: RecordSink> RecordSink for Converting<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        for (header, body) in self.live.first.drain(..) {
            self.next.record(&Record::new(header, &body))?;
        }
        match (record.header.kind, record.header.flags) {
            (PERF_RECORD, _) | (kind::SAMPLE, FROM_PERF) => {
                let perf_record = PerfRecord::with_header(record.body);
                return perf_record.map_or(Ok(()), |perf_record| {
                    self.live
                        .convert(perf_record, record.header.code as u16, self.next)
                });
            }
            (kind::CLOCK, _) => self.live.follow_wall_clock(),
            _ => {}
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.next.finish(now)
    }
}
