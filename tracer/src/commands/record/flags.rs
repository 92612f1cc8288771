//! The flags of `rtrace record`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, value_parser};

use crate::commands::flags::{
    capture::{Faults, ProbeFlags, frequency, rate},
    command::CommandFlags,
    engine::EngineFlags,
    guest::GuestFlags,
    input::DEFAULT_FILE,
    qualifiers,
    symbols::LiveSymbolFlags,
    targets::{TargetFlags, ThreadAndCpuFlags},
    values,
};
use rtrace_analysis::{evidence::Need, filter::CallSet};
use rtrace_capture::{BYTES_PER_SAMPLE, UserProbes};
use rtrace_kernel::perf::{Rate, online_cpus};
use rtrace_model::{Detail, failure::Failure};
use rtrace_reports::{CallUse, Needs, RecordedReports};

/// Samples per second. It is not a round number, so that sampling does not run in lockstep with the
/// program's timers.
pub const DEFAULT_FREQUENCY: u64 = 999;

#[derive(Args, Debug)]
pub struct RecordFlags {
    #[command(flatten)]
    pub options: RecordOptions,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub parts: ThreadAndCpuFlags,
    #[command(flatten)]
    pub command: CommandFlags,
}

#[derive(Args, Debug)]
pub struct RecordOptions {
    /// Write the recording to this file, or to stdout with -. An existing file is renamed to
    /// FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    pub output: PathBuf,
    /// Also write a flame graph to this file
    #[arg(long, value_name = "SVG")]
    pub flamegraph: Option<PathBuf>,
    /// Also write a report for a browser to this file. It shows only what is recorded, so add
    /// --requests -g for a timeline, and --faults or --heap for those views
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub what: RecordedEvents,
    #[command(flatten)]
    pub limits: RecordLimits,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Events")]
pub struct RecordedEvents {
    /// Sample these perf events. Takes a list, or may be repeated [default: cycles, or cpu-clock
    /// without a PMU]
    #[arg(short, long)]
    pub event: Vec<String>,
    /// Take this many samples per second, or max for the kernel's limit [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    freq: Option<u64>,
    /// Take one sample every N events
    #[arg(short = 'c', long, alias = "period", value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Also record stacks for syscalls, waits, page faults and io_uring operations. Samples have
    /// stacks by default
    #[arg(short = 'g', short_alias = 'k', long)]
    stacks: bool,
    /// The same as -g. MODE is ignored: rtrace chooses how to unwind each frame
    #[arg(long, value_name = "MODE", hide = true)]
    call_graph: Option<String>,
    /// Record only each sample's instruction pointer and not its stack, which costs far less
    #[arg(long, conflicts_with_all = ["stacks", "call_graph"])]
    pub no_stacks: bool,
    /// Do not take samples
    #[arg(long, conflicts_with_all = ["event", "freq", "count"])]
    pub no_samples: bool,
    /// Record syscalls and signals: all syscalls, or a set such as %file,read
    #[arg(long, value_name = "SET", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub syscalls: Option<String>,
    /// Record up to N bytes of each buffer [default: 32, or 0 with --requests]
    #[arg(short, long, value_name = "N")]
    pub string_limit: Option<usize>,
    /// Record structures, arrays and environments in full. With --requests, record real URL paths
    /// instead of routes
    #[arg(short, long = "no-abbrev")]
    pub verbose: bool,
    /// Record each off-CPU wait, and what woke the thread
    #[arg(long)]
    pub sched: bool,
    /// Record an off-CPU profile as well as the samples. Implies --sched and -g
    #[arg(long, conflicts_with = "no_stacks")]
    pub off_cpu: bool,
    #[command(flatten)]
    pub guest: GuestFlags,
    /// Record page faults
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub faults: Option<Faults>,
    #[command(flatten)]
    pub reports: RecordedReports,
    /// Record io_uring operations
    #[arg(long)]
    pub uring: bool,
    /// Record these tracepoints, such as 'sched:*,block:block_rq_issue'
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    pub tracepoints: Vec<String>,
    #[command(flatten)]
    pub probes: ProbeFlags,
    /// Record a heap profile instead of CPU samples: one allocation, with its stack, for every SIZE
    /// bytes allocated [default: 1K]
    #[arg(long, value_name = "SIZE", num_args = 0..=1, require_equals = true, conflicts_with = "no_stacks", value_parser = values::size)]
    heap: Option<Option<u64>>,
    #[command(flatten)]
    pub symbols: LiveSymbolFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Limits")]
pub struct RecordLimits {
    /// Stop after this long, such as 10s, and send SIGTERM to the command
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// The total size of the kernel's ring buffers, for all CPUs together
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// The size of the ring buffers per CPU: a number of pages, or a size such as 8M
    #[arg(short = 'm', long, value_name = "PAGES", conflicts_with = "buffer", value_parser = pages)]
    mmap_pages: Option<u64>,
    /// Exit with status 125 if any event was lost
    #[arg(long)]
    pub fail_on_loss: bool,
}

fn pages(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<u32>().map_or_else(
        |_| values::size(text),
        |pages| Ok(u64::from(pages) * rustix::param::page_size() as u64),
    );
    bytes
        .ok()
        .filter(|bytes| *bytes != 0)
        .ok_or_else(|| "expected a number of pages or a size; try: 512 or 8M".into())
}

impl RecordLimits {
    pub fn buffer(&self) -> Option<u64> {
        let cpus = || online_cpus().map_or(1, |cpus| cpus.len() as u64);
        self.buffer
            .or(self.mmap_pages.map(|each| each.saturating_mul(cpus())))
    }
}

impl RecordedEvents {
    pub fn rate(&self) -> Option<Rate> {
        rate(self.freq, self.count)
    }

