//! What analyses learn besides events.

use std::sync::Arc;

use super::{Function, Tallied};
use crate::{Finding, ProcessFact};

/// Something that rtrace knows about the targets, and that no task did at that moment.
#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    /// The task exists, even if it does nothing that is traced.
    TaskExists,
    /// What `/proc` showed about a task, which need not be a traced one.
    Finding(&'a Finding),
    /// A process's command line, or a thread's CPU time.
    Process(ProcessFact<'a>),
    /// Syscalls that the kernel counted in place of sending their records.
    CallTally(Tallied),
    /// Calls of the function with this name, which the kernel counted.
    FunctionTally(&'a Arc<str>, Tallied),
    /// The tallies of one `--interval` are complete.
    IntervalEnd,
    /// A probed function was entered, so the timeline can nest what follows. Its event comes when
    /// it returns.
    FunctionEntry(&'a Function),
    /// From a recording without socket data: how the next event begins or ends requests.
    RequestSteps(&'a [u8]),
}
