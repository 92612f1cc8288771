//! Renders decoded values, as text in strace's notation and as JSON. Everything appends to a
//! `Vec<u8>`, and the common paths use neither the allocator nor `core::fmt`.

mod brief;
pub mod digits;
pub mod escape;
pub mod file;
pub mod json;
mod json_number;
pub mod number;
pub mod text;
