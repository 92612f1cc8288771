//! Converts perf's records to rtrace's records.
//!
//! Each sample becomes a stack snapshot and a sample. Forks, execs and exits become only changes to
//! address spaces, not events, because perf does not report what was run or how it ended.

use std::{os::unix::ffi::OsStrExt, path::PathBuf};

use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, SampleRecord};
use rtrace_ebpf::{
    record::{self, Header, Identity, Lost, cause, kind, sample_flag},
    stack::{self, Snapshot, snapshot_flag},
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromZeros, IntoBytes};

use super::parse::{PerfRecord, RecordLayout, mapping_in, registers_in};
use rtrace_kernel::{mappings::MappedCode, perf::bindings as sys};

/// In a call chain, values from this one up are `PERF_CONTEXT_*` markers, not addresses.
const MARKS: u64 = sys::PERF_CONTEXT_MAX;

/// A callback that receives each converted record's header and body.
pub type Emit<'a> = &'a mut dyn FnMut(&Header, &[u8]);

/// Converts perf's records, which must be given in order of time.
#[derive(Default)]
pub struct Converter {
    /// The wall-clock time at which the records' clock read 0, in nanoseconds, if known.
    pub epoch: Option<u64>,
    /// Build ids by path, for mappings whose record has none.
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    /// The events report mappings, so an exec followed by none means that the events were removed.
    pub has_mappings: bool,
    names: FxHashMap<u32, [u8; 16]>,
    /// The live threads of each process.
    threads: FxHashMap<u32, FxHashSet<u32>>,
    /// Processes that have called exec, and mapped nothing since.
    unmapped: FxHashSet<u32>,
    /// The time of the last record. Converted records never go back in time.
    time: u64,
    body: Vec<u8>,
}

impl Converter {
    /// Returns `None` if the record is malformed.
    pub fn convert(
        &mut self,
        layout: &RecordLayout,
        record: PerfRecord<'_>,
        emit: Emit,
    ) -> Option<()> {
        self.time = self.time.max(layout.time(record).unwrap_or_default().0);
        let joined;
        let body = match layout.without_counts(record)? {
            (whole, []) => whole,
            (before, after) => {
                joined = [before, after].concat();
                &joined
            }
        };
        match layout.parse(PerfRecord { body, ..record })? {
            EventRecord::Sample(sample) => self.sample(
                &sample,
                layout.period,
                layout.is_compat(body, &sample),
                emit,
            )?,
            EventRecord::Comm(comm) => {
                let [pid, tid] = [comm.pid, comm.tid].map(i32::cast_unsigned);
                if comm.is_execve {
                    for gone in self.threads.remove(&pid).unwrap_or_default() {
                        self.names.remove(&gone);
                    }
                    self.unmapped.insert(pid);
                    emit(&self.header(pid, tid, stack::kind::SPACE_CLEARED, 0), &[]);
                }
                self.thread(pid, tid, &comm.name.as_slice());
            }
            EventRecord::Fork(fork) => {
                let [pid, parent, tid, creator] =
                    [fork.pid, fork.ppid, fork.tid, fork.ptid].map(i32::cast_unsigned);
                // perf sets this flag on the forks that it synthesises for processes that already
                // existed.
                if pid != parent && !record.has(sys::PERF_RECORD_MISC_FORK_EXEC) {
                    self.threads.remove(&pid);
                    emit(
                        &self.header(pid, tid, stack::kind::SPACE_COPIED, parent),
                        &[],
                    );
                }
                let name = self.names.get(&creator).copied().unwrap_or_default();
                self.thread(pid, tid, &name);
            }
            EventRecord::Exit(exit) => {
                self.exit(exit.pid.cast_unsigned(), exit.tid.cast_unsigned(), emit)
            }
            EventRecord::Lost(lost) => self.lost(kind::SAMPLE, cause::FULL, lost.count, emit),
            EventRecord::Raw(_) if record.kind == sys::PERF_RECORD_LOST_SAMPLES => {
                let count = u64::from_ne_bytes(*body.first_chunk()?);
                self.lost(kind::SAMPLE, cause::FULL, count, emit);
            }
            other => {
                if let Some((pid, mut mapped)) = mapping_in(&other) {
                    mapped.existed = self
                        .epoch
                        .map_or(0, |epoch| epoch.saturating_add(self.time));
                    self.mapping(pid.0, mapped, emit);
                }
            }
        }
        Some(())
    }

    /// Notes that a thread exists, and its name.
    pub(super) fn thread(&mut self, pid: u32, tid: u32, name: &[u8]) {
        let mut comm = [0; 16];
        let len = name.len().min(15);
        comm[..len].copy_from_slice(&name[..len]);
        self.names.insert(tid, comm);
        self.threads.entry(pid).or_default().insert(tid);
    }

    fn exit(&mut self, pid: u32, tid: u32, emit: Emit) {
        // At the exec of a set-uid program, the kernel removes the task's perf events before the
        // program is mapped, and reports that as an exit.
        if self.unmapped.remove(&pid) && self.has_mappings {
            self.lost(kind::TASK, cause::UNFOLLOWED, 1, emit);
        }
        let Some(threads) = self.threads.get_mut(&pid) else {
            return;
        };
        threads.remove(&tid);
        if threads.is_empty() {
            self.threads.remove(&pid);
            emit(&self.header(pid, tid, stack::kind::SPACE_ENDED, 0), &[]);
        }
        // Keep the name for a while: system-wide sampling still sees a thread after its exit
        // record.
        if self.names.len() > 1 << 16 && self.names.len().is_multiple_of(1 << 12) {
            let live: FxHashSet<_> = self.threads.values().flatten().collect();
            self.names.retain(|tid, _| live.contains(tid));
        }
    }

