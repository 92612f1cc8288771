//! Finds CPython's global interpreter locks in a live process, and the thread that holds each.

use rtrace_ebpf::runtimes::python::{PythonProcess, PythonRuntime};
use zerocopy::IntoBytes;

use crate::runtimes::locks::RuntimeLocks;
use rtrace_kernel::memory;
use rtrace_model::{InterpreterLockPlace, Tid};

const ARM: bool = cfg!(target_arch = "aarch64");
/// `_gil_runtime_state` has four words, and then two pairs of a condition variable and a mutex.
const CONDITION: std::ops::Range<u64> = 32..80;
const SIZE: u64 = if ARM { 224 } else { 208 };
/// The offset of the tid in the structure that a glibc `pthread_t` points to.
const PTHREAD_TID: u64 = if ARM { 208 } else { 720 };
/// The most interpreters that are examined in one copy of CPython.
const INTERPRETERS_LIMIT: usize = 64;

pub struct PythonLocks(pub PythonProcess);

impl RuntimeLocks for PythonLocks {
    fn interpreter_locks(&mut self, thread: Tid) -> Vec<(InterpreterLockPlace, Option<u32>)> {
        let mut locks = Vec::new();
        for runtime in self.0.runtimes.iter().filter(|it| it.interpreters != 0) {
            let mut starts = starts(thread, runtime);
            starts.sort_unstable();
            starts.dedup();
            locks.extend(starts.iter().filter_map(|it| read(thread, runtime, *it)));
        }
        locks
    }
}

fn words<const N: usize>(thread: Tid, address: u64, offset: u64) -> Option<[u64; N]> {
    let mut words = [0; N];
    let len = memory::read(thread, address.checked_add(offset)?, words.as_mut_bytes());
    (len.ok()? == 8 * N).then_some(words)
}

/// The addresses of the locks. Up to Python 3.11 there is one, in `_PyRuntime`. From 3.12 each
/// interpreter points to its own or to a shared one.
fn starts(thread: Tid, runtime: &PythonRuntime) -> Vec<u64> {
    let pointer = match runtime.layout.minor {
        // The lock lies 320 bytes after the pointer to the first interpreter.
        9..=11 => return vec![runtime.interpreters.wrapping_add(320)],
        12 => 384,
        13 | 14 => 16,
        _ => return Vec::new(),
    };
    let follow = |address, offset| words(thread, address, offset).map(|[it]| it);
    let next = |it: &u64| follow(*it, runtime.layout.interpreter_next.into());
    std::iter::successors(follow(runtime.interpreters, 0), next)
        .take(INTERPRETERS_LIMIT)
        .filter_map(|interpreter| follow(interpreter, pointer))
        .collect()
}

fn read(
    thread: Tid,
    runtime: &PythonRuntime,
    start: u64,
) -> Option<(InterpreterLockPlace, Option<u32>)> {
    let state @ [_interval, holder, locked, _switches] = words(thread, start, 0)?;
    let place = InterpreterLockPlace {
        whole: start..start.checked_add(SIZE)?,
        condition: start + CONDITION.start..start + CONDITION.end,
    };
    let tid = || {
        let [pthread] = words(thread, holder, runtime.layout.thread_id.into())?;
        let [tid] = words(thread, pthread, PTHREAD_TID)?;
        // The holder's state is valid only for as long as it keeps the lock.
        (words(thread, start, 0)? == state).then_some(tid as u32)
    };
    match locked as u32 {
        0 => Some((place, None)),
        1 => Some((place, tid())),
        _ => None,
    }
}
