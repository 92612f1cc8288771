//! Whether ptrace may stand in for eBPF, and what the user is told of that.

use anyhow::{Result, bail};

use rtrace_capture::{CaptureSettings, EngineChoice, Follow, Targets};
use rtrace_kernel::ebpf::requirements::{SUDO_LINE, Unavailable};
use rtrace_model::{
    failure,
    failure::{Failure, warn},
};

/// The flag that asks for something that ptrace cannot do, if any does.
fn beyond_ptrace(settings: &CaptureSettings, targets: &Targets) -> Option<&'static str> {
    let has_faults = settings.minor_faults || settings.major_faults;
    let needs = [
        (targets.everything, "-a"),
        (!targets.names.is_empty(), "--comm"),
        (!targets.cgroups.is_empty(), "--cgroup"),
        (!targets.containers.is_empty(), "--container"),
        (
            settings.waits && has_faults,
            "an account of time (--why, --requests, or --sched with --faults)",
        ),
        (settings.waits, "--sched"),
        (has_faults, "--faults"),
        (settings.uring, "--uring"),
        (settings.guests, "--guest"),
        (!settings.tracepoints.is_empty(), "a tracepoint"),
        (
            settings.samples.is_some() && targets.follow != Follow::Children,
            "sampling with --no-follow",
        ),
    ];
    needs
        .into_iter()
        .find_map(|(is_asked, flag)| is_asked.then_some(flag))
        .or(settings.user_probes.flag())
}

/// For a run that has asked for ptrace.
pub fn check_ptrace(settings: &CaptureSettings, targets: &Targets) -> Result<()> {
    let Some(flag) = beyond_ptrace(settings, targets) else {
        return Ok(());
    };
    bail!(match settings.injections.calls.is_empty() {
        true => Failure::usage(format!(
            "{flag} needs eBPF, and --engine ptrace was asked for"
        ))
        .remedy(format!("without --engine: {SUDO_LINE}")),
        false => Failure::usage(format!("{flag} needs eBPF, and injection needs ptrace"))
            .remedy("one run for each"),
    })
}

/// For a run whose eBPF programs did not load. It fails unless ptrace is to be used.
pub fn fall_back(
    error: anyhow::Error,
    settings: &CaptureSettings,
    targets: &Targets,
) -> Result<()> {
    let EngineChoice::Auto {
        may_attach,
        is_quiet,
    } = settings.engine
    else {
        return Err(error);
    };
    let Some(Unavailable) = error.downcast_ref() else {
        return Err(error);
    };
    if let Some(flag) = beyond_ptrace(settings, targets) {
        return Err(error.context(format!("{flag} needs eBPF")));
    }
    if !targets.is_command() && !may_attach {
        let remedy = failure::remedy(&error).map_or(String::new(), |it| format!("; or {it}"));
        return Err(error.context(Failure::new("cannot attach").remedy(format!(
            "--engine ptrace, which stops the process at each call{remedy}"
        ))));
    }
    if !is_quiet {
        warn(format_args!(
            "using ptrace, which adds 20 us or more to each call ({})",
            failure::cause(&error)
        ));
    }
    Ok(())
}
