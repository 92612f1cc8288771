//! A VM exit: the time from when a virtual CPU leaves its KVM guest until it enters it again.

#[derive(Clone, Copy, Debug)]
pub struct VmExit<'a> {
    /// The exit reason, as the kernel's tracepoint prints it.
    pub reason: &'a str,
    pub vcpu: Option<u32>,
    /// Whether the guest ran again. If not, the event has no duration.
    pub is_resumed: bool,
}
