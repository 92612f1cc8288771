//! Events and values: all that analysis and output see of a trace.

mod abi;
mod account;
mod call;
mod constants;
mod count;
mod errno;
mod file;
mod kind;
mod record;
mod run;
mod sink;
mod stack;
mod summary;
mod task;
mod units;
mod uring;
mod value;

pub use abi::Abi;
pub use account::{Account, Activity, Item, Object, Reason, Verdict};
pub use call::{Call, Descriptor, Dump, NamedPath};
pub use constants::{Choices, Constant, Flags, Rest, Unknown};
pub use count::{Count, Measured, Tally, Uncounted, Unit};
pub use errno::Errno;
pub use file::OpenFile;
pub use kind::{
    Cause, Event, Exit, Fault, Kind, Lost, Mapping, Outcome, Sample, Signal, Spent, State, Syscall,
    Tallied, Wait, Waker,
};
pub use record::{Consumer, Frames, Record, push_frame};
pub use run::Run;
pub use sink::{Enough, Sink};
pub use stack::{Cut, Frame, Module, Stack, StackId};
pub use summary::{Summary, SummaryRow};
pub use task::{Comm, Task, container_id};
pub use units::{Fd, Nanos, Pid, Tid};
pub use uring::Uring;
pub use value::{
    Audience, Content, Group, Name, Node, Notation, Scalar, Span, Value, Values, split_first_value,
};
