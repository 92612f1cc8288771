//! Chooses the engine from a run's needs, its targets and the machine's abilities. This is a pure
//! function: `engines.rs` gathers the facts and acts on the choice.

#[cfg(test)]
mod tests;

use rtrace_capture::{CaptureSettings, EngineChoice, Follow, StackCapture, Targets};

/// The part of the capture settings that the choice depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineNeeds {
    pub asked: EngineChoice,
    /// The first flag given that only eBPF can serve, if any.
    pub ebpf_flag: Option<&'static str>,
    /// The flag that sends samples through perf's own ring buffers even when eBPF is used, if any.
    pub perf_flag: Option<&'static str>,
    pub has_samples: bool,
    /// The user did not ask for the samples.
    pub samples_are_optional: bool,
    /// The sampled event is a tracepoint, whose hits come in bursts.
    pub samples_a_tracepoint: bool,
    /// Nothing but samples is wanted.
    pub only_samples: bool,
    /// If eBPF is unavailable, capture only samples instead of failing.
    pub samples_suffice: bool,
    pub has_stacks: bool,
    pub has_probes: bool,
    pub has_current_tasks: bool,
    pub names_faults: bool,
}

/// What the machine and the targets' processes can do.
#[derive(Clone, Copy, Debug)]
pub struct MachineAbilities {
    /// True until loading the eBPF programs has failed: only trying can tell.
    pub has_ebpf: bool,
    /// The kernel lets an eBPF program read a task's memory safely from a sample's interrupt.
    pub samples_read_memory: bool,
    /// A target may run an interpreter whose frames only an eBPF program can walk.
    pub may_run_interpreter: bool,
    /// The command is set-uid or set-gid, so the kernel takes inherited perf events off it.
    pub command_gains_privilege: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Choice {
    /// Perf events alone. `drops_other_sources` means that more than samples was wanted.
    Perf {
        drops_other_sources: bool,
    },
    Ebpf(EbpfChoice),
    /// `is_fallback` means that the user did not ask for ptrace.
    Ptrace {
        is_fallback: bool,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct EbpfChoice {
    /// Only samples are wanted, and the run must look as it would with perf events alone.
    pub stands_in_for_perf: bool,
    /// The sampled event is opened on the command and inherited, so it interrupts no other task.
    pub is_inherited: bool,
    pub beside: PerfBeside,
}

/// The records that perf events write in addition to those of the eBPF programs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PerfBeside {
    Nothing,
    Mappings,
    /// Samples and mappings.
    Samples,
}

/// Why no engine can capture the run. A variant's string is the flag to name in the error.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum NoEngine {
    /// The flag needs perf's own samples, and perf cannot tell these targets from other tasks.
    BeyondPerf(&'static str),
    /// The flag needs eBPF, and ptrace was asked for.
    BeyondPtrace(&'static str),
    /// The flag needs eBPF, which did not load.
    NeedsEbpf(&'static str),
    /// eBPF did not load, and no other engine is allowed.
    EbpfFailed,
    /// eBPF did not load, and ptrace would stop a running process without the user's consent.
    MayNotAttach,
}

impl EngineNeeds {
    pub fn of(settings: &CaptureSettings) -> Self {
        let ebpf_flags = [
            (settings.waits, settings.waits_flag.unwrap_or("--sched")),
            (settings.minor_faults || settings.major_faults, "--faults"),
            (settings.uring, "--uring"),
            (settings.guests, "--guest"),
            (!settings.tracepoints.is_empty(), "a tracepoint"),
        ];
        let (samples, probe_flag) = (settings.samples.as_ref(), settings.user_probes.flag());
        Self {
            asked: settings.engine,
            ebpf_flag: first_given(ebpf_flags).or(probe_flag),
            perf_flag: settings.flag_needing_perf_samples(),
            has_samples: samples.is_some(),
            samples_are_optional: settings.samples_are_optional,
            samples_a_tracepoint: samples.is_some_and(|it| it.event.is_tracepoint()),
            only_samples: settings.only_samples,
            samples_suffice: settings.samples_suffice,
            has_stacks: settings.stacks != StackCapture::None,
            has_probes: probe_flag.is_some(),
            has_current_tasks: settings.current_tasks,
            names_faults: settings.names_faults,
        }
    }
}

/// Whether perf events can tell these targets from other tasks, without eBPF.
pub fn is_within_perfs_reach(targets: &Targets) -> bool {
    targets.everything || !targets.is_system_wide() && targets.follow == Follow::Children
}

pub fn choose(
    needs: EngineNeeds,
    targets: &Targets,
    machine: MachineAbilities,
) -> Result<Choice, NoEngine> {
    let is_in_reach = is_within_perfs_reach(targets);
    if let Some(flag) = needs.perf_flag.filter(|_| !is_in_reach) {
        return Err(NoEngine::BeyondPerf(flag));
    }
    let is_ptrace = needs.asked == EngineChoice::Ptrace;
    let may_use_ebpf = machine.has_ebpf && !is_ptrace;
    if needs.only_samples && is_in_reach {
        // In perf's ring buffer each sample takes as much space as the largest stack, so a burst of
        // tracepoint hits overflows it.
        let ebpf_is_better = (machine.may_run_interpreter || needs.samples_a_tracepoint)
            && needs.has_stacks
            && needs.perf_flag.is_none()
            && machine.samples_read_memory;
        if !(may_use_ebpf && ebpf_is_better) {
            return Ok(Choice::Perf {
                drops_other_sources: false,
            });
        }
    }
    if may_use_ebpf {
        return Ok(Choice::Ebpf(with_ebpf(needs, targets, machine)));
    }
    if needs.samples_suffice && is_in_reach {
        return Ok(Choice::Perf {
            drops_other_sources: true,
        });
    }
    match (needs.asked, beyond_ptrace(needs, targets)) {
        (EngineChoice::Ebpf, _) => Err(NoEngine::EbpfFailed),
        (EngineChoice::Ptrace, Some(flag)) => Err(NoEngine::BeyondPtrace(flag)),
        (EngineChoice::Auto { .. }, Some(flag)) => Err(NoEngine::NeedsEbpf(flag)),
        (
            EngineChoice::Auto {
                may_attach: false, ..
            },
            None,
        ) if !targets.is_command() => Err(NoEngine::MayNotAttach),
        (_, None) => Ok(Choice::Ptrace {
            is_fallback: !is_ptrace,
        }),
    }
}

fn with_ebpf(needs: EngineNeeds, targets: &Targets, machine: MachineAbilities) -> EbpfChoice {
    let loses_events = targets.is_command() && machine.command_gains_privilege;
    let is_like_perf = !loses_events && !needs.samples_a_tracepoint;
    // An inherited clock is set and cancelled at each of the target's context switches, and is lost
    // at a set-uid exec.
    let is_inherited = targets.is_command() && is_like_perf && !needs.samples_are_optional;
    EbpfChoice {
        stands_in_for_perf: needs.only_samples && is_within_perfs_reach(targets) && is_like_perf,
        is_inherited,
        beside: if needs.perf_flag.is_some() {
            PerfBeside::Samples
        // The mapping event also shows when the kernel removes inherited events from a task.
        } else if needs.has_stacks
            || needs.has_probes
            || needs.has_current_tasks
            || needs.names_faults
            || is_inherited && needs.has_samples
        {
            PerfBeside::Mappings
        } else {
            PerfBeside::Nothing
        },
    }
}

/// The flag that asks for something that ptrace cannot do, if any does.
fn beyond_ptrace(needs: EngineNeeds, targets: &Targets) -> Option<&'static str> {
    let of_targets = first_given([
        (targets.everything, "-a"),
        (!targets.names.is_empty(), "--comm"),
        (!targets.cgroups.is_empty(), "--cgroup"),
        (!targets.containers.is_empty(), "--container"),
    ]);
    let samples_alone = needs.has_samples && targets.follow != Follow::Children;
    of_targets
        .or(needs.ebpf_flag)
        .or(samples_alone.then_some("sampling with --no-follow"))
}

fn first_given<const N: usize>(flags: [(bool, &'static str); N]) -> Option<&'static str> {
    flags
        .into_iter()
        .find_map(|(is_given, flag)| is_given.then_some(flag))
}
