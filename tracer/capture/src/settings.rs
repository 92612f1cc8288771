//! What a live run is asked to capture.

use std::{sync::Arc, time::Duration};

use rtrace_ebpf::plan::Plans;

use super::injection::Injections;
use rtrace_kernel::perf::{EventSpec, Sampling};
use rtrace_model::{CallCoverage, Descriptors, Detail, EngineName, Nanos, Sources};

/// A syscall that has been in progress for this long is shown as blocked.
pub const BLOCKED_AFTER: Nanos = Nanos(500_000_000);

/// Which engine captures syscalls.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum EngineChoice {
    #[default]
    Ebpf,
    Ptrace,
    /// eBPF where it loads, and otherwise ptrace.
    Auto {
        /// ptrace may also stop a process that is running already.
        may_attach: bool,
        /// Do not tell the user about falling back to ptrace.
        is_quiet: bool,
    },
}

#[derive(Default)]
pub struct CaptureSettings {
    pub engine: EngineChoice,
    /// Under ptrace, use a seccomp filter so that the command stops only at the wanted syscalls.
    pub seccomp_bpf: bool,
    pub injections: Injections,
    /// `None` for no syscalls.
    pub calls: Option<CallCapture>,
    /// Syscalls are chosen by their paths or data, so one that cannot be read may be missed.
    pub picks_by_content: bool,
    /// The set of signals to show. Bit 0 is signal 1.
    pub signals: u64,
    pub waits: bool,
    /// The flag of the report that needs `waits`, for messages. `None` if `--sched` asked for them.
    pub waits_flag: Option<&'static str>,
    pub uring: bool,
    /// The tracepoints to capture, each with the text of its tracefs `format` file.
    pub tracepoints: Vec<(EventSpec, String)>,
    pub user_probes: UserProbes,
    pub minor_faults: bool,
    pub major_faults: bool,
    /// Faults are only summed by place, so a random few of the quick ones can give the stacks.
    pub few_fault_stacks: bool,
    /// Faults have no stacks, but each gets the one frame of its instruction.
    pub names_faults: bool,
    pub samples: Option<Sampling>,
    /// The user did not ask for `samples`. If they cannot be had, the run goes on without a notice.
    pub samples_are_optional: bool,
    /// Further events to sample.
    pub more_samples: Vec<Sampling>,
    /// Capture KVM guests' VM exits, and the guest's instruction address in samples.
    pub guests: bool,
    /// The text of the guest's kallsyms.
    pub guest_symbols: Option<Arc<[u8]>>,
    /// The names of those `tracepoints` that rtrace enables for its own use, and does not print.
    pub hidden_tracepoints: Vec<String>,
    /// Only samples are wanted, not even forks, execs and exits. Perf events may then be enough,
    /// without root.
    pub only_samples: bool,
    /// If eBPF does not load, the run goes on with samples alone.
    pub samples_suffice: bool,
    /// Only the starts and ends of processes are wanted, not even the path of an exec.
    pub only_processes: bool,
    pub command_lines: bool,
    /// Capture each thread's CPU time.
    pub cpu_times: bool,
    pub stacks: StackCapture,
    /// The kernel's frames of waits, faults and samples would not be shown, so eBPF does not take
    /// them, and the kernel's symbols need not be read for them.
    pub hides_kernel_frames: bool,
    pub inspection: Option<Inspection>,
    /// List the waiting tasks of runtimes that schedule their own, such as goroutines.
    pub suspended_tasks: bool,
    /// Report those tasks one by one, again and again while they wait in a busy server.
    pub suspensions: bool,
    /// Read, at each syscall, wait and sample, the task that the thread's runtime is running.
    pub current_tasks: bool,
    /// The tasks are not shown, so one that cannot be read is no reason for a notice.
    pub tasks_are_optional: bool,
    /// Fetch missing debug files from a debuginfod server.
    pub debuginfod: bool,
    /// Keep an interpreter's native frames beside the frames of the interpreted code.
    pub interpreter_frames: bool,
    /// The total size of the ring buffers in bytes. The default depends on the number of CPUs.
    pub buffer: Option<u64>,
    /// Bytes of disk for records that wait for a slow consumer.
    pub spool: u64,
    pub debug: bool,
}

/// The default heap sampling interval. With it, a leak of a megabyte is measured to within about
/// 3%.
pub const BYTES_PER_SAMPLE: u64 = 1024;

