//! Formats each kind of event: its line of text, its JSON members and their schema, and its marks
//! for trace viewers. All outputs go through this module, so none can miss a kind.

pub mod contract;
pub(super) mod fault;
pub(super) mod function;
mod heap;
mod lifecycle;
mod probe;
pub(super) mod request;
mod sample;
mod signal;
pub(super) mod syscall;
mod uring;
mod vm_exit;
mod wait;

use self::{
    contract::{EventFormat, EventSchema},
    lifecycle::{Exec, Fork},
    syscall::BlockedCall,
};
pub(super) use self::{lifecycle::write_exit, syscall::write_tampering};
pub use self::{signal::write_signal_name, syscall::syscall_detail};
use super::{loss, mark::Mark};
use rtrace_model::{Event, EventType, Kind, Lost};

/// An event, classified by how an output prints it.
pub(super) enum Shown<'a> {
    /// Something that a task did.
    Event(&'a dyn EventFormat),
    Lost(Lost),
    /// A fact, which is input for an analysis and is not printed.
    Nothing,
}

#[inline]
pub(super) fn with_shown<T>(event: &Event<'_>, show: impl FnOnce(Shown<'_>) -> T) -> T {
    let shown = match &event.kind {
        Kind::Syscall(syscall) => Shown::Event(*syscall),
        Kind::Blocked(syscall) => Shown::Event(&BlockedCall(syscall)),
        Kind::Signal(signal) => Shown::Event(*signal),
        &Kind::Fork { pid, tid } => Shown::Event(&Fork { pid, tid }),
        &Kind::Exec { path, former } => Shown::Event(&Exec { path, former }),
        Kind::Exit(exit) => Shown::Event(exit),
        Kind::Wait(wait) => Shown::Event(*wait),
        Kind::Fault(fault) => Shown::Event(*fault),
        Kind::Sample(sample) => Shown::Event(sample),
        Kind::Uring(operation) => Shown::Event(operation),
        Kind::Probe(probe) => Shown::Event(*probe),
        Kind::Function(function) => Shown::Event(*function),
        Kind::Heap(change) => Shown::Event(change),
        Kind::Request(request) => Shown::Event(*request),
        Kind::VmExit(exit) => Shown::Event(exit),
        Kind::Lost(lost) => Shown::Lost(*lost),
        Kind::Fact(_) => Shown::Nothing,
    };
    show(shown)
}

/// The schema of an event type's JSON lines, or `None` if the type never has a line.
pub(super) fn schema(event_type: EventType) -> Option<EventSchema> {
    Some(match event_type {
        EventType::Syscall => syscall::schema(),
        EventType::Blocked => syscall::blocked_schema(),
        EventType::Signal => signal::schema(),
        EventType::Fork => lifecycle::fork_schema(),
        EventType::Exec => lifecycle::exec_schema(),
        EventType::Exit => lifecycle::exit_schema(),
        EventType::Wait => wait::schema(),
        EventType::Fault => fault::schema(),
        EventType::Sample => sample::schema(),
        EventType::Uring => uring::schema(),
        EventType::Probe => probe::schema(),
        EventType::Function => function::schema(),
        EventType::Heap => heap::schema(),
        EventType::Request => request::schema(),
        EventType::VmExit => vm_exit::schema(),
        EventType::Plaintext | EventType::Task => return None,
    })
}

/// The spans or instants that a trace viewer shows for an event.
pub fn marks(event: &Event<'_>) -> Vec<Mark> {
    with_shown(event, |shown| match shown {
        Shown::Event(kind) => kind.marks(event),
        Shown::Lost(lost) => vec![Mark::new(event, &loss::label(lost), b"")],
        Shown::Nothing => Vec::new(),
    })
}
