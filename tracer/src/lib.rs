//! The inside of the `rtrace` command. It is a library only so that tests and fuzzers can reach
//! it: the command line and the output formats are the interface, and none of this is.

#![doc(hidden)]

pub mod analysis;
pub mod capture;
pub mod commands;
pub mod decode;
pub mod export;
pub mod failure;
pub mod files;
pub mod format;
pub mod kernel;
pub mod model;
pub mod seccomp;
pub mod serve;
pub mod session;
pub mod stacks;
pub mod syscall;
pub mod transport;
pub mod tui;
pub mod writer;
