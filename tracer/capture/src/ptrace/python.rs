//! Runs the walk of a Python thread's frames, while the thread is stopped or in a call.

use std::{
    cell::RefCell,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rtrace_ebpf::{
    python::{self, CODE_KEPT_FOR, CodePart, PythonFrame, PythonHost, PythonProcess},
    record::Header,
    stack::kind,
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::{outbox::Outbox, reader::TaskMemory};
use rtrace_kernel::ptrace::StoppedTask;
use rtrace_model::{Pid, Tid};

/// Clones share what it knows.
#[derive(Clone, Default)]
pub struct PythonWalker(Arc<Mutex<KnownPythons>>);

#[derive(Default)]
struct KnownPythons {
    processes: FxHashMap<Pid, PythonProcess>,
    /// The code objects that have been sent `since` then.
    sent: FxHashSet<u64>,
    since: u64,
}

impl PythonWalker {
    fn known(&self) -> MutexGuard<'_, KnownPythons> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, pid: Pid, process: PythonProcess) {
        self.known().processes.insert(pid, process);
    }

    pub fn inherit(&self, parent: Pid, child: Pid) {
        let process = self.known().processes.get(&parent).copied();
        process
            .into_iter()
            .for_each(|process| self.add(child, process));
    }

    pub fn forget(&self, pid: Pid) {
        self.known().processes.remove(&pid);
    }

    /// Sends the records that go ahead of the snapshot with this header.
    pub fn walk(&self, snapshot: Header, thread_pointer: u64, outbox: &Outbox) {
        let mut known = self.known();
        let Some(process) = known.processes.get(&Pid(snapshot.task.pid)).copied() else {
            return;
        };
        if snapshot.time.abs_diff(known.since) > CODE_KEPT_FOR {
            (known.sent, known.since) = (FxHashSet::default(), snapshot.time);
        }
        // The outbox may wait for the drain, so that must not wait for us.
        drop(known);
        let memory = TaskMemory::new(StoppedTask(Tid(snapshot.task.tid))).into();
        python::walk(
            TracedHost {
                walker: self,
                memory,
                snapshot,
                outbox,
            },
            &process,
            thread_pointer,
        );
    }
}

struct TracedHost<'a> {
    walker: &'a PythonWalker,
    memory: RefCell<TaskMemory>,
    snapshot: Header,
    outbox: &'a Outbox,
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
        self.walker.known().sent.contains(&code)
    }

    fn note_sent(&self, code: u64) {
        self.walker.known().sent.insert(code);
    }

    fn send_part(&self, part: &CodePart, address: u64) -> bool {
        let header = Header {
            kind: kind::PYTHON_CODE,
            ..self.snapshot
        };
        let bytes = self
            .memory
            .borrow_mut()
            .read(address, part.len as usize, false);
        bytes
            .map(|bytes| {
                self.outbox
                    .send(header, &[part.as_bytes(), &bytes].concat())
            })
            .is_some()
    }

    fn send_frame(&self, minor: u16, frame: &PythonFrame) -> bool {
        let header = Header {
            kind: kind::PYTHON_FRAME,
            flags: minor,
            ..self.snapshot
        };
        self.outbox.send(header, frame.as_bytes());
        true
    }
}
