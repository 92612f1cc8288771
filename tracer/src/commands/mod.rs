//! One file for each command. They only wire the stages together.

mod bench;
mod doctor;
mod list;
mod schema;
mod stat;
mod trace;
mod view;

use anyhow::Result;

use crate::cli::{Invocation, Subcommand};

/// Returns the status to exit with.
pub fn run(invocation: Invocation) -> Result<u8> {
    let subcommand = match invocation {
        Invocation::Trace(trace) => return trace::run(&trace),
        Invocation::Subcommand(subcommand) => subcommand,
        Invocation::Answered => return Ok(0),
    };
    match subcommand {
        Subcommand::Schema(settings) => schema::run(&settings),
        Subcommand::Stat(flags) => stat::run(&flags.settle()?),
        Subcommand::List(list) => list::run(&list),
        Subcommand::Doctor => doctor::run(),
        Subcommand::Bench(bench) => bench::run(bench),
    }
}
