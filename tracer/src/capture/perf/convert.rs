//! Turns perf's records into ours.
//!
//! Each sample becomes a snapshot and a sample. Forks, execs and exits become only changes to
//! address spaces, and no events: perf does not say what was run or how it ended.

use std::{os::unix::ffi::OsStrExt, path::PathBuf};

use rtrace_ebpf::{
    record::{self, Header, Identity, Lost, cause, kind},
    stack::{self, Snapshot, snapshot_flag},
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromZeros, IntoBytes};

use super::format::{Fields, Raw, RecordLayout, Sample};
use crate::{kernel::perf::bindings as sys, stacks::Mapped};

/// In a call chain, numbers from this one up are marks and not addresses.
const MARKS: u64 = sys::PERF_CONTEXT_MAX;

/// Takes a record's header and body.
pub type Sink<'a> = &'a mut dyn FnMut(&Header, &[u8]);

/// It must be given the records in order of time.
#[derive(Default)]
pub struct Converter {
    /// The time of day at which the records' clock read 0, in nanoseconds, if that is known.
    pub epoch: Option<u64>,
    /// For mappings that do not state their own build id.
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    names: FxHashMap<u32, [u8; 16]>,
    /// The live threads of each process.
    threads: FxHashMap<u32, FxHashSet<u32>>,
    /// The time of the last record: ours never go back.
    time: u64,
    body: Vec<u8>,
}

impl Converter {
    /// Converts one record, given with its header. Returns `None` if it is malformed.
    pub fn convert(&mut self, format: &RecordLayout, record: &[u8], sink: Sink) -> Option<()> {
        let raw = Raw::parse(record)?;
        self.advance(format.time(raw).unwrap_or(0));
        let mut fields = Fields(raw.body);
        match raw.kind {
            sys::PERF_RECORD_SAMPLE => self.sample(&format.sample(raw.body)?, raw.misc, sink),
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
                if let Some((pid, mut mapped)) = raw.mapping() {
                    mapped.existed = self
                        .epoch
                        .map_or(0, |epoch| epoch.saturating_add(self.time));
                    self.mapping(pid, mapped, sink);
                }
            }
            sys::PERF_RECORD_COMM => {
                let (pid, tid) = (fields.u32()?, fields.u32()?);
                if u32::from(raw.misc) & sys::PERF_RECORD_MISC_COMM_EXEC != 0 {
                    for gone in self.threads.remove(&pid).unwrap_or_default() {
                        self.names.remove(&gone);
                    }
                    sink(&self.header(pid, tid, stack::kind::SPACE_CLEARED, 0), &[]);
                }
                self.thread(pid, tid, fields.text());
            }
            sys::PERF_RECORD_FORK => {
                let (pid, parent) = (fields.u32()?, fields.u32()?);
                let (tid, creator) = (fields.u32()?, fields.u32()?);
                // perf marks the forks that it makes up for processes that were there already.
                let is_real = u32::from(raw.misc) & sys::PERF_RECORD_MISC_FORK_EXEC == 0;
                if pid != parent && is_real {
                    self.threads.remove(&pid);
                    sink(
                        &self.header(pid, tid, stack::kind::SPACE_COPIED, parent),
                        &[],
                    );
                }
                let name = self.names.get(&creator).copied().unwrap_or_default();
                self.thread(pid, tid, &name);
            }
            sys::PERF_RECORD_EXIT => {
                let (pid, _parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                self.exit(pid, tid, sink);
            }
            sys::PERF_RECORD_LOST => {
                let (_id, count) = (fields.u64()?, fields.u64()?);
                self.lost(count, sink);
            }
            sys::PERF_RECORD_LOST_SAMPLES => self.lost(fields.u64()?, sink),
            _ => {}
        }
        Some(())
    }

