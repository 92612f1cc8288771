//! Wrappers for ptrace and its supporting parts. Every ptrace request must come from the thread
//! that attached.

mod alarm;
mod detour;
mod filter;
mod machine_code;
mod padding;
mod refusal;
mod registers;
mod stops;
mod task;

pub use alarm::{Alarm, QuietStops};
pub use detour::Detour;
pub use filter::{FILTER_MARK, filter_for};
pub use refusal::{explain_refusal, may_trace_others};
pub use registers::{
    REGISTERS_KEEP_CALL, call_stop, end_call, replace_call, returning_call, set_first_argument,
    set_result, stack_registers, start_call,
};
pub use stops::{Stop, Waited, poll, take, wait};
pub use task::{CallEntry, CallStop, Patch, Resumption, StoppedTask, interrupt, seize};
