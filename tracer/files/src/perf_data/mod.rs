//! Reads perf's `perf.data`. The file holds addresses and not names, so its stacks are unwound and
//! symbolised here, with the binaries on this machine that match its build ids.

mod events;
mod kernel;
mod rebuild;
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
    DsoKey, PerfFile, PerfFileReader, PerfFileRecord,
    linux_perf_event_reader::{AttrFlags, SampleFormat},
};
use rtrace_ebpf::record::{Header, Lost, Sample, cause, kind, waker};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::rebuild::{PIPE_HEADER, copied, folder_of, from_folder, from_pipe};
use self::{
    events::FileEvents,
    kernel::RecordedKernel,
    survey::{CheckedPerfFile, survey},
};
use rtrace_capture::perf::{Converter, PerfRecord};
use rtrace_kernel::perf::bindings as sys;
use rtrace_model::{Abi, Nanos, Record, RecordSink, Run, Stack};
use rtrace_stacks::{Debuginfod, StackTracker, runtimes::InterpreterSetup};

pub const SIGNATURE: &[u8; 8] = b"PERFILE2";

#[derive(Clone, Debug, Default)]
pub struct PerfDataOptions {
    pub kallsyms: Option<PathBuf>,
    pub debuginfod: bool,
}

/// Metadata of a `perf.data` that [`Run`] does not hold.
pub struct PerfFacts {
    pub has_stacks: bool,
    pub has_cpus: bool,
    /// Header fields, under the names that `perf report --header` gives them.
    pub header: Vec<(&'static str, String)>,
}

pub(crate) struct PerfData<R: Read> {
    pub run: Run,
    pub facts: PerfFacts,
    /// The time of the last sample, if the file states it.
    pub ended: Option<Nanos>,
    /// The time of the latest record read so far.
    pub reached: Nanos,
    reader: PerfFileReader<CheckedPerfFile<R>>,
    events: FileEvents,
    converter: Converter,
    stacks: StackTracker,
    /// `Some` until the first kernel sample loads the symbols. They are slow to read, and many
    /// files have no kernel sample.
    kernel: Option<RecordedKernel>,
    kallsyms: Option<PathBuf>,
    /// Samples, tracepoint hits and losses that are converted and not yet delivered.
    ready: Vec<(Header, std::ops::Range<usize>, Option<Stack>)>,
    /// The bodies of the records in `ready`.
    bodies: Vec<u8>,
    malformed: u64,
    flaw: Option<String>,
}

impl<R: Read + Seek> PerfData<R> {
    /// `written` is the file's modification time since 1970. It dates a file that has no clock
    /// data.
    pub fn open(file: R, options: &PerfDataOptions, written: Nanos) -> Result<Self> {
        let mut surveyed = survey(file)?;
        let flaw = surveyed.flaw.take();
        let reader = PerfFileReader::parse_file(surveyed)
            .map_err(|error| anyhow!("it is corrupt: {error}"))?;
        let facts = &reader.perf_file;
        let text =
            |found: Result<Option<&str>, _>| found.ok().flatten().unwrap_or_default().to_owned();
        let arch = text(facts.arch());
        let events = FileEvents::new(facts, arch.is_empty() || arch == Abi::NATIVE.name());
        let attrs = || facts.event_attributes().iter().map(|event| event.attr);
        let (mut converter, mut kernel) = (Converter::default(), RecordedKernel::default());
        converter.has_mappings = attrs().any(|attr| attr.flags.contains(AttrFlags::MMAP));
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
        let header = [
            ("perf version", text(facts.perf_version())),
            ("arch", arch),
            (
                "nrcpus online",
                facts
                    .nr_cpus()
                    .ok()
                    .flatten()
                    .map(|it| it.nr_cpus_online.to_string())
                    .unwrap_or_default(),
            ),
            ("cpudesc", text(facts.cpu_desc())),
            (
                "cmdline",
                facts.cmdline().ok().flatten().unwrap_or_default().join(" "),
            ),
        ];
        let mut data = Self {
            run: Run {
                sources: None,
                tracepoints: events.names(|it| it.format.is_some()),
                id: String::new(),
                host: text(facts.hostname()),
                kernel: kernel.release.clone(),
                abi: Abi::NATIVE,
                began: Nanos(0),
                wall: Nanos(0),
                sampled: events.names(|it| it.source.is_some()),
            },
            facts: PerfFacts {
                has_stacks: attrs()
                    .any(|attr| attr.sample_format.contains(SampleFormat::CALLCHAIN)),
                has_cpus: attrs().any(|attr| attr.sample_format.contains(SampleFormat::CPU)),
                header: header
                    .into_iter()
                    .filter(|(_, value)| !value.is_empty())
                    .collect(),
            },
            ended: facts
                .sample_time_range()
                .ok()
                .flatten()
                .map(|range| Nanos(range.last_sample_time))
                .filter(|time| time.0 != 0),
            reached: Nanos(0),
            reader,
            events,
            converter,
            stacks: StackTracker::new(None),
            kernel: Some(kernel),
            kallsyms: options.kallsyms.clone(),
            ready: Vec::new(),
            bodies: Vec::new(),
            malformed: 0,
            flaw,
        };
        // By default the symbolizer would use the running kernel's symbols, which may not match.
        data.stacks.symbolizer().use_kallsyms(&[][..])?;
        let server = Debuginfod::if_wanted(options.debuginfod)?;
        data.stacks.symbolizer().use_debuginfod(server);
        let why_missing = "perf does not record them; try: rtrace record";
        data.stacks
            .symbolizer()
            .use_interpreters(&InterpreterSetup::new(false, Some(why_missing)));
        while data.ready.is_empty() && data.advance()? {}
        let began = Nanos(data.ready.first().map_or(0, |(header, ..)| header.time));
        let wall = wall_clock(&data.reader.perf_file, began, written);
        (data.run.began, data.run.wall, data.reached) = (began, wall, began);
        data.run.id = format!("{:016x}{:016x}", wall.0, began.0);
        Ok(data)
    }

