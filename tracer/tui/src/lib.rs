//! The full-screen views.

#![forbid(unsafe_code)]

pub mod browser;
pub mod screen;
pub mod top;
