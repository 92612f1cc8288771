//! The flags of `rtrace top`.

use std::time::Duration;

use crate::commands::flags::{
    capture::frequency, command::CommandFlags, guest::GuestFlags, symbols::LiveSymbolFlags,
    targets::TargetFlags, values,
};

const EXAMPLES: &str = "\
Shows what is busy right now: functions, syscalls, files and sockets, and threads.

  rtrace top                     the whole machine
  rtrace top -p PID              one process
  rtrace top -n 1 -p PID | less  one second, as plain tables";

#[derive(clap::Args, Debug)]
#[command(before_help = EXAMPLES, help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}")]
pub struct TopFlags {
    /// The length of an interval, as in 2s or 500ms
    #[arg(short = 'd', long, alias = "interval", value_name = "TIME", default_value = "1s", value_parser = delay)]
    pub delay: Duration,
    /// End after this many intervals
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub iterations: Option<u64>,
    /// End after this long, as in 10s; the command gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// The event to sample [default: cycles, or cpu-clock without a PMU]
    #[arg(short = 'e', long)]
    pub event: Option<String>,
    /// Samples a second, or max [default: 199]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    pub freq: Option<u64>,
    /// Show callers in plain tables too, as Enter does on the screen
    #[arg(short = 'g', long)]
    pub callers: bool,
    /// As -g. The way to unwind is chosen frame by frame
    #[arg(long, value_name = "MODE", hide = true)]
    pub call_graph: Option<String>,
    #[command(flatten)]
    pub guest: GuestFlags,
    /// Stacks for syscalls too, at a cost to each call
    #[arg(short = 'k', long = "stacks", conflicts_with = "no_syscalls")]
    pub call_stacks: bool,
    /// Leave the Syscalls and Files tabs empty, and spare every call the cost
    #[arg(long)]
    pub no_syscalls: bool,
    /// Plain tables, even on a terminal
    #[arg(long, alias = "stdio")]
    pub plain: bool,
    /// The rows of each plain table
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub rows: usize,
    #[command(flatten)]
    pub symbols: LiveSymbolFlags,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub launch: CommandFlags,
}

fn delay(text: &str) -> Result<Duration, String> {
    let delay = Some(values::duration(text)?).filter(|delay| delay.as_millis() >= 100);
    delay.ok_or_else(|| "it is too short; try: 100ms or more".into())
}
