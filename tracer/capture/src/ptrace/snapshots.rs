//! Copies of a stopped task's stack, and the mappings that are needed to unwind them.

use std::os::unix::ffi::OsStrExt;

use rtrace_ebpf::{
    record::Header,
    stack::{BLOCK, STACK_LIMIT, Snapshot, kind, snapshot_flag},
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::{record_queue::RecordQueue, runtimes::InterpreterWalker};
use rtrace_kernel::{
    mappings::{Pins, mappings_of},
    ptrace::{StoppedTask, stack_registers},
};
use rtrace_model::{Pid, Tid};

pub struct TakenSnapshot {
    flags: u16,
    body: Vec<u8>,
    interpreters: InterpreterWalker,
    thread_pointer: u64,
}

impl TakenSnapshot {
    pub fn of(task: StoppedTask, interpreters: &InterpreterWalker) -> Option<Self> {
        let found = stack_registers(task)?;
        let from = found.registers.sp & !(BLOCK - 1);
        // C libraries put a thread's TLS just above its stack, so the copy can stop there.
        let to_thread_data = found.thread_pointer.checked_sub(from);
        let most = to_thread_data
            .map_or(u64::MAX, |len| len | (BLOCK - 1))
            .min(STACK_LIMIT.into());
        let mut bytes = vec![0; most as usize];
        let len = task.read(from, &mut bytes);
        let snapshot = Snapshot {
            registers: found.registers,
            kernel_frames: 0,
            user_frames: 0,
            len: len as u32,
        };
        Some(Self {
            flags: snapshot_flag::ROUNDED | (u16::from(found.is_compat) * snapshot_flag::COMPAT),
            body: [snapshot.as_bytes(), &bytes[..len]].concat(),
            interpreters: interpreters.clone(),
            thread_pointer: found.thread_pointer,
        })
    }

    /// Sends the snapshot for the event with this header. The caller must send that event next.
    pub fn send(&self, event: Header, queue: &RecordQueue) {
        let header = Header {
            kind: kind::SNAPSHOT,
            flags: self.flags,
            code: event.kind.into(),
            ..event
        };
        self.interpreters.walk(header, self.thread_pointer, queue);
        queue.send(header, &self.body);
    }
}

/// Sends a process's code mappings from `/proc`, before a snapshot, if they may have changed.
pub struct CodeMaps {
    pins: Pins,
    processes: FxHashMap<Pid, SentMappings>,
}

#[derive(Default)]
struct SentMappings {
    is_current: bool,
    /// The start, end, offset and inode of each mapping that was sent.
    sent: FxHashSet<[u64; 4]>,
}

impl CodeMaps {
    pub fn new(pins: Pins) -> Self {
        Self {
            pins,
            processes: FxHashMap::default(),
        }
    }

    pub fn may_have_changed(&mut self, pid: Pid) {
        self.processes
            .entry(pid)
            .and_modify(|code| code.is_current = false);
    }

    /// Marks the start of an address space, at a fork or exec. The time distinguishes the process's
    /// perf map file from a stale one left by an earlier process with the same pid.
    pub fn begin(&mut self, event: Header, queue: &RecordQueue) {
        self.forget(Pid(event.task.pid));
        queue.send(
            Header {
                kind: kind::SPACE_CLEARED,
                ..event
            },
            &[],
        );
    }

    pub fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    /// Sends the mappings that are new. `event` is any header of the stopped task.
    pub fn bring_up_to_date(&mut self, event: Header, queue: &RecordQueue) {
        let (pid, tid) = (Pid(event.task.pid), Tid(event.task.tid));
        let code = self.processes.entry(pid).or_default();
        if code.is_current {
            return;
        }
        let earlier = std::mem::take(&mut code.sent);
        for mapped in mappings_of(pid, tid) {
            let key = [
                mapped.range.start,
                mapped.range.end,
                mapped.offset,
                mapped.identity.inode,
            ];
            if code.sent.insert(key) && !earlier.contains(&key) {
                self.pins.pin(pid, &mapped);
                let path = mapped.path.as_os_str().as_bytes();
                queue.send(
                    Header {
                        kind: kind::MAPPING,
                        flags: 0,
                        code: 0,
                        ..event
                    },
                    &[mapped.layout().as_bytes(), path, &[0]].concat(),
                );
            }
        }
        code.is_current = true;
    }
}