    pub fn stacks_for_all(&self) -> bool {
        self.asks_for_stacks() || self.heap.is_some() || self.off_cpu
    }

    pub fn asks_for_stacks(&self) -> bool {
        self.stacks || self.call_graph.is_some()
    }

    pub fn has_samples(&self) -> bool {
        // With --heap, the probes on the allocator take most of the CPU time, so samples would show
        // little else. Take them only if the user gave an event or a rate.
        !self.no_samples && (self.heap.is_none() || !self.event.is_empty() || self.rate().is_some())
    }

    pub fn user_probes(&self) -> UserProbes {
        UserProbes {
            heap: self
                .heap
                .map(|bytes| bytes.unwrap_or(BYTES_PER_SAMPLE).clamp(1, u32::MAX.into())),
            nesting: true,
            ..self.probes.settle(self.kept_bytes())
        }
    }

    /// The flag of the first requested report that needs every syscall, such as `--requests`.
    pub fn report_of_calls(&self) -> Option<&'static str> {
        self.reports.first_with(|needs| needs.has(Need::Calls))
    }

    /// Whether a requested report reads the data that is sent and received on sockets.
    pub fn reads_sockets(&self) -> bool {
        let reads = |needs: &Needs| matches!(needs.calls, CallUse::SocketData(_));
        self.reports.first_with(reads).is_some()
    }

    /// Whether requests are recorded without the contents of the program's buffers.
    pub fn is_redacted(&self) -> bool {
        self.reads_sockets() && self.string_limit.is_none()
    }

    /// How many bytes of each buffer or string are stored.
    pub fn kept_bytes(&self) -> usize {
        match self.is_redacted() {
            true => 0,
            false => self.string_limit.unwrap_or(Detail::default().string_limit),
        }
    }

    pub fn calls(&self) -> Result<Option<CallSet>, Failure> {
        self.syscalls
            .as_deref()
            .or(self.report_of_calls().map(|_| "all"))
            .map(qualifiers::calls)
            .transpose()
    }

    pub fn has_processes(&self) -> bool {
        !self.reports.is_empty() || self.syscalls.is_some()
    }

    /// Whether any event other than samples is recorded.
    pub fn is_traced(&self) -> bool {
        self.has_processes()
            || self.sched
            || self.off_cpu
            || self.guest.is_given()
            || self.faults.is_some()
            || self.uring
            || !self.tracepoints.is_empty()
            || self.user_probes().flag().is_some()
    }
}
