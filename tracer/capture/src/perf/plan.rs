//! The perf events that a run needs, and the `perf_event_attr` for each.

use super::parse::RecordLayout;
use rtrace_kernel::{
    bugs::EXIT_FREES_PROBE_STATE,
    ebpf::Program,
    family::ProcessSet,
    perf::{EventSpec, PerfEventBuilder, Rate, Sampling, bindings as sys},
};
use rtrace_model::{Pid, Tid};

#[derive(Clone, Debug)]
pub enum PerfTarget {
    /// A process that is held before its exec. It and its children are watched from the exec on.
    Command(Pid),
    Processes(ProcessSet),
    Machine,
}

/// One event, to be opened on each CPU.
pub struct EventPlan {
    pub target: PerfTarget,
    pub output: EventOutput,
    /// The user did not ask for what the event gives, so its failures are not reported.
    pub is_optional: bool,
}

pub enum EventOutput {
    /// Each sample runs an eBPF program, which sends its own record. The number is its BPF cookie.
    Program(Sampling, Program, u64),
    /// Samples go to the ring buffer. Without `stacks`, a sample has only its instruction address.
    /// `source` is the event's index in the run. Event 0 also reports changes to address spaces.
    Samples {
        sampling: Sampling,
        source: u16,
        stacks: bool,
    },
    /// Only changes to address spaces.
    Mappings,
}

impl EventPlan {
    pub fn sampling(&self) -> Option<&Sampling> {
        match &self.output {
            EventOutput::Program(sampling, ..) | EventOutput::Samples { sampling, .. } => {
                Some(sampling)
            }
            EventOutput::Mappings => None,
        }
    }

    pub fn source(&self) -> u16 {
        match self.output {
            EventOutput::Samples { source, .. } => source,
            EventOutput::Program(..) | EventOutput::Mappings => 0,
        }
    }

    pub fn follows_tasks(&self) -> bool {
        !matches!(self.target, PerfTarget::Machine)
    }

    /// Whether the event writes records. An event that runs a program still writes throttle
    /// records.
    pub fn needs_ring(&self) -> bool {
        match &self.output {
            EventOutput::Program(sampling, ..) => sampling.can_be_throttled(),
            EventOutput::Samples { .. } | EventOutput::Mappings => true,
        }
    }

    /// The layout of the event's samples and mappings, if it writes any.
    pub fn layout(&self) -> Option<RecordLayout> {
        match &self.output {
            EventOutput::Program(..) => None,
            EventOutput::Samples {
                sampling, stacks, ..
            } => {
                let period = match sampling.rate {
                    Rate::Period(period) => Some(period),
                    Rate::Frequency(_) => None,
                };
                Some(RecordLayout::live(period, *stacks))
            }
            EventOutput::Mappings => Some(RecordLayout::live(None, false)),
        }
    }

    /// `None` if there is nothing to open on this CPU. `idle` is an event that never fires.
    pub fn request<'a>(
        &'a self,
        idle: &'a EventSpec,
        cpu: u32,
        task: Option<Tid>,
        stack_bytes: usize,
    ) -> Option<PerfEventBuilder<'a>> {
        let mut request = match (
            self.sampling().filter(|it| {
                it.event.runs_on(cpu)
                    && task.is_none_or(|tid| it.threads.is_empty() || it.threads.contains(&tid))
            }),
            &self.output,
        ) {
            (Some(sampling), _) => PerfEventBuilder::new(&sampling.event).sample(sampling.rate),
            (None, EventOutput::Program(..)) => return None,
            (None, _) if self.source() != 0 => return None,
            (None, _) => PerfEventBuilder::new(idle),
        };
        request = request.cpu(cpu).on_our_clock();
        if let Some(tid) = task {
            request = request.task(tid).inherit();
        }
        if matches!(self.target, PerfTarget::Command(_)) {
            request = request.enable_on_exec();
        }
        let attr = &mut request.attr;
        attr.set_exclude_callchain_user(EXIT_FREES_PROBE_STATE.is_here().into());
        if let Some(layout) = self.layout() {
            ask_for_records(attr, &layout, stack_bytes);
            if self.source() == 0 {
                ask_for_changes(attr);
            }
        } else if let Some(Sampling { event, .. }) = self.sampling() {
            attr.set_exclude_idle(event.is_clock().into());
            // For a precise event, the kernel lets a program get the stack only from the sample's
            // own call chain.
            if event.precision > 0 {
                attr.sample_type = sys::PERF_SAMPLE_CALLCHAIN.into();
            }
        }
        Some(request)
    }
}

fn ask_for_records(attr: &mut sys::perf_event_attr, layout: &RecordLayout, stack_bytes: usize) {
    attr.sample_type = layout.info.sample_format.bits();
    attr.sample_regs_user = layout.info.sample_regs_user;
    attr.sample_stack_user = stack_bytes as u32;
    attr.read_format = sys::PERF_FORMAT_LOST.into();
    // Recent kernels refuse call chains to an unprivileged user unless kernel frames are excluded.
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
    attr.set_sample_id_all(1);
}

/// Requests mmap, comm, fork and exit records, without build ids. If we asked for build ids, many
/// kernels would flag other sessions' records of the same mapping as having one, and a concurrent
/// `perf record` would lose its symbols.
fn ask_for_changes(attr: &mut sys::perf_event_attr) {
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
}
