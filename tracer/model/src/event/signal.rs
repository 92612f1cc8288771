//! A signal sent to a thread.

use crate::{Comm, Pid, Values};

#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub number: u32,
    /// The decoded `siginfo_t`, if the kernel had one.
    pub info: Option<Values<'a>>,
    /// The sending process. `Some(None)` if there is a sender, but its pid in rtrace's pid
    /// namespace is unknown.
    pub sender: Option<Option<Pid>>,
    /// The name that the sending process had when it sent the signal, if that is known.
    pub sender_comm: Option<Comm>,
    /// Whether this is the `SIGKILL` with which the kernel's OOM killer ended the process.
    pub is_oom_kill: bool,
    /// Whether the kernel discarded the signal.
    pub is_ignored: bool,
}