    pub(super) fn mapping(&mut self, pid: u32, mut mapped: MappedCode, emit: Emit) {
        self.unmapped.remove(&pid);
        if mapped.identity.build_id.is_empty()
            && let Some(build_id) = self.build_ids.get(&mapped.path)
        {
            mapped.identity.build_id.clone_from(build_id);
        }
        let path = mapped.path.as_os_str().as_bytes();
        let body = [mapped.layout().as_bytes(), path, &[0]].concat();
        emit(&self.header(pid, pid, stack::kind::MAPPING, 0), &body);
    }

    fn lost(&mut self, kind: u16, cause: u16, count: u64, emit: Emit) {
        let header = Header {
            time: self.time,
            task: Identity::new_zeroed(),
            kind: kind::LOST,
            flags: cause,
            code: kind.into(),
        };
        emit(&header, Lost { count }.as_bytes());
    }

    fn header(&self, pid: u32, tid: u32, kind: u16, code: u32) -> Header {
        // The kernel reports -1 for an exiting thread that has released its ids.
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

    fn sample(
        &mut self,
        sample: &SampleRecord<'_>,
        usual_period: u64,
        is_compat: bool,
        emit: Emit,
    ) -> Option<()> {
        let in_user = sample.cpu_mode == CpuMode::User;
        let mut snapshot = Snapshot::new_zeroed();
        self.body.clear();
        self.body.extend_from_slice(snapshot.as_bytes());
        snapshot.kernel_frames = self.push_chain(sample, sys::PERF_CONTEXT_KERNEL, !in_user);
        snapshot.user_frames = self.push_chain(sample, sys::PERF_CONTEXT_USER, in_user);
        if let Some(registers) = registers_in(sample).filter(|registers| registers.sp != 0) {
            snapshot.registers = registers;
            if let Some((room, used)) = sample.user_stack {
                self.body
                    .extend_from_slice(room.as_slice().get(..usize::try_from(used).ok()?)?);
                snapshot.len = used as u32;
            }
        }
        self.body[..size_of::<Snapshot>()].copy_from_slice(snapshot.as_bytes());
        let [pid, tid] = [sample.pid, sample.tid].map(|id| id.unwrap_or(0).cast_unsigned());
        let mut header = self.header(pid, tid, stack::kind::SNAPSHOT, kind::SAMPLE.into());
        header.flags = if is_compat { snapshot_flag::COMPAT } else { 0 };
        let flags = match sample.cpu_mode {
            CpuMode::GuestKernel => sample_flag::GUEST | sample_flag::GUEST_KERNEL,
            CpuMode::GuestUser => sample_flag::GUEST | sample_flag::GUEST_USER,
            _ => 0,
        };
        if flags == 0 {
            emit(&header, &self.body);
        }
        let header = Header {
            kind: kind::SAMPLE,
            flags,
            code: sample.cpu.unwrap_or(0),
            ..header
        };
        let body = record::Sample {
            ip: sample.ip.unwrap_or(0),
            period: sample.period.unwrap_or(usual_period),
        };
        emit(&header, body.as_bytes());
        Some(())
    }

    /// Appends the call chain's addresses for the context `mark`, and returns their number. If
    /// there are none and `has_ip` is set, appends the sampled instruction instead.
    fn push_chain(&mut self, sample: &SampleRecord<'_>, mark: u64, has_ip: bool) -> u16 {
        let chain = (0..).map_while(|index| sample.callchain.as_ref()?.get(index));
        let part = chain
            .skip_while(|&word| word != mark)
            .skip(1)
            .take_while(|&word| word < MARKS);
        let before = self.body.len();
        self.body
            .extend(part.take(u16::MAX.into()).flat_map(u64::to_ne_bytes));
        if self.body.len() == before && has_ip {
            self.body.extend(sample.ip.unwrap_or(0).to_ne_bytes());
        }
        ((self.body.len() - before) / 8) as u16
    }
}

#[cfg(test)]
mod tests {
    use linux_perf_data::linux_perf_event_reader::{ReadFormat, SampleFormat};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn any_bytes_give_whole_records_or_none(
            kind in 0..14u32,
            misc: u16,
            (fields, counts, registers) in any::<(u16, u8, u64)>(),
            words in prop::collection::vec(prop_oneof![0..4u64, any::<u64>()], 0..40),
        ) {
            let mut layout = RecordLayout::live(None, true);
            layout.info.sample_format = SampleFormat::from_bits_retain(fields.into());
            layout.info.read_format = ReadFormat::from_bits_retain(counts.into());
            layout.info.sample_regs_user = registers;
            layout.info.user_regs_count = registers.count_ones() as u8;
            let record = PerfRecord { kind, misc, body: words.as_bytes() };
            Converter::default().convert(&layout, record, &mut |header, body| {
                if header.kind == stack::kind::SNAPSHOT {
                    let (snapshot, rest) = <Snapshot as zerocopy::FromBytes>::read_from_prefix(body).unwrap();
                    let addresses = usize::from(snapshot.kernel_frames + snapshot.user_frames);
                    assert_eq!(rest.len(), addresses * 8 + snapshot.len as usize);
                }
            });
        }
    }
}
