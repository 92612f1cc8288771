//! Parses perf's records with linux-perf-event-reader, and works around that library's gaps.
//! Arbitrary input is safe.

use linux_perf_data::linux_perf_event_reader::{
    BranchSampleFormat, CpuMode, Endianness, EventRecord, Mmap2FileId, RawData, RawEventRecord,
    ReadFormat, RecordIdParseInfo, RecordParseInfo, RecordType, SampleFormat, SampleRecord,
};
use rtrace_ebpf::stack::Registers;

use rtrace_kernel::{
    mappings::{FileIdentity, MappedCode, without_deleted},
    perf::bindings as sys,
};
use rtrace_model::{Nanos, Pid};

/// perf's numbers for the registers in [`Registers`], in the order of its fields.
const REGISTERS: [u64; 4] = if cfg!(target_arch = "aarch64") {
    [32, 31, 29, 30]
} else {
    [8, 7, 6, 1]
};
const LONGEST_BUILD_ID: u8 = 20;

#[derive(Clone, Copy, Debug)]
pub struct RecordLayout {
    pub info: RecordParseInfo,
    /// The period of a sample that does not state its own.
    pub period: u64,
}

/// One perf record: the fields of its header, and its body.
#[derive(Clone, Copy)]
pub struct PerfRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> PerfRecord<'a> {
    pub fn with_header(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d, e, f, ..], body) = bytes.split_first_chunk::<8>()?;
        Some(Self {
            kind: u32::from_ne_bytes([a, b, c, d]),
            misc: u16::from_ne_bytes([e, f]),
            body,
        })
    }

    pub fn has(&self, misc: u32) -> bool {
        u32::from(self.misc) & misc != 0
    }
}

impl RecordLayout {
    /// The layout that rtrace requests from the kernel for a live run.
    pub fn live(period: Option<u64>, stacks: bool) -> Self {
        let mut sample_format = SampleFormat::IP
            | SampleFormat::TID
            | SampleFormat::TIME
            | SampleFormat::ID
            | SampleFormat::CPU;
        // With a fixed period, `PERF_SAMPLE_PERIOD` makes a software event sample every occurrence.
        sample_format.set(SampleFormat::PERIOD, period.is_none());
        sample_format.set(
            SampleFormat::CALLCHAIN | SampleFormat::REGS_USER | SampleFormat::STACK_USER,
            stacks,
        );
        let registers = if stacks { &REGISTERS[..] } else { &[] };
        let info = RecordParseInfo {
            endian: Endianness::NATIVE,
            sample_format,
            branch_sample_format: BranchSampleFormat::empty(),
            read_format: ReadFormat::empty(),
            sample_regs_user: registers.iter().map(|number| 1 << number).sum(),
            user_regs_count: registers.len() as u8,
            sample_regs_intr: 0,
            intr_regs_count: 0,
            // A sample begins with IP, TID, TIME and ID. Other records end with TID, TIME, ID and
            // CPU.
            sample_record_time_offset_from_start: Some(16),
            common_data_offset_from_end: Some(32),
            nonsample_record_time_offset_from_end: Some(24),
            id_parse_info: RecordIdParseInfo {
                sample_record_id_offset_from_start: Some(24),
                nonsample_record_id_offset_from_end: Some(16),
            },
        };
        Self {
            info,
            period: period.unwrap_or(0),
        }
    }

