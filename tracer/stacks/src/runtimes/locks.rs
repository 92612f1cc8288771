//! The locks that belong to a runtime, and that the kernel shows only as futexes.

use rtrace_model::{InterpreterLockPlace, Tid};

/// Reads one live process's locks. `thread` is any thread of that process. The ids that are passed
/// as `u32` are those of the process's own pid namespace.
pub trait RuntimeLocks {
    /// The locks that a thread needs in order to run any of the language's code, each with the
    /// thread that holds it now.
    fn interpreter_locks(&mut self, _thread: Tid) -> Vec<(InterpreterLockPlace, Option<u32>)> {
        Vec::new()
    }

    /// The address of the monitor that `waiter` is trying to enter, and the thread that owns it.
    fn awaited_monitor(&mut self, _thread: Tid, _waiter: u32) -> Option<(u64, Option<u32>)> {
        None
    }
}
