//! Turns a thread's registers and stack bytes, or a list of addresses, into frames.

pub mod chain;
pub mod walk;
