//! The flags that several commands share. Nothing here touches the kernel.

pub mod capture;
pub mod command;
pub mod engine;
pub mod guest;
mod injection;
pub mod input;
pub mod lacking;
pub mod perfs;
pub mod qualifiers;
pub mod selection;
pub mod symbols;
pub mod targets;
pub mod values;
pub mod view;
