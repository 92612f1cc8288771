//! A signal that a thread was given.

use crate::{Pid, Values};

#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub number: u32,
    /// Its `siginfo_t`, if the kernel had one.
    pub info: Option<Values<'a>>,
    /// `Some(None)` if there is one, but its id here is not known.
    pub sender: Option<Option<Pid>>,
    /// The kernel discarded it.
    pub is_ignored: bool,
}
