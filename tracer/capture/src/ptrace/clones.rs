//! Keeps `CLONE_UNTRACED` from making a task that has our seccomp filter and no tracer. Each call
//! that the filter picks would fail in such a task, with `ENOSYS`.

use super::rules::name_of;
use rtrace_kernel::ptrace::{
    CallEntry, Patch, REGISTERS_KEEP_CALL, StoppedTask, set_first_argument,
};

const UNTRACED: u64 = libc::CLONE_UNTRACED as u64;

/// The flags of a `clone` as the program gave them.
#[derive(Clone)]
pub enum ClearedFlag {
    InRegister(CallEntry),
    InMemory { flags: Patch, is_shared: bool },
}

impl ClearedFlag {
    /// At a call's entry: clears the flag, if this is a `clone` that has it.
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

    /// The same for the child, if that has a copy of its own.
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

    pub fn put_back(self, task: StoppedTask) {
        match self {
            Self::InRegister(entry) if REGISTERS_KEEP_CALL => {
                _ = set_first_argument(task, entry.is_compat, entry.args[0])
            }
            Self::InRegister(_) => {}
            Self::InMemory { flags, .. } => flags.undo(task),
        }
    }
}
