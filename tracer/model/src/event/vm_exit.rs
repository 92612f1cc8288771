//! The time from a virtual CPU's exit from its guest to its next entry.

#[derive(Clone, Copy, Debug)]
pub struct VmExit<'a> {
    /// As the kernel spells it.
    pub reason: &'a str,
    pub vcpu: Option<u32>,
    /// Otherwise the guest never ran again, and the event is an instant.
    pub is_resumed: bool,
}
