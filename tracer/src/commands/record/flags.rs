//! The options of `record`.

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
    targets::{PartFlags, TargetFlags},
    values,
};
use rtrace_analysis::{evidence::Need, filter::CallSet};
use rtrace_capture::{BYTES_PER_SAMPLE, UserProbes};
use rtrace_kernel::perf::{Rate, online_cpus};
use rtrace_model::{Detail, failure::Failure};
use rtrace_reports::{CallUse, Needs, RecordedReports};

/// Not a round number, so that samples do not fall in step with a program's timers.
pub const USUAL_FREQUENCY: u64 = 999;

#[derive(Args, Debug)]
pub struct RecordFlags {
    #[command(flatten)]
    pub options: RecordOptions,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub parts: PartFlags,
    #[command(flatten)]
    pub command: CommandFlags,
}

#[derive(Args, Debug)]
pub struct RecordOptions {
    /// The file, or - for stdout. An earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    pub output: PathBuf,
    /// Also draw a flame graph
    #[arg(long, value_name = "SVG")]
    pub flamegraph: Option<PathBuf>,
    /// Say nothing unless something is wrong
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub what: RecordedEvents,
    #[command(flatten)]
    pub bounds: RecordBounds,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "What")]
pub struct RecordedEvents {
    /// The perf events to sample; a list, or repeated [default: cycles, or cpu-clock without a PMU]
    #[arg(short, long)]
    pub event: Vec<String>,
    /// Samples a second, or max [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    freq: Option<u64>,
    /// One sample every N events
    #[arg(short = 'c', long, alias = "period", value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stacks for calls, waits, faults and io_uring operations too, as samples have anyway
    #[arg(short = 'g', short_alias = 'k', long)]
    stacks: bool,
    /// As -g. The way to unwind is chosen frame by frame
    #[arg(long, value_name = "MODE", hide = true)]
    call_graph: Option<String>,
    /// Only each sample's own instruction, which costs far less
    #[arg(long, conflicts_with_all = ["stacks", "call_graph"])]
    pub no_stacks: bool,
    /// No samples
    #[arg(long, conflicts_with_all = ["event", "freq", "count"])]
    pub no_samples: bool,
    /// Syscalls and signals: all, or a set such as %file,read
    #[arg(long, value_name = "SET", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub syscalls: Option<String>,
    /// Bytes to keep of each call's buffers [default: 32, or none with --requests]
    #[arg(short, long, value_name = "N")]
    pub string_limit: Option<usize>,
    /// Keep whole structures, arrays and environments; with --requests, real paths in place of routes
    #[arg(short, long = "no-abbrev")]
    pub verbose: bool,
    /// Each off-CPU interval, and who ended it
    #[arg(long)]
    pub sched: bool,
    /// A profile of time asleep, beside that of the samples: --sched with -g
    #[arg(long, conflicts_with = "no_stacks")]
    pub off_cpu: bool,
    #[command(flatten)]
    pub guest: GuestFlags,
    /// Page faults
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    pub faults: Option<Faults>,
    #[command(flatten)]
    pub reports: RecordedReports,
    /// io_uring operations
    #[arg(long)]
    pub uring: bool,
    /// Each hit of these tracepoints, as in 'sched:*,block:block_rq_issue'
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    pub tracepoints: Vec<String>,
    #[command(flatten)]
    probes: ProbeFlags,
    /// Allocations, with their stacks, in place of samples: one for every so many bytes [default: 1K]
    #[arg(long, value_name = "SIZE", num_args = 0..=1, require_equals = true, conflicts_with = "no_stacks", value_parser = values::size)]
    heap: Option<Option<u64>>,
    #[command(flatten)]
    pub symbols: LiveSymbolFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Bounds")]
pub struct RecordBounds {
    /// End after this long, as in 10s; the command gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// Memory for the kernel's rings, on all CPUs together
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// The same for each CPU: pages, or a size such as 8M
    #[arg(short = 'm', long, value_name = "PAGES", conflicts_with = "buffer", value_parser = pages)]
    mmap_pages: Option<u64>,
    /// Exit with 125 if any event was lost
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
        .ok_or_else(|| "it is no size; try: 512 for pages, or 8M".into())
}

impl RecordBounds {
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
        self.stacks || self.call_graph.is_some() || self.heap.is_some() || self.off_cpu
    }

    pub fn has_samples(&self) -> bool {
        // Probes on an allocator take most of the time, so samples would only show those.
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

    /// The flag of a report that is being recorded for, and that needs every syscall.
    pub fn report_of_calls(&self) -> Option<&'static str> {
        self.reports.first_with(|needs| needs.has(Need::Calls))
    }

    /// Whether a report that is being recorded for reads the data on sockets.
    pub fn reads_sockets(&self) -> bool {
        let reads = |needs: &Needs| matches!(needs.calls, CallUse::SocketData(_));
        self.reports.first_with(reads).is_some()
    }

    /// Whether requests are recorded without the program's data.
    pub fn is_redacted(&self) -> bool {
        self.reads_sockets() && self.string_limit.is_none()
    }

    /// How much of a buffer or a string is stored.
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

    /// Whether there is more to record than samples.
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
