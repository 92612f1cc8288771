//! perf's own `perf.data`. It holds addresses and not names, so its stacks are finished here, from
//! the binaries on this machine that have the build ids in the file.

mod kernel;
mod survey;
mod throttled;

use std::{
    ffi::OsString,
    io::{Read, Seek},
    os::unix::ffi::OsStringExt,
    path::PathBuf,
};

use anyhow::{Result, anyhow, bail};
use linux_perf_data::{
    AttributeDescription, DsoKey, PerfFile, PerfFileReader, PerfFileRecord,
    linux_perf_event_reader::{
        AttrFlags, Endianness, PerfEventType, RecordParseInfo, SampleFormat, SamplingPolicy,
        SoftwareCounterType,
    },
};
use rtrace_ebpf::record::{Header, Lost, cause, kind};
use zerocopy::IntoBytes;

use self::{
    kernel::RecordedKernel,
    survey::{CheckedPerfFile, survey},
    throttled::WithheldSamples,
};
use crate::{
    capture::perf::{Converter, PerfRecord, RecordLayout},
    failure::{Failure, warn},
    kernel::perf::bindings as sys,
    model::{Abi, Nanos, Record, RecordSink, Run, Stack},
    stacks::{Debuginfod, PythonGap, PythonSplicer, tracker::StackTracker},
};

pub const SIGNATURE: &[u8; 8] = b"PERFILE2";

#[derive(Clone, Debug, Default)]
pub struct PerfDataOptions {
    /// Whose samples to take, where the file has several events.
    pub event: Option<String>,
    pub kallsyms: Option<PathBuf>,
    pub debuginfod: bool,
}

pub struct PerfData<R: Read> {
    pub run: Run,
    /// How far the records that were read go.
    pub reached: Nanos,
    reader: PerfFileReader<CheckedPerfFile<R>>,
    formats: Vec<RecordLayout>,
    chosen: usize,
    converter: Converter,
    stacks: StackTracker,
    /// Until the first sample in the kernel: many files have none, and its symbols are slow to read.
    kernel: Option<RecordedKernel>,
    kallsyms: Option<PathBuf>,
    /// Samples and losses that are yet to be passed on. Neither has a longer body.
    ready: Vec<(Header, [u8; 16], Option<Stack>)>,
    withheld: WithheldSamples,
    malformed: u64,
    flaw: Option<String>,
}

impl<R: Read + Seek> PerfData<R> {
    /// `written` is when the file was, since 1970. It dates a file that has no clock of its own.
    pub fn open(file: R, options: &PerfDataOptions, written: Nanos) -> Result<Self> {
        let mut surveyed = survey(file)?;
        let flaw = surveyed.flaw.take();
        let reader = PerfFileReader::parse_file(surveyed)
            .map_err(|error| anyhow!("it is corrupt: {error}"))?;
        let facts = &reader.perf_file;
        let text =
            |found: Result<Option<&str>, _>| found.ok().flatten().unwrap_or_default().to_owned();
        let arch = text(facts.arch());
        let is_native = arch.is_empty() || arch == Abi::NATIVE.name();
        let events = facts.event_attributes();
        let chosen = choose(events, options.event.as_deref())?;
        let (mut converter, mut kernel) = (Converter::default(), RecordedKernel::default());
        converter.has_mappings = events
            .iter()
            .any(|event| event.attr.flags.contains(AttrFlags::MMAP));
        kernel.release = text(facts.os_release());
        for (key, found) in facts.build_ids().unwrap_or_default() {
            match key {
                DsoKey::Kernel => kernel.build_id = found.build_id,
                _ => {
                    _ = converter
                        .build_ids
                        .insert(OsString::from_vec(found.path).into(), found.build_id)
                }
            }
        }
        let mut data = Self {
            run: Run {
                sources: None,
                tracepoints: Vec::new(),
                id: String::new(),
                host: text(facts.hostname()),
                kernel: kernel.release.clone(),
                abi: Abi::NATIVE,
                began: Nanos(0),
                wall: Nanos(0),
                sampled: Some(name(&events[chosen])),
            },
            reached: Nanos(0),
            formats: events
                .iter()
                .map(|event| format(event, is_native))
                .collect(),
            withheld: WithheldSamples::new(&events[chosen].attr),
            reader,
            chosen,
            converter,
            stacks: StackTracker::new(None),
            kernel: Some(kernel),
            kallsyms: options.kallsyms.clone(),
            ready: Vec::new(),
            malformed: 0,
            flaw,
        };
        // Left alone, the symbolizer would take the running kernel's names on trust.
        data.stacks.symbolizer().use_kallsyms(&[][..])?;
        let server = Debuginfod::if_wanted(options.debuginfod)?;
        data.stacks.symbolizer().use_debuginfod(server);
        let gap = String::from("perf does not record them; try: rtrace record");
        data.stacks
            .symbolizer()
            .use_python(PythonSplicer::new(false, PythonGap::new(gap.into())));
        while data.ready.is_empty() && data.advance()? {}
        let began = Nanos(data.ready.first().map_or(0, |(header, ..)| header.time));
        let wall = wall_clock(&data.reader.perf_file, began, written);
        (data.run.began, data.run.wall, data.reached) = (began, wall, began);
        data.run.id = format!("{:016x}{:016x}", wall.0, began.0);
        Ok(data)
    }

