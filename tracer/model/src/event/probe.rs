//! A hit of a tracepoint or a static probe.

use std::{ops::Range, sync::Arc};

#[derive(Clone, Debug, Default)]
pub struct Probe {
    /// `group:name`.
    pub name: Arc<str>,
    pub cpu: u32,
    /// It is a static probe in a program.
    pub is_in_user_code: bool,
    /// `interrupt` or `softirq`, if no task was running it. The event then has no task.
    pub context: Option<&'static str>,
    pub fields: Vec<ProbeField>,
    /// The fields' values, end to end and unescaped.
    pub text: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct ProbeField {
    pub name: Arc<str>,
    /// Where its value lies in [`Probe::text`].
    pub value: Range<usize>,
    pub is_string: bool,
    /// Only the start of the string is here.
    pub is_cut: bool,
    /// For an integer, whatever names its value gives it.
    pub int: Option<i64>,
}
