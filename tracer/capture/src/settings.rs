//! What a live run is asked to capture.

use std::{sync::Arc, time::Duration};

use rtrace_ebpf::plan::Plans;

use super::injection::Injections;
use rtrace_kernel::perf::{EventSpec, Sampling};
use rtrace_model::{CallCoverage, Descriptors, Detail, EngineName, Nanos, Sources};

/// A call in progress for this long is shown.
pub const BLOCKED_AFTER: Nanos = Nanos(500_000_000);

/// How calls are captured.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum EngineChoice {
    #[default]
    Ebpf,
    Ptrace,
    /// eBPF where it loads, and otherwise ptrace.
    Auto {
        /// ptrace may also stop a process that is running already.
        may_attach: bool,
        /// The user is not told that it is ptrace.
        is_quiet: bool,
    },
}

#[derive(Default)]
pub struct CaptureSettings {
    pub engine: EngineChoice,
    /// Under ptrace, a seccomp filter spares the command its stops at calls that are not wanted.
    pub seccomp_bpf: bool,
    pub injections: Injections,
    /// `None` for no syscalls.
    pub calls: Option<CallCapture>,
    /// The signals to show, from bit 0 for signal 1.
    pub signals: u64,
    pub waits: bool,
    /// The flag of the report that needs `waits`, for messages. `None` if `--sched` asked for them.
    pub waits_flag: Option<&'static str>,
    pub uring: bool,
    /// Each with the text of its format.
    pub tracepoints: Vec<(EventSpec, String)>,
    pub user_probes: UserProbes,
    pub minor_faults: bool,
    pub major_faults: bool,
    pub samples: Option<Sampling>,
    /// Further events to sample.
    pub more_samples: Vec<Sampling>,
    /// Exits of KVM guests, and samples with the guest's own address.
    pub guests: bool,
    /// The text of the guest's kallsyms.
    pub guest_symbols: Option<Arc<[u8]>>,
    /// Those among `tracepoints` that are there only for that.
    pub hidden_tracepoints: Vec<String>,
    /// Not even forks, execs and exits are wanted, so perf events alone may do, without root.
    pub only_samples: bool,
    /// If eBPF does not load, the run goes on with samples alone.
    pub samples_suffice: bool,
    /// Nothing is wanted but when processes begin and end, not even the path of an exec.
    pub only_processes: bool,
    pub command_lines: bool,
    /// Each thread's CPU time.
    pub cpu_times: bool,
    pub stacks: StackCapture,
    pub inspection: Option<Inspection>,
    /// Debug files that this machine lacks are fetched.
    pub debuginfod: bool,
    /// An interpreter's own frames are kept beside those of its language.
    pub interpreter_frames: bool,
    /// Bytes for all rings together; by default, by the number of CPUs.
    pub buffer: Option<u64>,
    /// Bytes of disk for records that wait for a slow consumer.
    pub spool: u64,
    pub debug: bool,
}

/// So a leak of a megabyte is known to within about 3%.
pub const BYTES_PER_SAMPLE: u64 = 1024;

/// Probes in the targets' own code.
#[derive(Clone, Debug, Default)]
pub struct UserProbes {
    /// `[MODULE:]NAME`, with globs.
    pub functions: Vec<String>,
    /// `PROVIDER:NAME`, likewise.
    pub static_probes: Vec<String>,
    /// An allocation is sampled for every so many bytes.
    pub heap: Option<u64>,
    pub string_limit: usize,
    /// Entries are sent too, for a timeline to nest by.
    pub nesting: bool,
    pub shortest: Nanos,
    pub tally: Option<Tallying>,
}

impl UserProbes {
    /// One that asks for them, if any does.
    pub fn flag(&self) -> Option<&'static str> {
        let flags = [
            (!self.functions.is_empty(), "--func"),
            (!self.static_probes.is_empty(), "--usdt"),
            (self.heap.is_some(), "--heap"),
        ];
        flags
            .into_iter()
            .find_map(|(is_given, flag)| is_given.then_some(flag))
    }
}

/// Which events have stacks.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum StackCapture {
    #[default]
    None,
    Samples,
    /// Calls that are in progress for long.
    Blocked,
    All,
}

/// What is looked up in `/proc`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Inspection {
    /// The descriptors that epoll instances had before they were seen.
    Polls,
    /// Also whom waits are for.
    Waits,
}