    /// Passes on every record, but does not finish the consumer. If the file is damaged, this
    /// returns what is wrong with it, as words to follow its name.
    pub fn feed(&mut self, consumer: &mut impl RecordSink) -> Result<Option<String>> {
        loop {
            for (header, body, stack) in self.ready.drain(..) {
                self.reached = Nanos(header.time);
                let (body, stack) = (&body[..], stack.as_ref());
                consumer.record(&Record {
                    header,
                    body,
                    stack,
                })?;
            }
            if !self.advance()? {
                break;
            }
        }
        self.stacks.symbolizer().finish();
        if let Some(count) = self.withheld.estimate() {
            let lost = Lost { count };
            let mut record = Record::about_the_trace(self.reached, kind::LOST, lost.as_bytes());
            (record.header.flags, record.header.code) = (cause::THROTTLED, kind::SAMPLE.into());
            consumer.record(&record)?;
        }
        let malformed =
            (self.malformed > 0).then(|| format!("has {} malformed records", self.malformed));
        Ok(self.flaw.take().or(malformed))
    }

    /// Takes in one of perf's records, and returns whether there was one.
    fn advance(&mut self) -> Result<bool> {
        let PerfFileReader {
            perf_file,
            record_iter,
        } = &mut self.reader;
        let (event, record) = match record_iter.next_record(perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => (attr_index, record),
            Ok(other) => return Ok(other.is_some()),
            Err(error) => bail!("it is corrupt: {error}"),
        };
        if event == self.chosen {
            self.withheld.observe(&record);
        }
        let (kind, body) = (record.record_type.0, record.data.as_slice());
        let in_kernel = u32::from(record.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK
            == sys::PERF_RECORD_MISC_KERNEL;
        match kind {
            sys::PERF_RECORD_SAMPLE | sys::PERF_RECORD_LOST_SAMPLES if event != self.chosen => {
                return Ok(true);
            }
            // perf ends a file with totals that repeat its `LOST` records, and gives them no time.
            sys::PERF_RECORD_LOST_SAMPLES if record.timestamp().is_none_or(|time| time == 0) => {
                return Ok(true);
            }
            sys::PERF_RECORD_SAMPLE if in_kernel => {
                if let Some(kernel) = self.kernel.take() {
                    let symbols = kernel.symbols(self.kallsyms.as_deref())?;
                    self.stacks.symbolizer().use_kallsyms(symbols.as_bytes())?;
                }
            }
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 if in_kernel => {
                self.kernel
                    .as_mut()
                    .and_then(|kernel| kernel.observe(&body));
            }
            _ => {}
        }
        let record = PerfRecord {
            kind,
            misc: record.misc,
            body: &body,
        };
        let mut keep = |header: &Header, body: &[u8]| {
            self.stacks.observe(header, body);
            let mut kept = [0; 16];
            if let (kind::SAMPLE | kind::LOST, Some(room)) =
                (header.kind, kept.get_mut(..body.len()))
            {
                room.copy_from_slice(body);
                let stack =
                    (header.kind == kind::SAMPLE).then(|| self.stacks.take(header, header.time));
                self.ready.push((*header, kept, stack));
            }
        };
        let converted = self
            .converter
            .convert(&self.formats[event], record, &mut keep);
        self.malformed += u64::from(converted.is_none());
        Ok(true)
    }
}

/// The event's place in the file's list.
fn choose(events: &[AttributeDescription], wanted: Option<&str>) -> Result<usize> {
    let is_dummy = |event: &AttributeDescription| {
        matches!(
            event.attr.type_,
            PerfEventType::Software(SoftwareCounterType::Dummy)
        )
    };
    let real = events
        .iter()
        .enumerate()
        .filter(|(_, event)| !is_dummy(event));
    let (places, names): (Vec<_>, Vec<_>) = real.map(|(place, event)| (place, name(event))).unzip();
    let Some(wanted) = wanted else {
        if let [first, second, ..] = &names[..] {
            warn(format_args!(
                "showing only {first}, of the events {}; try: --event {second}",
                names.join(", ")
            ));
        }
        return Ok(places.first().copied().unwrap_or(0));
    };
    // Without its modifiers, as in `cycles` for `cycles:P`.
    let is_wanted = |name: &String| {
        name.strip_prefix(wanted)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
    };
    let exact = names.iter().position(|name| name == wanted);
    let found = exact
        .or(names.iter().position(is_wanted))
        .map(|index| places[index]);
    found.ok_or_else(|| {
        Failure::usage(format!("it has no event {wanted}"))
            .remedy(names.join(" or "))
            .into()
    })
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

fn format(event: &AttributeDescription, is_native: bool) -> RecordLayout {
    let attr = &event.attr;
    // Another architecture's registers mean nothing to the unwinder. They are the last fields read.
    let mut info = RecordParseInfo::new(attr, Endianness::NATIVE);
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

/// Only `perf record -k` ties its clock to the time of day. Otherwise the last sample is taken to
/// be as old as the file.
fn wall_clock(facts: &PerfFile, began: Nanos, written: Nanos) -> Nanos {
    if let Ok(Some(clock)) = facts.clock_data() {
        return Nanos(
            clock
                .wall_clock_ns
                .wrapping_add(began.0.wrapping_sub(clock.clockid_time_ns)),
        );
    }
    let range = facts.sample_time_range().ok().flatten();
    written - (Nanos(range.map_or(0, |range| range.last_sample_time)) - began)
}
