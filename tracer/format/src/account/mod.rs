//! An account of time, as `--why` and `--requests` both show it.

pub mod json;
pub mod words;
pub mod wrapping;
