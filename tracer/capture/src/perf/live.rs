//! How perf's records travel among ours, and what turns them into ours once they are in order.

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

/// The kind of a record whose body is one of perf's, other than a sample. No recording has one.
const PERF_RECORD: u16 = u16::MAX;
/// The flag of a sample whose body is perf's. It has a sample's kind, so as to be counted as one.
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
    // Our samples end with the length of the room for a stack, the room, and the length used.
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
    /// What `/proc` said at the start.
    first: Vec<(Header, Vec<u8>)>,
    /// A thread that starts while we attach can both inherit events and get its own. So for each
    /// thread, CPU and kind, only the first event that is heard from counts.
    heard: Option<FxHashMap<i32, Vec<(CpuAndKind, u64)>>>,
    samples_follow_tasks: bool,
    has_warned: bool,
}

impl LiveConverter {
    pub(super) fn new(
        target: &PerfTarget,
        layouts: Vec<RecordLayout>,
        samples_follow_tasks: bool,
    ) -> Self {
        let mut live = Self {
            converter: Converter::default(),
            layouts,
            first: Vec::new(),
            heard: matches!(target, PerfTarget::Processes(_)).then(FxHashMap::default),
            samples_follow_tasks,
            has_warned: false,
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

    /// A sink that converts perf's records for `next`, and lets others through.
    pub fn before<'a>(self, next: &'a mut impl RecordSink) -> impl RecordSink + 'a {
        Converting { live: self, next }
    }

    fn is_repeated(&mut self, record: PerfRecord<'_>, source: u16) -> Option<bool> {
        let heard = self.heard.as_mut()?;
        match self.layouts[usize::from(source)].parse(record)? {
            EventRecord::Exit(exit) => _ = heard.remove(&exit.tid),
            EventRecord::Comm(comm) => _ = heard.remove(&comm.tid),
            EventRecord::Sample(sample) => {
                let events = heard.entry(sample.tid?).or_default();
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
            // The only loss that comes this far is that of a task.
            if header.kind == kind::LOST && !self.samples_follow_tasks {
                if !std::mem::replace(&mut self.has_warned, true) {
                    Notice::new("mappings_missed", "the kernel does not tell what a set-uid or set-gid program maps, so its \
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
                let perfs = PerfRecord::with_header(record.body);
                return perfs.map_or(Ok(()), |perfs| {
                    self.live
                        .convert(perfs, record.header.code as u16, self.next)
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
