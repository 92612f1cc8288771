//! A sample of a perf event.

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub event: &'a str,
    /// The index of the perf event in [`Run::sampled`](crate::Run::sampled).
    pub source: u16,
    /// A KVM guest was running.
    pub is_in_guest: bool,
    pub ip: u64,
    pub period: u64,
    pub cpu: u32,
}