/// The uprobes to put in the targets' own code.
#[derive(Clone, Debug, Default)]
pub struct UserProbes {
    /// The functions to trace, as `[MODULE:]NAME` with globs.
    pub functions: Vec<String>,
    /// The USDT probes to trace, as `PROVIDER:NAME` with globs.
    pub static_probes: Vec<String>,
    /// Sample one heap allocation for every this many bytes allocated.
    pub heap: Option<u64>,
    /// Copy up to this many bytes of each read and write of a TLS library.
    pub tls: Option<usize>,
    pub string_limit: usize,
    /// Send function entries too, so that the timeline can nest calls.
    pub nesting: bool,
    pub shortest: Nanos,
    pub tally: Option<Tallying>,
}

impl UserProbes {
    /// The first flag that asks for uprobes, if any does.
    pub fn flag(&self) -> Option<&'static str> {
        let flags = [
            (!self.functions.is_empty(), "--func"),
            (!self.static_probes.is_empty(), "--usdt"),
            (self.heap.is_some(), "--heap"),
            (self.tls.is_some(), "--tls"),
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
    /// Only syscalls that have been blocked for a long time.
    Blocked,
    /// Only signals that may be crashes.
    Crashes,
    All,
}

/// What is looked up in `/proc`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Inspection {
    /// The file descriptors that were added to epoll instances before rtrace saw them.
    Polls,
    /// The epoll descriptors, and also which task a blocked thread is waiting for.
    Waits,
}

/// How syscalls are captured. The filters here are only an optimisation: the code that shows the
/// syscalls must still apply them.
pub struct CallCapture {
    pub plans: Box<Plans>,
    /// The plans cover every syscall.
    pub has_all: bool,
    /// The plans describe file descriptors.
    pub describes: bool,
    /// The plans copy an exec's environment.
    pub environment: bool,
    /// Each syscall's record has the address from which it was made.
    pub sites: bool,
    /// Under eBPF, reads and accepts on TCP sockets say how long their data had been queued.
    pub arrivals: bool,
    /// Report syscalls that have been in progress for a long time.
    pub blocked: bool,
    /// How long that is under eBPF. ptrace always uses [`BLOCKED_AFTER`].
    pub blocked_after: Nanos,
    pub hide_failed: bool,
    pub hide_successful: bool,
    /// If not empty, capture only syscalls that fail with one of these errnos.
    pub errors: Vec<u16>,
    pub shortest: Nanos,
    pub tally: Option<Tallying>,
}

/// Settings for counting calls in the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Tallying {
    pub by_thread: bool,
    /// A call that was counted is not sent as well.
    pub only: bool,
    /// How often to report the counts. They are always reported at the end.
    pub interval: Option<Duration>,
}

impl CallCapture {
    /// `wanted` is called with each syscall's name, and with `None` for unknown syscall numbers.
    pub fn new(detail: &Detail, wanted: &dyn Fn(Option<&str>) -> bool) -> Self {
        Self {
            plans: rtrace_syscall::plans(detail, &|row| wanted(row.map(|row| row.name))),
            has_all: wanted(None) && rtrace_syscall::all().all(|row| wanted(Some(row.name))),
            describes: detail.descriptors != Descriptors::Off,
            environment: detail.verbose,
            sites: false,
            arrivals: false,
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

    /// The flag, if any, that sends samples through perf's own ring buffers even when eBPF is used.
    /// An eBPF program cannot see which event triggered it, or a guest's instruction address.
    pub fn flag_needing_perf_samples(&self) -> Option<&'static str> {
        let several = (!self.more_samples.is_empty()).then_some("a second -e");
        several.or((self.guests && self.samples.is_some()).then_some("--guest"))
    }

    /// Whether new mappings are watched, if at all, only for optional tasks, faults' names or crashes.
    pub fn mappings_are_optional(&self) -> bool {
        self.tasks_are_optional
            && matches!(self.stacks, StackCapture::None | StackCapture::Crashes)
            && self.user_probes.flag().is_none()
    }

    pub(crate) fn samples_by_ebpf(&self) -> Option<&Sampling> {
        self.samples
            .as_ref()
            .filter(|_| self.flag_needing_perf_samples().is_none())
    }

    /// Whether the eBPF programs take any stack in an interrupt, or with interrupts disabled.
    pub(crate) fn takes_stacks_with_interrupts_off(&self) -> bool {
        let has_others = self.waits || self.signals != 0 || !self.tracepoints.is_empty();
        self.stacks != StackCapture::None && self.samples_by_ebpf().is_some()
            || self.stacks == StackCapture::All && has_others
            || self.stacks == StackCapture::Crashes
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
            tls: self.user_probes.tls.is_some(),
            guests: self.guests,
            command_lines: self.command_lines,
            cpu_times: self.cpu_times,
            stacks: self.stacks == StackCapture::All,
            current_tasks: self.current_tasks,
            attached,
        }
    }
}
