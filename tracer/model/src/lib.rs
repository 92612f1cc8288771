//! The types that the stages of rtrace share: records, events, decoded values and the sink traits.

#![forbid(unsafe_code)]

mod abi;
mod account;
mod call;
mod call_site;
mod constants;
mod controls;
mod count;
mod detail;
mod errno;
mod event;
pub mod failure;
mod file;
mod finding;
mod function_format;
mod late_names;
pub mod limits;
mod notice;
mod probe_format;
mod process;
mod record;
mod report;
mod request_name;
mod run;
mod runtime_task;
mod sink;
mod stack;
mod task;
mod units;
mod value;
mod waker;

pub use abi::Abi;
pub use account::*;
pub use call::*;
pub use call_site::CallSite;
pub use constants::{Choices, Constant, Flags, Rest, Unknown};
pub use controls::{ControlFlag, Controls};
pub use count::{Count, CountSet, CountUnit, Measured, Uncounted};
pub use detail::{Descriptors, Detail, FdSet, Transfer};
pub use errno::Errno;
pub use event::*;
pub use file::OpenFile;
pub use finding::*;
pub use function_format::{FunctionFormat, Signature, ValueType};
pub use late_names::LateNames;
pub use notice::{MOST_NOTICES, Notice, NoticeBoard, NoticeReader};
pub use probe_format::{DeclaredField, FieldExtent, declared_fields};
pub use process::*;
pub use record::{FRAME_HEADER, Frames, Record, RecordSink, push_frame};
pub use report::{ReportPart, ReportSink};
pub use request_name::RequestName;
pub use run::{CallCoverage, EngineName, Run, Sources};
pub use runtime_task::*;
pub use sink::{CallRenderer, EventSink, RenderedCall, Rendering, StopTrace};
pub use stack::*;
pub use task::{Comm, Task, container_id};
pub use units::{Fd, Nanos, Pid, Tid};
pub use value::{
    Audience, BitField, Content, Group, Name, Node, Notation, Scalar, Span, Value, Values,
    split_first_value,
};
pub use waker::Waker;
