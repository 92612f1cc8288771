//! The flags of the syscall summary (`-c` and `-C`).

use std::time::Duration;

use crate::commands::flags::values;
use rtrace_model::failure::Failure;
use rtrace_reports::{SummaryOrder, SummarySettings};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Summaries and reports")]
pub struct SummaryFlags {
    /// Print only a summary: a table of syscall counts, errors and times
    #[arg(short = 'c', long, conflicts_with = "summary")]
    summary_only: bool,
    /// Print the trace, and then the summary
    #[arg(short = 'C', long)]
    summary: bool,
    /// Sort the summary by time, calls, errors, name, min, avg, median, p99 or max
    #[arg(short = 'S', long = "summary-sort-by", value_name = "KEY", value_parser = order)]
    order: Option<SummaryOrder>,
    /// Print a separate summary for each thread
    #[arg(long)]
    per_thread: bool,
    /// Print a separate summary for each interval of this length, such as 10s
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// Accepted for compatibility with strace: the summary always uses wall-clock time
    #[arg(short = 'w', long = "summary-wall-clock", hide_short_help = true)]
    wall: bool,
}

impl SummaryFlags {
    pub fn settle(self) -> Result<Option<SummarySettings>, Failure> {
        if self.summary_only || self.summary {
            return Ok(Some(SummarySettings {
                only: self.summary_only,
                by_thread: self.per_thread,
                order: self.order.unwrap_or_default(),
                interval: self.interval,
                is_paced: false,
            }));
        }
        let dependent = [
            (self.order.is_some(), "-S"),
            (self.per_thread, "--per-thread"),
            (self.interval.is_some(), "--interval"),
            (self.wall, "-w"),
        ];
        match dependent.into_iter().find(|(is_given, _)| *is_given) {
            Some((_, flag)) => Err(Failure::usage(format!("{flag} applies only to a summary"))
                .remedy("adding -c or -C")),
            None => Ok(None),
        }
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    // A live trace checks the clock only every 25 ms.
    Some(values::duration(text)?)
        .filter(|length| length.as_millis() >= 50)
        .ok_or_else(|| "the interval is too short; try: 50ms or more".to_owned())
}

fn order(key: &str) -> Result<SummaryOrder, &'static str> {
    Ok(match key.to_ascii_lowercase().replace('_', "-").as_str() {
        "time" | "time-percent" | "time-total" | "total-time" => SummaryOrder::Time,
        "calls" | "count" => SummaryOrder::Calls,
        "errors" | "error" => SummaryOrder::Errors,
        "name" | "syscall" | "syscall-name" | "nothing" | "none" => SummaryOrder::Name,
        "min" | "min-time" | "time-min" | "shortest" => SummaryOrder::Shortest,
        "avg" | "avg-time" | "time-avg" => SummaryOrder::Mean,
        "median" => SummaryOrder::Median,
        "p99" => SummaryOrder::P99,
        "max" | "max-time" | "time-max" | "longest" => SummaryOrder::Longest,
        _ => {
            return Err(
                "the summary has no such column; try: time, calls, errors, name, min, avg, median, p99 or max",
            );
        }
    })
}
