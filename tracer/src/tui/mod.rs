//! The full-screen views.

pub mod browser;
pub mod screen;
pub mod top;
