//! The full-screen views.

pub mod browser;
mod job_control;
pub mod screen;
pub mod top;
