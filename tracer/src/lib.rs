//! The `rtrace` command: its flags, its subcommands and its HTTP server. This is a library only so
//! that tests and fuzzers can call it. Users get the command line and the output formats.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod commands;
mod serve;
