//! Finds the object that a blocked syscall was waiting on: a lock, a child, a path or a file.

use rtrace_model::{Call, Mapping, Stack, Syscall, Task, Tid, WaitObject};

/// glibc, musl and Rust all mark a mutex that has waiters with this value.
const CONTENDED: u64 = 2;

/// The object that a syscall waits on. `is_sibling` says whether a tid is in the same process.
pub fn of_call(
    syscall: &Syscall<'_>,
    task: &Task,
    stack: Option<&Stack>,
    is_sibling: impl Fn(Tid) -> bool,
) -> WaitObject {
    let call = &syscall.call;
    let number = |key| call.number_of(key);
    // A condition variable's futex word can be 2 as well. glibc waits on those with
    // FUTEX_WAIT_BITSET and a timeout or the real-time clock.
    let is_like_condition = || {
        let [_, operation, _, timeout, ..] = *syscall.registers;
        let operation = operation as i32;
        stack.is_some_and(is_in_condition)
            || call.name != "futex_wait"
                && operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
                && (timeout != 0 || operation & libc::FUTEX_CLOCK_REALTIME != 0)
    };
    let is_shared = syscall.registers[1] as i32 & libc::FUTEX_PRIVATE_FLAG == 0;
    match call.name {
        "futex" | "futex_time64" | "futex_wait" => match (number("uaddr"), number("val")) {
            // The operations on priority-inheritance locks take no value.
            (Some(address), None) => WaitObject::Lock(address),
            (Some(address), Some(CONTENDED)) if !is_like_condition() => WaitObject::Lock(address),
            (Some(address), Some(value)) if is_held_with_waiters(value as u32) => {
                WaitObject::Lock(address)
            }
            // Joining a thread waits on a shared futex whose word holds the thread's tid.
            (_, Some(tid)) if is_shared && task.inner.is_none() && is_sibling(Tid(tid as u32)) => {
                WaitObject::Child(Some(Tid(tid as u32)))
            }
            (address, _) => address.map_or(WaitObject::None, WaitObject::Futex),
        },
        "wait4" | "waitpid" | "vfork" | "clone" | "clone3" => {
            // The result is a pid in the task's own namespace, so it is usable only if that is
            // ours.
            let child = call
                .result
                .filter(|child| *child > 0 && task.inner.is_none());
            WaitObject::Child(child.map(|child| Tid(child as u32)))
        }
        "waitid" => WaitObject::Child(None),

        _ => match call.paths().find(|path| !path.bytes.is_empty()) {
            Some(path) => WaitObject::Path(path.bytes.into()),
            None => of_first_descriptor(call),
        },
    }
}

/// Whether a futex word is the waiters bit plus the owner's tid, as in a robust or a musl mutex.
fn is_held_with_waiters(word: u32) -> bool {
    word >> 22 == 1 << 9 && word << 1 != 0
}

fn of_first_descriptor(call: &Call<'_>) -> WaitObject {
    let file = call.descriptors().find_map(|descriptor| descriptor.file);
    file.map_or(WaitObject::None, |file| WaitObject::File(file.identity()))
}

pub fn of_mapping(mapping: Option<(Mapping<'_>, u64)>) -> WaitObject {
    match mapping {
        Some((Mapping::File(file), _)) => WaitObject::File(file.identity()),
        Some((Mapping::Named(name), _)) => WaitObject::Path(name.into()),
        None => WaitObject::None,
    }
}

/// Whether a thread waits on a condition variable. musl's look like a contended mutex.
fn is_in_condition(stack: &Stack) -> bool {
    let symbols = stack.frames().iter().filter_map(|it| it.symbol.as_deref());
    let mut waits = symbols.filter(|it| it.contains("mutex") || it.contains("pthread_cond_"));
    waits.next().is_some_and(|it| it.ends_with("wait"))
}
