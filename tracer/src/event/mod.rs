//! Events and values: all that analysis and output see of a trace.

mod call;
mod constants;
mod file;
mod stack;
mod units;
mod value;

pub use call::{Call, Descriptor, Dump, NamedPath};
pub use constants::{Choices, Constant, Flags, Rest, Unknown};
pub use file::OpenFile;
pub use stack::{Cut, Frame, Module, Stack, StackId};
pub use units::{Fd, Nanos, Pid, Tid};
pub use value::{
    Audience, Content, Group, Name, Node, Notation, Scalar, Span, Value, Values, split_first_value,
};
