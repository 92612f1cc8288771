//! The inside of the `rtrace` command. It is a library only so that tests and fuzzers can reach
//! it: the command line and the output formats are the interface, and none of this is.

#![doc(hidden)]

pub mod analysis;
pub mod cli;
pub mod commands;
pub mod event;
pub mod failure;
pub mod kernel;
pub mod output;
pub mod requests;
pub mod seccomp;
pub mod source;
pub mod symbols;
pub mod syscall;
pub mod timeline;
