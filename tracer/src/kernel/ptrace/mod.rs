//! ptrace, and what goes with it. Each request must come from the thread that attached.

mod alarm;
mod filter;
mod refusal;
mod registers;
mod requests;
mod stops;

pub use alarm::{Alarm, QuietStops};
pub use filter::{FILTER_MARK, filter_for};
pub use refusal::{explain_refusal, may_trace_others};
pub use registers::{
    RESTART_UNLESS_HANDLED, replace_call, restart_after_attach, set_result, stack_registers,
};
pub use requests::{CallEntry, CallStop, Resumption, StoppedTask, seize};
pub use stops::{Stop, Waited, wait};