/// The filters here only spare work. Whoever shows the calls must still apply them.
pub struct CallCapture {
    pub plans: Box<Plans>,
    /// The plans leave no call out.
    pub has_all: bool,
    /// The plans describe descriptors.
    pub describes: bool,
    /// The plans copy an exec's environment.
    pub environment: bool,
    /// Calls say where in the program they were made.
    pub sites: bool,
    /// Calls that are in progress for long are reported.
    pub blocked: bool,
    /// For how long, under eBPF.
    pub blocked_after: Nanos,
    pub hide_failed: bool,
    pub hide_successful: bool,
    /// If there are any, only calls that fail with one of them.
    pub errors: Vec<u16>,
    pub shortest: Nanos,
    pub tally: Option<Tallying>,
}

/// Counting calls in the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Tallying {
    pub by_thread: bool,
    /// A call that was counted is not sent as well.
    pub only: bool,
    /// How often to pass on the counts, besides at the end.
    pub interval: Option<Duration>,
}

impl CallCapture {
    /// `wanted` is asked of each call's name, and of `None` for the numbers that have none.
    pub fn new(detail: &Detail, wanted: &dyn Fn(Option<&str>) -> bool) -> Self {
        Self {
            plans: rtrace_syscall::plans(detail, &|row| wanted(row.map(|row| row.name))),
            has_all: wanted(None) && rtrace_syscall::all().all(|row| wanted(Some(row.name))),
            describes: detail.descriptors != Descriptors::Off,
            environment: detail.verbose,
            sites: false,
            blocked: false,
            blocked_after: BLOCKED_AFTER,
            hide_failed: false,
            hide_successful: false,
            errors: Vec::new(),
            shortest: Nanos(0),
            tally: None,
        }
    }

    fn coverage(&self) -> CallCoverage {
        let filters = self.hide_failed
            || self.hide_successful
            || !self.errors.is_empty()
            || self.shortest.0 != 0;
        if self.has_all && !filters {
            CallCoverage::All
        } else {
            CallCoverage::Some
        }
    }
}

impl CaptureSettings {
    /// What is left of these settings when only their samples can be captured.
    pub fn samples_alone(&self) -> Self {
        Self {
            samples: self.samples.clone(),
            only_samples: true,
            stacks: StackCapture::Samples,
            spool: self.spool,
            ..Self::default()
        }
    }

    /// The flag for which samples must go through perf's own rings, even beside eBPF: a program
    /// learns neither which event it runs for, nor where a guest was.
    pub fn needs_perfs_samples(&self) -> Option<&'static str> {
        let several = (!self.more_samples.is_empty()).then_some("a second -e");
        several.or((self.guests && self.samples.is_some()).then_some("--guest"))
    }

    pub fn samples_by_ebpf(&self) -> Option<&Sampling> {
        self.samples
            .as_ref()
            .filter(|_| self.needs_perfs_samples().is_none())
    }

    /// Whether the eBPF programs take any stack in an interrupt, or under a lock that keeps those off.
    pub fn takes_stacks_with_interrupts_off(&self) -> bool {
        let has_others = self.waits || self.signals != 0 || !self.tracepoints.is_empty();
        self.stacks != StackCapture::None && self.samples_by_ebpf().is_some()
            || self.stacks == StackCapture::All && has_others
    }

    pub fn all_samples(&self) -> impl Iterator<Item = &Sampling> {
        self.samples.iter().chain(&self.more_samples)
    }

    pub fn sources(&self, attached: bool, engine: Option<EngineName>) -> Sources {
        Sources {
            engine,
            calls: self
                .calls
                .as_ref()
                .map_or(CallCoverage::None, CallCapture::coverage),
            waits: self.waits,
            minor_faults: self.minor_faults,
            major_faults: self.major_faults,
            uring: self.uring,
            functions: !(self.user_probes.functions.is_empty()
                && self.user_probes.static_probes.is_empty()),
            heap: self.user_probes.heap.is_some(),
            samples: self.samples.is_some(),
            off_cpu: false,
            request_steps: false,
            guests: self.guests,
            command_lines: self.command_lines,
            cpu_times: self.cpu_times,
            stacks: self.stacks == StackCapture::All,
            attached,
        }
    }
}
