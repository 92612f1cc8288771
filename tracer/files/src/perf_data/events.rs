//! The events of a `perf.data`: which of them each sample counts for, and with what weight.

use std::mem::offset_of;

use linux_perf_data::{
    AttributeDescription, Feature, PerfFile,
    linux_perf_event_reader::{
        AttrFlags, Endianness, PerfEventType, ReadFormat, RecordParseInfo, SampleFormat,
        SamplingPolicy, SoftwareCounterType,
    },
};
use memchr::memmem;
use rtrace_ebpf::record::sample_flag;
use rustc_hash::FxHashMap;

use super::throttled::WithheldSamples;
use rtrace_capture::perf::{PerfRecord, RecordLayout};
use rtrace_kernel::perf::bindings as sys;

pub struct FileEvent {
    pub name: String,
    pub layout: RecordLayout,
    /// The event's index among the run's sampled events. `None` for a dummy event, which only
    /// carries mappings.
    pub source: Option<u16>,
    /// The text of the tracefs `format` file, for a tracepoint whose fields were recorded.
    pub format: Option<String>,
    pub withheld: WithheldSamples,
    /// The event is inherited, so each thread has its own counter under the same id.
    is_inherited: bool,
}

pub struct FileEvents {
    pub all: Vec<FileEvent>,
    by_id: FxHashMap<u64, usize>,
    /// The last `PERF_SAMPLE_READ` count for each event id and thread.
    last_counts: FxHashMap<(u64, u32), u64>,
}

impl FileEvents {
    pub fn new(facts: &PerfFile, is_native: bool) -> Self {
        let (mut all, mut by_id, mut sources) =
            (Vec::new(), FxHashMap::default(), 0..=sample_flag::EVENT);
        let formats = facts
            .feature_section_data(Feature::TRACING_DATA)
            .unwrap_or_default();
        let counts_lost = counts_lost(facts).unwrap_or(ReadFormat::empty());
        for event in facts.event_attributes() {
            let attr = &event.attr;
            by_id.extend(event.event_ids.iter().map(|id| (*id, all.len())));
            let is_dummy = matches!(
                attr.type_,
                PerfEventType::Software(SoftwareCounterType::Dummy)
            );
            all.push(FileEvent {
                name: name(event),
                layout: layout(event, is_native, counts_lost),
                source: (!is_dummy).then(|| sources.next()).flatten(),
                format: match attr.type_ {
                    PerfEventType::Tracepoint(id)
                        if attr.sample_format.contains(SampleFormat::RAW) =>
                    {
                        format_of(formats, id)
                    }
                    _ => None,
                },
                withheld: WithheldSamples::new(attr),
                is_inherited: attr.flags.contains(AttrFlags::INHERIT),
            });
        }
        Self {
            all,
            by_id,
            last_counts: FxHashMap::default(),
        }
    }

    pub fn names(&self, is_wanted: impl Fn(&FileEvent) -> bool) -> Vec<String> {
        self.all
            .iter()
            .filter(|it| is_wanted(it))
            .map(|it| it.name.clone())
            .collect()
    }

    /// The sampled events that a sample counts for, each with its period. If the sample carries
    /// counter values, as with `-e '{a,b}:S'`, each counter's period is its increase since the last
    /// sample.
    pub fn weights(
        &mut self,
        event: usize,
        record: PerfRecord<'_>,
        tid: u32,
        period: u64,
    ) -> Vec<(u16, u64)> {
        let leader = &self.all[event];
        let Some(counts) = leader
            .layout
            .counts(record)
            .filter(|counts| !counts.is_empty())
        else {
            return Vec::from_iter(leader.source.map(|source| (source, period)));
        };
        let tid = if leader.is_inherited { tid } else { 0 };
        let gain = |(id, count): (u64, u64)| {
            let source = self.all[*self.by_id.get(&id)?].source?;
            let last = self.last_counts.insert((id, tid), count).unwrap_or(0);
            Some((source, count.checked_sub(last).unwrap_or(count))).filter(|it| it.1 != 0)
        };
        counts.into_iter().filter_map(gain).collect()
    }
}

/// Finds a tracepoint's `format` file in the tracing data section, where each follows its length.
fn format_of(section: &[u8], id: u64) -> Option<String> {
    let within = memmem::find(section, format!("\nID: {id}\nformat:").as_bytes())?;
    let (before, text) = section.split_at(memmem::rfind(&section[..within], b"name: ")?);
    let len = u64::from_le_bytes(*before.last_chunk()?);
    Some(String::from_utf8_lossy(text.get(..len.try_into().ok()?)?).into())
}

/// Recovers `PERF_FORMAT_LOST`, which the library drops although it adds a word to each count in a
/// sample. perf sets it on all events or none, so the first `perf_event_attr` is enough. That
/// follows two 32-bit numbers in the section.
fn counts_lost(facts: &PerfFile) -> Option<ReadFormat> {
    let at = 8 + offset_of!(sys::perf_event_attr, read_format);
    let section = facts.feature_section_data(Feature::EVENT_DESC)?;
    let format = u64::from_ne_bytes(*section.get(at..)?.first_chunk()?);
    Some(ReadFormat::from_bits_retain(
        format & u64::from(sys::PERF_FORMAT_LOST),
    ))
}

fn name(event: &AttributeDescription) -> String {
    event
        .name
        .clone()
        .unwrap_or_else(|| match event.attr.type_ {
            PerfEventType::Software(SoftwareCounterType::CpuClock) => "cpu-clock".into(),
            PerfEventType::Software(SoftwareCounterType::TaskClock) => "task-clock".into(),
            _ => format!("event-{}", event.event_ids.first().unwrap_or(&0)),
        })
}

fn layout(event: &AttributeDescription, is_native: bool, counts_lost: ReadFormat) -> RecordLayout {
    let attr = &event.attr;
    let mut info = RecordParseInfo::new(attr, Endianness::NATIVE);
    info.read_format |= counts_lost;
    // Another architecture's registers mean nothing to the unwinder. They are the last fields read.
    if !is_native {
        info.sample_format -= SampleFormat::REGS_USER | SampleFormat::STACK_USER;
    }
    RecordLayout {
        info,
        period: match attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            _ => 1,
        },
    }
}
