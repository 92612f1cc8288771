//! Walks a Python thread's frames, while the thread is stopped or in a syscall.

use std::{
    cell::RefCell,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rtrace_ebpf::{
    record::Header,
    runtimes::python::{
        self, CODE_KEPT_FOR, CodePart, PythonFrame, PythonHost, PythonProcess, kind,
    },
};
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use crate::ptrace::{reader::TaskMemory, record_queue::RecordQueue};
use rtrace_kernel::ptrace::StoppedTask;
use rtrace_model::Tid;

/// Clones share the set of code objects that were sent.
#[derive(Clone, Default)]
pub struct PythonWalker(Arc<Mutex<SentCode>>);

/// The fingerprints of the code objects that were sent after the time `since`.
#[derive(Default)]
struct SentCode {
    codes: FxHashSet<u64>,
    since: u64,
}

impl PythonWalker {
    fn sent(&self) -> MutexGuard<'_, SentCode> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the frame and code records that must precede the stack snapshot with this header.
    pub fn walk(
        &self,
        process: &PythonProcess,
        snapshot: Header,
        thread_pointer: u64,
        queue: &RecordQueue,
    ) {
        let mut sent = self.sent();
        if snapshot.time.abs_diff(sent.since) > CODE_KEPT_FOR {
            (sent.codes, sent.since) = (FxHashSet::default(), snapshot.time);
        }
        drop(sent);
        let memory = TaskMemory::new(StoppedTask(Tid(snapshot.task.tid))).into();
        python::walk(
            TracedHost {
                walker: self,
                memory,
                snapshot,
                queue,
            },
            process,
            thread_pointer,
        );
    }
}

struct TracedHost<'a> {
    walker: &'a PythonWalker,
    memory: RefCell<TaskMemory>,
    snapshot: Header,
    queue: &'a RecordQueue,
}

impl PythonHost for TracedHost<'_> {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        let bytes = self
            .memory
            .borrow_mut()
            .read(address, usize::from(len).min(8 * WORDS), false);
        *to = [0; WORDS];
        bytes
            .map(|bytes| to.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes))
            .is_some()
    }

    fn was_sent(&self, code: u64) -> bool {
        self.walker.sent().codes.contains(&code)
    }

    fn note_sent(&self, code: u64) {
        self.walker.sent().codes.insert(code);
    }

    fn send_part(&self, part: &CodePart, address: u64) -> bool {
        let header = Header {
            kind: kind::CODE,
            ..self.snapshot
        };
        let bytes = self
            .memory
            .borrow_mut()
            .read(address, part.len as usize, false);
        bytes
            .map(|bytes| self.queue.send(header, &[part.as_bytes(), &bytes].concat()))
            .is_some()
    }

    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool {
        let header = Header {
            kind: kind::FRAME,
            flags: minor,
            ..self.snapshot
        };
        self.queue.send(header, frame.as_bytes());
        true
    }
}
