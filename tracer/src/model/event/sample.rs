//! A sample of a perf event.

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub event: &'a str,
    pub ip: u64,
    pub period: u64,
    pub cpu: u32,
}
