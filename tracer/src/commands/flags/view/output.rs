//! The flags that choose the output's format and destination.

use std::ffi::OsString;

use rtrace_format::columns::Ids;
use rtrace_model::failure::Failure;
use rtrace_reports::{Color, FormatName, View};
use rtrace_writer::destination::OutputName;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The output format [default: timeline]
    #[arg(long, ignore_case = true)]
    format: Option<FormatName>,
    /// Print one JSON object per line, on stdout. The command's stdout is redirected to stderr
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file, to stdout with -, or to a pipe with '|CMD' [default: stderr]
    #[arg(short = 'o', long, value_name = "FILE")]
    output: Option<OsString>,
    /// Append to the output file instead of overwriting it
    #[arg(short = 'A', long = "output-append-mode", hide_short_help = true)]
    append: bool,
    /// Follow child processes (the default). With -o FILE, -ff writes each thread to FILE.TID
    #[arg(short = 'f', short_alias = 'F', long, action = clap::ArgAction::Count, hide_short_help = true)]
    pub follow_forks: u8,
    /// Write each thread's events to FILE.TID
    #[arg(long, hide = true, requires = "output")]
    output_separately: bool,
    /// Print a line for every page fault and every stack frame, instead of folding runs of them
    #[arg(long, hide_short_help = true)]
    no_fold: bool,
    /// When to use color [default: on a terminal, unless NO_COLOR is set]
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "always", hide_short_help = true)]
    color: Option<Color>,
    #[arg(long, hide = true, value_parser = clap::value_parser!(u16))]
    columns: Option<u16>,
    #[arg(long, hide = true)]
    always_show_pid: bool,
}

impl OutputFlags {
    pub fn settle(self, view: &mut View) -> Result<(), Failure> {
        view.format = self.format.unwrap_or(if self.json {
            FormatName::Json
        } else {
            view.format
        });
        view.color = self.color.unwrap_or(view.color);
        view.place = match &self.output {
            None if view.format == FormatName::Json => OutputName::Stdout,
            None => OutputName::Stderr,
            Some(name) => OutputName::named(name, self.append),
        };
        if self.append && self.output.is_none() {
            let failure = Failure::usage("-A has no effect without an output file");
            view.idle_flags.push(failure.remedy("-o FILE"));
        }
        // Without -o, strace treats -ff as -f.
        view.split = self.output_separately || (self.follow_forks > 1 && self.output.is_some());
        if view.split && !matches!(view.place, OutputName::File { .. }) {
            return Err(Failure::usage(
                "-ff writes one file per thread, so it cannot write to stdout or a pipe",
            )
            .remedy("-o FILE, or -f"));
        }
        if view.split && view.summary.is_some() {
            return Err(Failure::usage("-ff does not go with a summary").remedy("-c --per-thread"));
        }
        view.is_unfolded = self.no_fold;
        view.always_show_ids = self.always_show_pid;
        view.look.result_column = self.columns.map(usize::from);
        view.look.ids = match (self.output.is_some(), self.always_show_pid) {
            (true, false) if view.split => Ids::Never,
            (true, _) => Ids::Bare,
            (false, true) => Ids::Bracketed,
            (false, false) => Ids::WhenSeveral,
        };
        Ok(())
    }
}
