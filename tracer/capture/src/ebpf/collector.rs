//! The [`Collector`] trait: the settings, programs and maps that capture one kind of event.

use anyhow::Result;
use rtrace_ebpf::control::Config;

use crate::{perf::PerfTarget, source::Source};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{EventSpec, Sampling},
};
use rtrace_model::failure::Failure;

/// Captures one kind of event with eBPF. A run creates only the collectors that it needs, since
/// each attached program slows every task on the machine.
pub trait Collector {
    /// Sets the options and map sizes that must be known before the object is loaded.
    fn configure(&self, _setup: &mut LoadSetup) {}

    /// The programs to attach, in order. Fails if this kernel cannot run them.
    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure>;

    /// Fills the collector's maps before anything is attached. Returns the sources that read them.
    fn set_up(&self, _object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        Ok(Vec::new())
    }
}

pub struct LoadSetup {
    pub config: Config,
    /// The maps' sizes, by name.
    pub sizes: Vec<(String, u32)>,
}

impl LoadSetup {
    /// Sets a bit of [`option`](rtrace_ebpf::control::option).
    pub fn turn_on(&mut self, option: u32, is_on: bool) {
        self.config.options |= if is_on { option } else { 0 };
    }

    pub fn size(&mut self, map: &str, entries: u32) {
        self.sizes.push((map.to_owned(), entries));
    }
}

/// An eBPF program, and where to attach it.
pub struct Attachment {
    pub program: &'static str,
    pub site: ProbeSite,
    pub if_skipped: SkippedRun,
}

pub enum ProbeSite {
    Tracepoint(&'static str),
    /// A tracepoint with two copies of the program. The second runs if the kernel skips the first.
    TracepointTwice(&'static str),
    /// The samples of a perf event, with a BPF cookie.
    PerfEvent(Sampling, PerfTarget, u64),
    /// Any tracepoint, through its perf event. The program has no access to the raw arguments.
    EveryHit(EventSpec),
    /// Several tracepoints through their perf events, each with its BPF cookie.
    Each(Vec<(EventSpec, u64)>),
    /// Several raw tracepoints, by their names without a group.
    Raw(Vec<String>),
    /// Uprobes in the targets' own code. The program is linked to them later.
    Uprobes,
}

/// The data that is lost when the kernel skips a run of a program, which it does if the program is
/// already running on that CPU.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum SkippedRun {
    Nothing,
    /// A record of this kind.
    Record(u16),
    /// A syscall, but only if the program for its exit is skipped too.
    CallEntry,
    CallExit,
}

impl Attachment {
    pub fn tracepoint(program: &'static str, name: &'static str, if_skipped: SkippedRun) -> Self {
        Self {
            program,
            site: ProbeSite::Tracepoint(name),
            if_skipped,
        }
    }

    pub fn perf_event(
        program: &'static str,
        sampling: Sampling,
        target: PerfTarget,
        cookie: u64,
    ) -> Self {
        Self {
            program,
            site: ProbeSite::PerfEvent(sampling, target, cookie),
            if_skipped: SkippedRun::Nothing,
        }
    }
}
