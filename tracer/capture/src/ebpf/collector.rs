//! What it takes to capture one kind of event with eBPF.

use anyhow::Result;
use rtrace_ebpf::control::Config;

use crate::{perf::PerfTarget, source::Source};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{EventSpec, Sampling},
};
use rtrace_model::failure::Failure;

/// One for each kind of event. Only those that a run wants exist, since each attached program slows
/// every task on the machine.
pub trait Collector {
    /// Says what the programs and maps must know before they are loaded.
    fn configure(&self, _setup: &mut LoadSetup) {}

    /// The programs to attach, in order; or why it cannot run on this kernel.
    fn probes(&self, object: &EbpfObject) -> Result<Vec<Probe>, Failure>;

    /// Fills its maps, before anything is attached. Returns the sources that read them.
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

/// A program, and what runs it.
pub struct Probe {
    pub program: &'static str,
    pub site: ProbeSite,
    pub if_skipped: SkippedRun,
}

pub enum ProbeSite {
    Tracepoint(&'static str),
    /// A tracepoint with two copies of the program. The second stands in when the kernel skips the first.
    TracepointTwice(&'static str),
    PerfEvent(Sampling, PerfTarget),
    /// Any tracepoint, with no access to its arguments.
    EveryHit(EventSpec),
    /// Many such, each with its cookie.
    Each(Vec<(EventSpec, u64)>),
    /// Probes in the targets' own code, to which it is linked later.
    Uprobes,
}

/// What is lost when the kernel skips a program, as it does with one that is already running on
/// that CPU.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum SkippedRun {
    Nothing,
    /// A record of this kind.
    Record(u16),
    /// A call, if its other end is skipped too.
    CallEntry,
    CallExit,
}

impl Probe {
    pub fn tracepoint(program: &'static str, name: &'static str, if_skipped: SkippedRun) -> Self {
        Self {
            program,
            site: ProbeSite::Tracepoint(name),
            if_skipped,
        }
    }

    pub fn perf_event(program: &'static str, sampling: Sampling, target: PerfTarget) -> Self {
        Self {
            program,
            site: ProbeSite::PerfEvent(sampling, target),
            if_skipped: SkippedRun::Nothing,
        }
    }
}
