//! The flags that several commands share. A group's `settle` method checks its flags and converts
//! them to the settings that the stages take.

pub mod capture;
pub mod command;
pub mod engine;
pub mod guest;
mod injection;
pub mod input;
pub mod qualifiers;
pub mod selection;
pub mod symbols;
pub mod targets;
pub mod unsupported_perf;
pub mod unsupported_strace;
pub mod values;
pub mod view;
