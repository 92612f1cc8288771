//! The errors for a run that no engine can capture.

use anyhow::Error;

use crate::choice::NoEngine;
use rtrace_capture::CaptureSettings;
use rtrace_kernel::ebpf::requirements::SUDO_LINE;
use rtrace_model::failure::{self, Failure};

/// `load_error` is why the eBPF programs did not load, if they were tried.
pub fn error(why: NoEngine, settings: &CaptureSettings, load_error: Option<Error>) -> Error {
    let cause = || load_error.unwrap_or_else(|| Error::msg("eBPF is not available"));
    match why {
        NoEngine::BeyondPerf(flag) => Failure::usage(format!(
            "sampling with {flag} works only on a command, -p or -a, with children followed"
        ))
        .remedy("-p PID")
        .into(),
        NoEngine::BeyondPtrace(flag) if settings.injections.calls.is_empty() => Failure::usage(
            format!("{flag} needs eBPF, and cannot be used with --engine ptrace"),
        )
        .remedy(format!("without --engine: {SUDO_LINE}"))
        .into(),
        NoEngine::BeyondPtrace(flag) => {
            Failure::usage(format!("{flag} needs eBPF, and injection needs ptrace"))
                .remedy("one run for each")
                .into()
        }
        NoEngine::NeedsEbpf(flag) => cause().context(format!("{flag} needs eBPF")),
        NoEngine::EbpfFailed => cause(),
        NoEngine::MayNotAttach => {
            let cause = cause();
            let other = failure::remedy(&cause).map_or(String::new(), |it| format!("; or {it}"));
            let remedy = format!("--engine ptrace, which stops the process at each call{other}");
            cause.context(Failure::new("cannot attach").remedy(remedy))
        }
    }
}
