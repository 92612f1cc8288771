//! The `rtrace` command's flags, reports and subcommands. This is a library only so that tests and
//! fuzzers can reach it: the interface for users is the command line and the output formats.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod commands;
mod serve;
