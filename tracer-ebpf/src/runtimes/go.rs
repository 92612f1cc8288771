//! Finds the goroutine that a thread is running. The eBPF programs and the ptrace engine both run
//! this.

use super::tasks::{CurrentTask, UserMemory, runtime};

layouts! {
    /// Field offsets in one Go program's `runtime.g` and `runtime.m`. They do not depend on where the
    /// program is loaded.
    #[derive(Default, PartialEq)]
    pub struct GoProgram {
        /// Where the pointer to the current `g` is, from the thread pointer. 0 if that is not known.
        pub in_thread_data: i32,
        /// The offset of `g.m`. 0 if this description must not be used.
        pub goroutine_thread: u16,
        pub goroutine_id: u16,
        /// The offset of `g.parentGoid`, or 0 before Go 1.21.
        pub goroutine_parent: u16,
        pub thread_goroutine: u16,
        pub thread_id: u16,
        pub reserved: u16,
    }
}

/// What the kernel knows of a thread.
pub struct GoThread {
    pub thread_pointer: u64,
    /// `r14` on x86-64, and `x28` on arm64.
    pub task_register: u64,
    /// The thread's id in its own pid namespace.
    pub id: u32,
}

/// Sets the numbers in `found`, and returns whether the thread is running a goroutine.
#[inline(always)]
pub fn find(
    memory: &impl UserMemory,
    go: &GoProgram,
    thread: &GoThread,
    found: &mut CurrentTask,
) -> bool {
    // C code and the vDSO may use the register for something else. Thread-local storage is always
    // right, but on arm64 only a program with cgo keeps it.
    let mut current = 0;
    if go.in_thread_data != 0 {
        current = memory.word(thread.thread_pointer, i64::from(go.in_thread_data) as u64);
    }
    if current == 0 {
        current = thread.task_register;
    }
    // That may be the scheduler's or the signal handler's `g`, which work for `m.curg` if there is
    // one. The two checks rule out any other value, and a child that has not called exec yet.
    let machine = memory.word(current, go.goroutine_thread);
    if go.goroutine_thread == 0 || memory.word(machine, go.thread_id) != u64::from(thread.id) {
        return false;
    }
    let goroutine = memory.word(machine, go.thread_goroutine);
    if goroutine == 0 || memory.word(goroutine, go.goroutine_thread) != machine {
        return false;
    }
    (found.runtime, found.name_len, found.related_name_len) = (runtime::GO, 0, 0);
    found.number = memory.word(goroutine, go.goroutine_id);
    found.related_number = match go.goroutine_parent {
        0 => 0,
        offset => memory.word(goroutine, offset),
    };
    found.number != 0
}
