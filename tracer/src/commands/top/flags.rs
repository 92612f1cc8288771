//! The flags of `rtrace top`.

use std::time::Duration;

use crate::commands::flags::{
    capture::frequency, command::CommandFlags, guest::GuestFlags, symbols::LiveSymbolFlags,
    targets::TargetFlags, values,
};

const EXAMPLES: &str = "\
Shows what is busy right now: functions, syscalls, files and sockets, and threads.

  rtrace top                     watch the whole machine
  rtrace top -p PID              watch one process
  rtrace top -n 1 -p PID | less  watch for one second, and print plain tables";

#[derive(clap::Args, Debug)]
#[command(before_help = EXAMPLES, help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}")]
pub struct TopFlags {
    /// Refresh at this interval, such as 2s or 500ms
    #[arg(short = 'd', long, alias = "interval", value_name = "TIME", default_value = "1s", value_parser = delay)]
    pub delay: Duration,
    /// Stop after N intervals
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub iterations: Option<u64>,
    /// Stop after this long, such as 10s, and send SIGTERM to the command
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Sample this perf event [default: cycles, or cpu-clock without a PMU]
    #[arg(short = 'e', long)]
    pub event: Option<String>,
    /// Take this many samples per second, or max for the kernel's limit [default: 199]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    pub freq: Option<u64>,
    /// Show callers in plain tables. In the full-screen view, Enter shows them
    #[arg(short = 'g', long)]
    pub callers: bool,
    /// The same as -g. MODE is ignored: rtrace chooses how to unwind each frame
    #[arg(long, value_name = "MODE", hide = true)]
    pub call_graph: Option<String>,
    #[command(flatten)]
    pub guest: GuestFlags,
    /// Also capture stacks for syscalls, which slows each syscall
    #[arg(short = 'k', long = "stacks", conflicts_with = "no_syscalls")]
    pub call_stacks: bool,
    /// Do not trace syscalls. This removes their overhead, and leaves the Syscalls and Files tabs
    /// empty
    #[arg(long)]
    pub no_syscalls: bool,
    /// Print plain tables instead of the full-screen view, even on a terminal
    #[arg(long, alias = "stdio")]
    pub plain: bool,
    /// Print at most N rows in each plain table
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
    delay.ok_or_else(|| "the interval is too short; try: 100ms or more".into())
}
