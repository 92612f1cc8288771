//! A page fault.

use crate::{Nanos, OpenFile};

#[derive(Clone, Copy, Debug)]
pub struct Fault<'a> {
    pub address: u64,
    pub ip: u64,
    pub is_major: bool,
    pub took: Option<Nanos>,
    /// What it hit, and how far in. Unknown if another thread was changing the address space.
    pub mapping: Option<(Mapping<'a>, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mapping<'a> {
    File(OpenFile<'a>),
    /// As `/proc/PID/maps` has it, such as `[heap]`; or `[anon]`.
    Named(&'a [u8]),
}

impl Mapping<'_> {
    /// Appends its path or name, unescaped.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::File(file) => file.write_path(out),
            Self::Named(name) => out.extend_from_slice(name),
        }
    }
}