    /// Passes every record to `consumer`, without calling its `finish`. If the file is damaged,
    /// returns a description of the damage, worded to follow the file's name.
    pub fn feed(&mut self, consumer: &mut impl RecordSink) -> Result<Option<String>> {
        for (number, event) in (0..).zip(&self.events.all) {
            if let Some(format) = &event.format {
                let body = format!("{}\0{format}", event.name);
                let mut record =
                    Record::about_the_trace(self.reached, kind::PROBE_FORMAT, body.as_bytes());
                record.header.code = number;
                consumer.record(&record)?;
            }
        }
        loop {
            for (header, body, stack) in self.ready.drain(..) {
                self.reached = Nanos(header.time);
                consumer.record(&Record {
                    header,
                    body: &self.bodies[body],
                    stack: stack.as_ref(),
                })?;
            }
            self.bodies.clear();
            if !self.advance()? {
                break;
            }
        }
        self.stacks.symbolizer().finish();
        let withheld = self
            .events
            .all
            .iter_mut()
            .filter_map(|event| event.withheld.estimate());
        if let Some(count) = withheld.reduce(u64::saturating_add) {
            let lost = Lost { count };
            let mut record = Record::about_the_trace(self.reached, kind::LOST, lost.as_bytes());
            (record.header.flags, record.header.code) = (cause::THROTTLED, kind::SAMPLE.into());
            consumer.record(&record)?;
        }
        let malformed =
            (self.malformed > 0).then(|| format!("has {} malformed records", self.malformed));
        Ok(self.flaw.take().or(malformed))
    }

    /// Converts the next perf record. Returns false at the end of the file.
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
        self.events.all[event].withheld.observe(&record);
        let (kind, body) = (record.record_type.0, record.data.as_slice());
        let in_kernel = u32::from(record.misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK
            == sys::PERF_RECORD_MISC_KERNEL;
        match kind {
            // perf ends a file with totals that repeat its `LOST` records, and gives them no time.
            sys::PERF_RECORD_LOST_SAMPLES if record.timestamp().is_none_or(|time| time == 0) => {
                return Ok(true);
            }
            sys::PERF_RECORD_SAMPLE if in_kernel => {
                if let Some(kernel) = self.kernel.take() {
                    kernel.load_symbols(self.stacks.symbolizer(), self.kallsyms.as_deref())?;
                }
            }
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 if in_kernel => {
                self.kernel
                    .as_mut()
                    .and_then(|kernel| kernel.observe(kind, &body));
            }
            _ => {}
        }
        let (record, layout) = (
            PerfRecord {
                kind,
                misc: record.misc,
                body: &body,
            },
            self.events.all[event].layout,
        );
        let mut keep = |header: &Header, body: &[u8]| {
            self.stacks.observe(header, body);
            let mut push = |header: Header, body: &[u8], stack: Option<&Stack>| {
                self.ready.push((
                    header,
                    self.bodies.len()..self.bodies.len() + body.len(),
                    stack.cloned(),
                ));
                self.bodies.extend_from_slice(body);
            };
            if header.kind == kind::LOST {
                push(*header, body, None);
            } else if let (kind::SAMPLE, Ok(Sample { ip, period })) =
                (header.kind, Sample::read_from_bytes(body))
            {
                let stack = self.stacks.take(header, header.time);
                if let Some(mut hit) = self.events.all[event]
                    .format
                    .as_ref()
                    .and_then(|_| layout.raw_data(record))
                    && let Some(common) = hit.first_chunk_mut()
                {
                    *common = u64::from(header.code).to_le_bytes();
                    push(
                        Header {
                            kind: kind::PROBE,
                            flags: waker::TASK,
                            code: event as u32,
                            ..*header
                        },
                        &hit,
                        Some(&stack),
                    );
                }
                for (source, period) in self.events.weights(event, record, header.task.tid, period)
                {
                    push(
                        Header {
                            flags: header.flags | source,
                            ..*header
                        },
                        Sample { ip, period }.as_bytes(),
                        Some(&stack),
                    );
                }
            }
        };
        let converted = self.converter.convert(&layout, record, &mut keep);
        self.malformed += u64::from(converted.is_none());
        Ok(true)
    }
}

/// The wall-clock time at `began`. Only `perf record -k` stores a clock reference. Otherwise the
/// last sample is assumed to be from the file's modification time.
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
