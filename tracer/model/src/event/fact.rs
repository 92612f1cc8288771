//! Input for the analyses that is not an event.

use std::sync::Arc;

use super::{Function, Plaintext, Tallied};
use crate::{Finding, ProcessFact};

/// Information about the traced tasks, as opposed to something that a task did at that moment.
#[derive(Clone, Copy, Debug)]
pub enum Fact<'a> {
    /// The task is being traced. Sent so that a task with no events is still known.
    TaskExists,
    /// What `/proc` showed about a task, which need not be a traced one.
    Finding(&'a Finding),
    /// A process's command line, or a thread's CPU time.
    Process(ProcessFact<'a>),
    /// Syscalls that were counted in the kernel, without a record for each.
    CallTally(Tallied),
    /// Calls of the named function that were counted in the kernel.
    FunctionTally(&'a Arc<str>, Tallied),
    /// The tallies of one `--interval` are complete.
    IntervalEnd,
    /// A probed function was entered, so the timeline can indent the events inside it. The
    /// function's own event is sent when it returns.
    FunctionEntry(&'a Function),
    /// How the next event begins or ends requests. Recordings store this in place of socket data.
    RequestSteps(&'a [u8]),
    /// A step of the thread's call of a TLS library. A recording keeps only those that begin or end
    /// requests, and none of their bytes.
    Plaintext(&'a Plaintext<'a>),
}
