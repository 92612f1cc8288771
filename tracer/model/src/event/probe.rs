//! A hit of a tracepoint or a static (USDT) probe.

use std::{ops::Range, sync::Arc};

#[derive(Clone, Debug, Default)]
pub struct Probe {
    /// `group:name`.
    pub name: Arc<str>,
    pub cpu: u32,
    /// Whether the probe is in a user-space program, and not a kernel tracepoint.
    pub is_in_user_code: bool,
    /// `interrupt` or `softirq` if the hit was outside task context. The event then has no task.
    pub context: Option<&'static str>,
    pub fields: Vec<ProbeField>,
    /// The text of all the fields' values, concatenated and unescaped.
    pub text: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct ProbeField {
    pub name: Arc<str>,
    /// The range of [`Probe::text`] that holds this field's value.
    pub value: Range<usize>,
    pub is_string: bool,
    /// Whether the string was truncated.
    pub is_cut: bool,
    /// The numeric value of an integer field, even if its text shows symbolic names.
    pub int: Option<i64>,
}
