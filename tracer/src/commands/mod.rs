//! The commands. Each module defines a command's flags, and a `run` that connects the stages.

mod annotate;
mod bench;
mod command_line;
mod diff;
mod doctor;
mod export;
mod flags;
mod list;
mod manual;
mod reading;
mod record;
mod report;
mod schema;
mod script;
mod seccomp;
mod serve;
mod stat;
mod top;
mod trace;

use anyhow::Result;

use self::command_line::{Invocation, Subcommand};
pub use self::command_line::{command, parse};

/// Returns the status to exit with.
pub fn run(invocation: Invocation) -> Result<u8> {
    let subcommand = match invocation {
        Invocation::Trace(trace) => return trace::run(*trace),
        Invocation::Subcommand(subcommand) => *subcommand,
        Invocation::HelpPrinted => return Ok(0),
    };
    match subcommand {
        Subcommand::Record(options) => record::run(*options),
        Subcommand::Script(options) => script::run(*options),
        Subcommand::Report(options) => report::run(options),
        Subcommand::Annotate(options) => annotate::run(options),
        Subcommand::Diff(options) => diff::run(options),
        Subcommand::Export(options) => export::run(options),
        Subcommand::Seccomp(flags) => seccomp::run(*flags),
        Subcommand::Schema(settings) => schema::run(&settings),
        Subcommand::Stat(flags) => stat::run(&flags.settle()?),
        Subcommand::Top(top) => top::run(*top),
        Subcommand::Serve(serve) => serve::run(*serve),
        Subcommand::List(list) => list::run(&list),
        Subcommand::Doctor => doctor::run(),
        Subcommand::Bench(bench) => bench::run(bench),
        Subcommand::Completions { shell } => manual::completions(shell),
        Subcommand::Manpages { folder } => manual::pages(&folder),
    }
}