    fn raw<'a>(&self, record: PerfRecord<'a>) -> RawEventRecord<'a> {
        let mut info = self.info;
        // Hide `READ` (see `without_counts`), and the unused fields that follow the user stack.
        info.sample_format &=
            (SampleFormat::from_bits_retain(SampleFormat::STACK_USER.bits() * 2 - 1)
                | SampleFormat::IDENTIFIER)
                - SampleFormat::READ;
        RawEventRecord::new(
            RecordType(record.kind),
            record.misc,
            RawData::Single(record.body),
            info,
        )
    }

    /// When the record was written, if the layout says.
    pub fn time(&self, record: PerfRecord<'_>) -> Option<Nanos> {
        self.raw(record).timestamp().map(Nanos)
    }

    /// The id of the event that wrote the record.
    pub fn id(&self, record: PerfRecord<'_>) -> Option<u64> {
        self.raw(record).id()
    }

    /// Parses a record. A sample must first have its counts removed with `without_counts`.
    pub fn parse<'a>(&self, record: PerfRecord<'a>) -> Option<EventRecord<'a>> {
        // The library panics on a build id that is longer than 20 bytes.
        let has_build_id = record.kind == sys::PERF_RECORD_MMAP2
            && record.has(sys::PERF_RECORD_MISC_MMAP_BUILD_ID);
        if has_build_id && *record.body.get(32)? > LONGEST_BUILD_ID {
            return None;
        }
        // The library turns a call chain's length into bytes with no check for overflow.
        let has_chain = record.kind == sys::PERF_RECORD_SAMPLE
            && self.info.sample_format.contains(SampleFormat::CALLCHAIN);
        if has_chain {
            let (frames, rest) = record
                .body
                .get(self.fixed_length()..)?
                .split_first_chunk()?;
            if u64::from_ne_bytes(*frames) > rest.len() as u64 / 8 {
                return None;
            }
        }
        self.raw(record).parse().ok()
    }

    /// How many bytes of a sample come before its first field of variable length.
    fn fixed_length(&self) -> usize {
        let fixed = SampleFormat::IDENTIFIER
            | SampleFormat::IP
            | SampleFormat::TID
            | SampleFormat::TIME
            | SampleFormat::ADDR
            | SampleFormat::ID
            | SampleFormat::STREAM_ID
            | SampleFormat::CPU
            | SampleFormat::PERIOD;
        8 * (self.info.sample_format & fixed).bits().count_ones() as usize
    }

    /// The parts of a record's body before and after its `PERF_SAMPLE_READ` values. The library
    /// misreads those: it swaps the layouts for a group and for a single event.
    pub fn without_counts<'a>(&self, record: PerfRecord<'a>) -> Option<(&'a [u8], &'a [u8])> {
        let (fields, counts) = (self.info.sample_format, self.info.read_format);
        if record.kind != sys::PERF_RECORD_SAMPLE || !fields.contains(SampleFormat::READ) {
            return Some((record.body, &[]));
        }
        let (before, rest) = record.body.split_at_checked(self.fixed_length())?;
        let has = |bit: u32| usize::from(counts.bits() & u64::from(bit) != 0);
        let events = match has(sys::PERF_FORMAT_GROUP) {
            0 => 1,
            _ => u64::from_ne_bytes(*rest.first_chunk()?).min(u16::MAX.into()) as usize,
        };
        let shared = has(sys::PERF_FORMAT_GROUP)
            + has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED)
            + has(sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let each = 1 + has(sys::PERF_FORMAT_ID) + has(sys::PERF_FORMAT_LOST);
        Some((before, rest.get(8 * (shared + events * each)..)?))
    }

    /// The raw tracepoint data (`PERF_SAMPLE_RAW`) of a sample.
    pub fn raw_data(&self, record: PerfRecord<'_>) -> Option<Vec<u8>> {
        let body = <[&[u8]; 2]>::from(self.without_counts(record)?).concat();
        match self.parse(PerfRecord {
            body: &body,
            ..record
        })? {
            EventRecord::Sample(sample) => Some(sample.raw?.as_slice().into()),
            _ => None,
        }
    }

    /// A sample's `PERF_SAMPLE_READ` values, as pairs of event id and count.
    pub fn counts(&self, record: PerfRecord<'_>) -> Option<Vec<(u64, u64)>> {
        let has = |bit: u32| usize::from(self.info.read_format.bits() & u64::from(bit) != 0);
        let (before, after) = self
            .without_counts(record)
            .filter(|_| has(sys::PERF_FORMAT_ID) != 0)?;
        let words = record.body[before.len()..record.body.len() - after.len()]
            .as_chunks()
            .0
            .iter();
        let mut words = Vec::from_iter(words.map(|word| u64::from_ne_bytes(*word)));
        let (is_group, times) = (
            has(sys::PERF_FORMAT_GROUP),
            has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED) + has(sys::PERF_FORMAT_TOTAL_TIME_RUNNING),
        );
        // The times follow the number of a group's events, or a single event's value.
        words.get(..=times)?;
        words.drain(1 - is_group..=times);
        Some(
            words
                .chunks_exact(2 + has(sys::PERF_FORMAT_LOST))
                .map(|it| (it[1], it[0]))
                .collect(),
        )
    }

    /// Whether a sample is of 32-bit code. The library discards the ABI word, so it is found from
    /// the stack: the ABI word, the registers and the stack's length come just before that.
    pub fn is_compat(&self, body: &[u8], sample: &SampleRecord<'_>) -> bool {
        let (Some(_), Some((RawData::Single(stack), _))) = (&sample.user_regs, sample.user_stack)
        else {
            return false;
        };
        let at = stack.as_ptr().addr()
            - body.as_ptr().addr()
            - 8 * (usize::from(self.info.user_regs_count) + 2);
        body[at..].starts_with(&u64::from(sys::PERF_SAMPLE_REGS_ABI_32).to_ne_bytes())
    }
}

pub fn registers_in(sample: &SampleRecord<'_>) -> Option<Registers> {
    let all = sample.user_regs.as_ref()?;
    let [ip, sp, fp, extra] = REGISTERS.map(|number| all.get(number).unwrap_or(0));
    Some(Registers { ip, sp, fp, extra })
}

/// The process and the mapping, if this is a record of executable user memory.
pub fn mapping_in(record: &EventRecord<'_>) -> Option<(Pid, MappedCode)> {
    let mut identity = FileIdentity::default();
    let (pid, start, len, offset, path) = match record {
        EventRecord::Mmap(it) if it.cpu_mode == CpuMode::User && it.is_executable => {
            (it.pid, it.address, it.length, it.page_offset, it.path)
        }
        EventRecord::Mmap2(it)
            if it.cpu_mode == CpuMode::User && it.protection & libc::PROT_EXEC as u32 != 0 =>
        {
            match &it.file_id {
                Mmap2FileId::BuildId(id) => identity.build_id.clone_from(id),
                Mmap2FileId::InodeAndVersion(file) => {
                    (identity.device, identity.inode) = (file.major << 20 | file.minor, file.inode)
                }
            }
            (it.pid, it.address, it.length, it.page_offset, it.path)
        }
        _ => return None,
    };
    let mapped = MappedCode {
        range: start..start.checked_add(len)?,
        offset,
        path: without_deleted(&path.as_slice()),
        identity,
        existed: 0,
        pinned: None,
    };
    Some((Pid(pid.cast_unsigned()), mapped))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_chain_whose_size_in_bytes_overflows_is_refused() {
        let parses = |frames: u64| {
            // Five fixed fields, a chain of one frame, no registers and no stack.
            let body = [0, 0, 0, 0, 0, frames, 0x1000, 0, 0].map(u64::to_ne_bytes);
            let record = PerfRecord {
                kind: sys::PERF_RECORD_SAMPLE,
                misc: 0,
                body: body.as_flattened(),
            };
            RecordLayout::live(Some(1), true).parse(record).is_some()
        };
        assert!(parses(1));
        assert!(!parses((1 << 61) + 1));
    }
}
