//! The flags that choose which events are shown.

use std::{path::PathBuf, time::Duration};

use crate::commands::flags::{qualifiers, values};
use rtrace_analysis::filter::Filter;
use rtrace_model::{CallOutcome, Notice, failure::Failure};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Trace only these syscalls (openat,read or %file or '!futex' or /^mmap) or tracepoints
    /// ('sched:*'). Also takes strace's signal=, status=, trace-fds=, read= and write=
    #[arg(short = 'e', value_name = "EXPR")]
    pub expressions: Vec<String>,
    /// Trace only these syscalls; the same as -e trace=SET
    #[arg(long, value_name = "SET", hide_short_help = true)]
    pub trace: Option<String>,
    #[arg(skip)]
    tracepoints: Vec<String>,
    /// Show only these signals
    #[arg(long, value_name = "SET", alias = "signals", hide_short_help = true)]
    pub signal: Option<String>,
    /// Show only syscalls with this status: successful, failed, unfinished or detached
    #[arg(long, value_name = "SET", hide_short_help = true)]
    pub status: Option<String>,
    /// Show only syscalls that use these file descriptors
    #[arg(long, value_name = "SET", alias = "trace-fd", hide_short_help = true)]
    pub trace_fds: Option<String>,
    /// Show only syscalls that access this file, or anything in this directory. A bare name or a
    /// glob such as '*.so' matches in any directory
    #[arg(short = 'P', long = "trace-path", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show only syscalls that succeed
    #[arg(short = 'z', long, overrides_with = "failed_only")]
    successful_only: bool,
    /// Show only syscalls that fail
    #[arg(short = 'Z', long, alias = "failing-only", alias = "failure")]
    failed_only: bool,
    /// Show only syscalls that fail with one of these errors, such as ENOENT
    #[arg(long, value_name = "NAME")]
    errno: Vec<String>,
    /// Hide syscalls, waits and other timed events that take less than MS milliseconds
    #[arg(long, value_name = "MS", value_parser = values::milliseconds)]
    duration: Option<Duration>,
    /// Stop tracing after this many events
    #[arg(long, value_name = "N", alias = "syscall-limit", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: Option<u64>,
}

impl FilterFlags {
    /// Adds one `-e` list. Tracepoints accumulate, as in perf, while a list of syscalls replaces
    /// the previous one, as in strace.
    pub fn add_traced(&mut self, list: &str) -> Result<(), Failure> {
        let (tracepoints, calls) = qualifiers::tracepoints_among(list)?;
        self.tracepoints.extend(tracepoints);
        self.trace = calls.or(self.trace.take());
        Ok(())
    }

    /// Returns the filter, and a notice if the filter looks like a mistake.
    pub fn settle(mut self) -> Result<(Filter, Option<Notice>), Failure> {
        if let Some(list) = self.trace.take() {
            self.add_traced(&list)?;
        }
        let has_only_tracepoints = self.trace.is_none() && !self.tracepoints.is_empty();
        let calls = self
            .trace
            .as_deref()
            .or(has_only_tracepoints.then_some("none"));
        let mut filter = Filter {
            calls: calls.map(qualifiers::calls).transpose()?,
            tracepoints: self.tracepoints,
            signals: if has_only_tracepoints { 0 } else { u64::MAX },
            descriptors: self
                .trace_fds
                .as_deref()
                .map(qualifiers::descriptors)
                .transpose()?,
            shortest: self.duration.unwrap_or_default().into(),
            paths: self.paths,
            max_events: self.max_events,
            ..Filter::default()
        };
        if let Some(signals) = &self.signal {
            filter.signals = qualifiers::signals(signals)?;
        }
        if let Some(statuses) = &self.status {
            filter.outcomes = qualifiers::outcomes(statuses)?;
        }
        if self.successful_only || self.failed_only {
            if self.status.is_some() {
                let failure = Failure::usage("-z and -Z do not go with --status");
                return Err(failure.remedy("--status alone"));
            }
            filter.outcomes = vec![if self.failed_only {
                CallOutcome::Failed
            } else {
                CallOutcome::Succeeded
            }];
        }
        let errors = self.errno.iter().flat_map(|list| values::items(list));
        filter.errors = errors.map(qualifiers::errno).collect::<Result<_, _>>()?;
        if filter.errors.is_empty() && !self.errno.is_empty() {
            return Err(Failure::usage("the list of errors is empty").remedy("--errno ENOENT"));
        }
        let hint = filter.calls.as_ref().and_then(qualifiers::hint);
        Ok((filter, hint))
    }
}