    pub(super) fn advance(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    /// Notes that a thread exists, and its name.
    pub(super) fn thread(&mut self, pid: u32, tid: u32, name: &[u8]) {
        let mut comm = [0; 16];
        let len = name.len().min(15);
        comm[..len].copy_from_slice(&name[..len]);
        self.names.insert(tid, comm);
        self.threads.entry(pid).or_default().insert(tid);
    }

    fn exit(&mut self, pid: u32, tid: u32, sink: Sink) {
        let Some(threads) = self.threads.get_mut(&pid) else {
            return;
        };
        threads.remove(&tid);
        if threads.is_empty() {
            self.threads.remove(&pid);
            sink(&self.header(pid, tid, stack::kind::SPACE_ENDED, 0), &[]);
        }
        // Where the whole machine is sampled, a thread is still met as the kernel tears it down.
        if self.names.len() > 1 << 16 && self.names.len().is_multiple_of(1 << 12) {
            let live: FxHashSet<_> = self.threads.values().flatten().collect();
            self.names.retain(|tid, _| live.contains(tid));
        }
    }

    pub(super) fn mapping(&mut self, pid: u32, mut mapped: Mapped, sink: Sink) {
        if mapped.identity.build_id.is_empty()
            && let Some(build_id) = self.build_ids.get(&mapped.path)
        {
            mapped.identity.build_id.clone_from(build_id);
        }
        let path = mapped.path.as_os_str().as_bytes();
        let body = [mapped.layout().as_bytes(), path, &[0]].concat();
        sink(&self.header(pid, pid, stack::kind::MAPPING, 0), &body);
    }

    pub(super) fn lost(&mut self, count: u64, sink: Sink) {
        let header = Header {
            time: self.time,
            task: Identity::new_zeroed(),
            kind: kind::LOST,
            flags: cause::FULL,
            code: kind::SAMPLE.into(),
        };
        sink(&header, Lost { count }.as_bytes());
    }

    fn header(&self, pid: u32, tid: u32, kind: u16, code: u32) -> Header {
        // A thread that has given up its ids is -1.
        let [pid, tid] = [pid, tid].map(|id| if id == u32::MAX { 0 } else { id });
        let unknown = if tid == 0 {
            *b"swapper\0\0\0\0\0\0\0\0\0"
        } else {
            [0; 16]
        };
        let comm = self.names.get(&tid).copied().unwrap_or(unknown);
        Header {
            time: self.time,
            task: Identity { pid, tid, comm },
            kind,
            flags: 0,
            code,
        }
    }

    fn sample(&mut self, sample: &Sample, misc: u16, sink: Sink) {
        let mode = u32::from(misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        let in_user = mode == sys::PERF_RECORD_MISC_USER;
        let mut snapshot = Snapshot::new_zeroed();
        self.body.clear();
        self.body.extend_from_slice(snapshot.as_bytes());
        snapshot.kernel_frames = self.push_chain(sample, sys::PERF_CONTEXT_KERNEL, !in_user);
        match sample.registers.filter(|registers| registers.sp != 0) {
            Some(registers) => {
                (snapshot.registers, snapshot.len) = (registers, sample.stack.len() as u32);
                self.body.extend_from_slice(sample.stack);
            }
            None => snapshot.user_frames = self.push_chain(sample, sys::PERF_CONTEXT_USER, in_user),
        }
        self.body[..size_of::<Snapshot>()].copy_from_slice(snapshot.as_bytes());
        let mut header = self.header(
            sample.pid,
            sample.tid,
            stack::kind::SNAPSHOT,
            kind::SAMPLE.into(),
        );
        header.flags = if sample.compat {
            snapshot_flag::COMPAT
        } else {
            0
        };
        sink(&header, &self.body);
        let header = Header {
            kind: kind::SAMPLE,
            flags: 0,
            code: sample.cpu,
            ..header
        };
        sink(
            &header,
            record::Sample {
                ip: sample.ip,
                period: sample.period,
            }
            .as_bytes(),
        );
    }

    /// Adds the addresses under one mark, and returns how many. If there are none and `has_ip`, the
    /// sampled instruction stands for them.
    fn push_chain(&mut self, sample: &Sample, mark: u64, has_ip: bool) -> u16 {
        let chain = sample.chain.iter().map(|&word| u64::from_ne_bytes(word));
        let part = chain
            .skip_while(|&word| word != mark)
            .skip(1)
            .take_while(|&word| word < MARKS);
        let before = self.body.len();
        self.body
            .extend(part.take(u16::MAX.into()).flat_map(u64::to_ne_bytes));
        if self.body.len() == before && has_ip {
            self.body.extend(sample.ip.to_ne_bytes());
        }
        ((self.body.len() - before) / 8) as u16
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn any_bytes_give_whole_records_or_none(
            kind in 0..14u32,
            misc: u16,
            (sample_type, read_format, sample_regs_user) in any::<(u16, u8, u64)>(),
            words in prop::collection::vec(prop_oneof![0..4u64, any::<u64>()], 0..40),
        ) {
            let (sample_type, read_format) = (sample_type.into(), read_format.into());
            let format = RecordLayout { sample_type, read_format, sample_regs_user, sample_id_all: true, ..RecordLayout::default() };
            let record = [kind.as_bytes(), misc.as_bytes(), &[0; 2], words.as_bytes()].concat();
            Converter::default().convert(&format, &record, &mut |header, body| {
                if header.kind == stack::kind::SNAPSHOT {
                    let (snapshot, rest) = <Snapshot as zerocopy::FromBytes>::read_from_prefix(body).unwrap();
                    let addresses = usize::from(snapshot.kernel_frames + snapshot.user_frames);
                    assert_eq!(rest.len(), addresses * 8 + snapshot.len as usize);
                }
            });
        }
    }
}
