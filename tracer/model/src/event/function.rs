//! A call of a function in the target's own code, and what its allocator does.

use std::sync::Arc;

use super::{Probe, ProbeField};

#[derive(Clone, Debug, Default)]
pub struct Function {
    /// Its name and its arguments.
    pub call: Probe,
    pub module: Arc<str>,
    /// `None` unless it has returned one. Its text is in `call`.
    pub result: Option<ProbeField>,
    pub ending: FunctionEnding,
    /// On its stack. A call that it makes has a lower one.
    pub position: u64,
    pub returns_to: u64,
    /// A tally counts it.
    pub is_tallied: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum FunctionEnding {
    Returned,
    /// An exception, `longjmp`, an exit or the end of the trace came first.
    #[default]
    Never,
    /// It jumped to another library, which returns in its place.
    TailCall,
}

/// A block that was sampled has been allocated or freed.
#[derive(Clone, Copy, Debug)]
pub struct HeapChange {
    pub address: u64,
    /// Its size, and how many bytes it stands for. `None` if it was freed.
    pub allocated: Option<(u64, u64)>,
}
