//! A signal sent to a thread.

use crate::{Pid, Values};

#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub number: u32,
    /// The decoded `siginfo_t`, if the kernel had one.
    pub info: Option<Values<'a>>,
    /// The sending process. `Some(None)` if there is a sender, but its pid in rtrace's pid
    /// namespace is unknown.
    pub sender: Option<Option<Pid>>,
    /// Whether the kernel discarded the signal.
    pub is_ignored: bool,
}
