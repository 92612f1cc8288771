//! Which of a syscall's descriptors its time and its bytes are counted under.

use super::operation::{FdOperation, IoForm, is_peek};
use rtrace_model::{Call, Value};

/// How a syscall's use of one of its descriptors is counted.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum DescriptorUse {
    Read,
    Write,
    Other,
    /// The descriptor is only the directory that a path starts from, and is not counted.
    Base,
}

/// The use of each of the syscall's descriptors, in the order of [`Call::descriptors`].
pub fn descriptor_uses(call: &Call<'_>) -> &'static [DescriptorUse] {
    use DescriptorUse::{Base, Other, Read, Write};
    match FdOperation::of(call.name) {
        // A later call reads the same bytes.
        Some(FdOperation::Read(IoForm::Message)) if is_peek(call) => &[Other],
        // A batch returns a number of messages, so its bytes are not counted.
        Some(FdOperation::Read(form)) if form != IoForm::Batch => &[Read],
        Some(FdOperation::Write(form)) if form != IoForm::Batch => &[Write],
        Some(FdOperation::SendFile) => &[Write, Read],
        Some(FdOperation::Splice | FdOperation::Copy) => &[Read, Write],
        Some(FdOperation::Open) => &[Other],
        Some(FdOperation::OpenAt) => &[Base, Other],
        // Only a first argument counts. `poll` does nothing to the descriptors in its array.
        _ => match call.args.nodes.first().map(|node| node.value) {
            Some(Value::Descriptor {
                fd, base: false, ..
            }) if fd.0 >= 0 => &[Other],
            _ => &[],
        },
    }
}
