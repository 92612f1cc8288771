//! A file for each kind of event that eBPF captures.

mod calls;
mod cpu_times;
mod faults;
mod functions;
mod life;
mod samples;
mod signals;
mod tallies;
mod tracepoints;
mod uring;
mod waits;

use super::collector::Collector;
use crate::{
    perf::PerfTarget,
    settings::{CaptureSettings, StackCapture},
    targets::Targets,
};

/// The collectors that the settings ask for, in the order in which to attach them. The sampling
/// event is opened on `sampled`, and the eBPF program drops samples of tasks that are not targets.
pub fn wanted<'a>(
    settings: &'a CaptureSettings,
    targets: &'a Targets,
    sampled: PerfTarget,
) -> Vec<Box<dyn Collector + 'a>> {
    let mut all: Vec<Box<dyn Collector>> = Vec::new();
    if settings.cpu_times {
        all.push(Box::new(cpu_times::CpuTimeCollector));
    }
    all.push(Box::new(life::LifeCollector {
        targets,
        command_lines: settings.command_lines,
    }));
    if settings.signals != 0 {
        all.push(Box::new(signals::SignalCollector {
            shown: settings.signals,
            has_crash_stacks: settings.stacks == StackCapture::Crashes,
        }));
    }
    if settings.waits {
        all.push(Box::new(waits::WaitCollector));
    }
    if !settings.tracepoints.is_empty() {
        all.push(Box::new(tracepoints::TracepointCollector::new(
            &settings.tracepoints,
        )));
    }
    if settings.user_probes.flag().is_some() {
        all.push(Box::new(functions::FunctionCollector {
            wanted: &settings.user_probes,
            has_calls: settings.calls.is_some(),
        }));
    }
    if settings.uring {
        all.push(Box::new(uring::UringCollector));
    }
    if settings.minor_faults || settings.major_faults {
        all.push(Box::new(faults::FaultCollector {
            minor: settings.minor_faults,
            major: settings.major_faults,
            has_few_stacks: settings.few_fault_stacks,
        }));
    }
    if let Some(sampling) = settings.samples_by_ebpf() {
        all.push(Box::new(samples::SampleCollector {
            sampling,
            target: sampled,
            has_stacks: settings.stacks != StackCapture::None,
        }));
    }
    if let Some(calls) = &settings.calls {
        all.push(Box::new(calls::CallCollector(calls)));
    }
    all
}
