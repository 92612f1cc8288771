//! Keeps `CLONE_UNTRACED` from creating a task that has no tracer. Its syscalls would be missing
//! from the trace, and those that our seccomp filter selects would fail with `ENOSYS`.

use super::rules::name_of;
use rtrace_kernel::ptrace::{
    CallEntry, Patch, REGISTERS_KEEP_CALL, StoppedTask, set_first_argument,
};

const UNTRACED: u64 = libc::CLONE_UNTRACED as u64;

/// The original flags of a `clone` whose `CLONE_UNTRACED` was cleared, so they can be restored.
#[derive(Clone)]
pub enum ClearedFlag {
    InRegister(CallEntry),
    InMemory { flags: Patch, is_shared: bool },
}

impl ClearedFlag {
    /// At a syscall's entry: clears `CLONE_UNTRACED`, if this is a `clone` or `clone3` that has it.
    pub fn of(task: StoppedTask, entry: &CallEntry) -> Option<Self> {
        let first = entry.args[0];
        match name_of(entry.is_compat, entry.number) {
            "clone" if first & UNTRACED != 0 => {
                set_first_argument(task, entry.is_compat, first & !UNTRACED).ok()?;
                Some(Self::InRegister(*entry))
            }
            "clone3" => {
                let flags = u64::from_ne_bytes(task.bytes(first, 8)?.try_into().ok()?);
                (flags & UNTRACED != 0).then_some(())?;
                Some(Self::InMemory {
                    flags: Patch::apply(task, first, &(flags & !UNTRACED).to_ne_bytes())?,
                    is_shared: flags & libc::CLONE_VM as u64 != 0,
                })
            }
            _ => None,
        }
    }

    /// The flags to restore in the child. `None` if they are in memory shared with the parent.
    pub fn for_child(&self) -> Option<Self> {
        (!matches!(
            self,
            Self::InMemory {
                is_shared: true,
                ..
            }
        ))
        .then(|| self.clone())
    }

    pub fn restore(self, task: StoppedTask) {
        match self {
            Self::InRegister(entry) if REGISTERS_KEEP_CALL => {
                _ = set_first_argument(task, entry.is_compat, entry.args[0])
            }
            Self::InRegister(_) => {}
            Self::InMemory { flags, .. } => flags.undo(task),
        }
    }
}
