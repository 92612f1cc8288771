//! Reads perf's records, as perf_event_open(2) lays them out. Any bytes at all may be given.

use rtrace_ebpf::stack::Registers;

use crate::{
    kernel::perf::bindings as sys,
    stacks::{Identity, Mapped, without_deleted},
};

/// perf's numbers for the registers in [`Registers`], in the order of its fields.
const REGISTERS: [u32; 4] = if cfg!(target_arch = "aarch64") {
    [32, 31, 29, 30]
} else {
    [8, 7, 6, 1]
};
pub const REGISTER_MASK: u64 =
    1 << REGISTERS[0] | 1 << REGISTERS[1] | 1 << REGISTERS[2] | 1 << REGISTERS[3];

/// The fields of `perf_event_attr` on which the layout of records depends.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordLayout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_id_all: bool,
    /// The period of a sample that does not state its own.
    pub period: u64,
}

/// A record's header, and what follows it.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

#[derive(Default)]
pub struct Sample<'a> {
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The event's; for an inherited one, that of the event first opened.
    pub id: u64,
    pub cpu: u32,
    pub period: u64,
    /// Addresses, and marks that say whose the next are.
    pub chain: &'a [[u8; 8]],
    pub registers: Option<Registers>,
    pub compat: bool,
    pub stack: &'a [u8],
}

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }

    fn words(&mut self, count: u64) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0)
    }

    pub fn text(&self) -> &'a [u8] {
        &self.0[..memchr::memchr(0, self.0).unwrap_or(self.0.len())]
    }
}

impl<'a> Raw<'a> {
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        let (header, body) = record.split_first_chunk::<8>()?;
        Some(Self {
            kind: Fields(header).u32()?,
            misc: u16::from_ne_bytes([header[4], header[5]]),
            body,
        })
    }

    /// The process and the mapping, if this is a record of executable user memory.
    pub fn mapping(&self) -> Option<(u32, Mapped)> {
        let misc = u32::from(self.misc);
        if !matches!(self.kind, sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2)
            || misc & sys::PERF_RECORD_MISC_CPUMODE_MASK != sys::PERF_RECORD_MISC_USER
            || misc & sys::PERF_RECORD_MISC_MMAP_DATA != 0
        {
            return None;
        }
        let mut fields = Fields(self.body);
        let (pid, _tid) = (fields.u32()?, fields.u32()?);
        let (start, len, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let mut identity = Identity::default();
        if self.kind == sys::PERF_RECORD_MMAP2 {
            let mut file = Fields(fields.bytes(24)?);
            if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                let len = file.bytes(4)?[0];
                identity.build_id = file.bytes(len.into())?.to_vec();
            } else {
                identity.device = file.u32()? << 20 | file.u32()?;
                identity.inode = file.u64()?;
            }
            let _protection_and_flags = fields.u64()?;
        }
        let path = without_deleted(fields.text());
        let range = start..start.checked_add(len)?;
        Some((
            pid,
            Mapped {
                range,
                offset,
                path,
                identity,
                existed: 0,
            },
        ))
    }
}

impl RecordLayout {
    fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// When the record was written, if the format says.
    pub fn time(&self, raw: Raw) -> Option<u64> {
        if !self.has(sys::PERF_SAMPLE_TIME) {
            return None;
        }
        let count = |fields: &[u32]| fields.iter().filter(|&&field| self.has(field)).count();
        let at = if raw.kind == sys::PERF_RECORD_SAMPLE {
            8 * count(&[
                sys::PERF_SAMPLE_IDENTIFIER,
                sys::PERF_SAMPLE_IP,
                sys::PERF_SAMPLE_TID,
            ])
        } else if self.sample_id_all {
            let after = [
                sys::PERF_SAMPLE_ID,
                sys::PERF_SAMPLE_STREAM_ID,
                sys::PERF_SAMPLE_CPU,
                sys::PERF_SAMPLE_IDENTIFIER,
            ];
            raw.body.len().checked_sub(8 + 8 * count(&after))?
        } else {
            return None;
        };
        Fields(raw.body.get(at..)?).u64()
    }

    pub fn sample<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        let mut fields = Fields(body);
        let mut word = |field| {
            if self.has(field) {
                fields.u64()
            } else {
                Some(0)
            }
        };
        let (identifier, ip) = (
            word(sys::PERF_SAMPLE_IDENTIFIER)?,
            word(sys::PERF_SAMPLE_IP)?,
        );
        let (task, time) = (word(sys::PERF_SAMPLE_TID)?, word(sys::PERF_SAMPLE_TIME)?);
        let (_address, id) = (word(sys::PERF_SAMPLE_ADDR)?, word(sys::PERF_SAMPLE_ID)?);
        let (_stream, cpu) = (
            word(sys::PERF_SAMPLE_STREAM_ID)?,
            word(sys::PERF_SAMPLE_CPU)?,
        );
        let period = word(sys::PERF_SAMPLE_PERIOD)?;
        let mut sample = Sample {
            ip,
            pid: task as u32,
            tid: (task >> 32) as u32,
            time,
            id: id | identifier,
            cpu: cpu as u32,
            period: if self.has(sys::PERF_SAMPLE_PERIOD) {
                period
            } else {
                self.period
            },
            ..Sample::default()
        };
        if self.has(sys::PERF_SAMPLE_READ) {
            self.skip_counts(&mut fields)?;
        }
        if self.has(sys::PERF_SAMPLE_CALLCHAIN) {
            let count = fields.u64()?;
            sample.chain = fields.words(count)?;
        }
        if self.has(sys::PERF_SAMPLE_RAW) {
            let len = fields.u32()?;
            fields.bytes(len.into())?;
        }
        if self.has(sys::PERF_SAMPLE_BRANCH_STACK) {
            let has = |bit: u32| u64::from(self.branch_sample_type & u64::from(bit) != 0);
            let len = fields
                .u64()?
                .checked_mul(3 + has(sys::PERF_SAMPLE_BRANCH_COUNTERS))?;
            fields.words(len.checked_add(has(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?)?;
        }
        if self.has(sys::PERF_SAMPLE_REGS_USER) {
            let abi = fields.u64()?;
            sample.compat = abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_32);
            if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
                let values = fields.words(self.sample_regs_user.count_ones().into())?;
                let [ip, sp, fp, extra] = REGISTERS.map(|number| {
                    let index = (self.sample_regs_user & ((1 << number) - 1)).count_ones();
                    let is_there = self.sample_regs_user >> number & 1 != 0;
                    if is_there {
                        u64::from_ne_bytes(values[index as usize])
                    } else {
                        0
                    }
                });
                sample.registers = Some(Registers { ip, sp, fp, extra });
            }
        }
        if self.has(sys::PERF_SAMPLE_STACK_USER) {
            let room = fields.u64()?;
            if room != 0 {
                sample.stack = fields.bytes(room)?;
                sample.stack = sample.stack.get(..usize::try_from(fields.u64()?).ok()?)?;
            }
        }
        Some(sample)
    }

    fn skip_counts(&self, fields: &mut Fields) -> Option<()> {
        let has = |bit: u32| u64::from(self.read_format & u64::from(bit) != 0);
        let count = if has(sys::PERF_FORMAT_GROUP) != 0 {
            fields.u64()?
        } else {
            1
        };
        fields.words(
            has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED) + has(sys::PERF_FORMAT_TOTAL_TIME_RUNNING),
        )?;
        fields
            .words(count.checked_mul(1 + has(sys::PERF_FORMAT_ID) + has(sys::PERF_FORMAT_LOST))?)?;
        Some(())
    }
}
