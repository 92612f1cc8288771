//! `rtrace doctor`: checks which features work on this machine.

use std::{env, io::Write};

use anyhow::Result;

use rtrace_capture::{CallCapture, CaptureSettings, EngineChoice, StackCapture};
use rtrace_kernel::{checkup, launch::Launch, perf::Sampling};
use rtrace_model::{
    Detail,
    failure::{describe, printable},
};
use rtrace_session::{RunScope, Session};
use rtrace_writer::destination::print;

/// Exits with 0 if tracing with eBPF works, and 1 if it does not.
pub fn run() -> Result<u8> {
    let mut findings = checkup::for_tracing();
    if findings.iter().all(|(_, found)| found.is_ok()) {
        findings.push(("eBPF programs", load_programs()));
    }
    let traces = findings.iter().all(|(_, found)| found.is_ok());
    let (ptrace, sampling) = (attach_ptrace(), open_samples());
    let (has_ptrace, samples) = (ptrace.is_ok(), sampling.is_ok());
    findings.push(("ptrace", ptrace));
    findings.extend(checkup::for_profiling(sampling));
    print(|out| {
        for (name, found) in &findings {
            let (mark, text) = match found {
                Ok(text) => ("ok", text.clone()),
                Err(error) => ("NO", describe(error)),
            };
            let text = printable(&text).replace("; try: ", &format!("\n{:25}try: ", ""));
            writeln!(out, "{mark}  {name:<20} {text}")?;
        }
        let conclusion = match (traces, samples) {
            (false, true) if has_ptrace => {
                "eBPF does not work here, but syscalls can be traced with ptrace. `rtrace stat` and `rtrace record` work on your own commands."
            }
            (false, false) if has_ptrace => {
                "Neither eBPF nor sampling works here, but syscalls can be traced with ptrace."
            }
            (true, true) => "Tracing, sampling and counting work here.",
            (true, false) => "Tracing works here, but sampling and counting do not.",
            (false, true) => {
                "Tracing does not work here. `rtrace stat` and `rtrace record` work on your own commands."
            }
            (false, false) => {
                "Neither tracing nor sampling works here. Recordings can still be read."
            }
        };
        writeln!(out, "\n{conclusion}")
    })?;
    Ok(u8::from(!traces))
}

/// Loads and attaches the eBPF programs. A security module or the verifier can reject them even if
/// every other check passes.
fn load_programs() -> Result<String> {
    let settings = CaptureSettings {
        calls: Some(CallCapture::new(&Detail::default(), &|_| true)),
        ..CaptureSettings::default()
    };
    Session::open(RunScope::default(), &settings)?;
    Ok("load and attach".into())
}

/// Opens a session on a command that is held before its exec, and never runs.
fn on_held_command(settings: &CaptureSettings) -> Result<()> {
    let argv = vec![env::current_exe().unwrap_or("/bin/sh".into()).into()];
    let launch = Some(Launch {
        argv,
        ..Launch::default()
    });
    Session::open(
        RunScope {
            launch,
            ..RunScope::default()
        },
        settings,
    )
    .map(drop)
}

fn attach_ptrace() -> Result<String> {
    on_held_command(&CaptureSettings {
        engine: EngineChoice::Ptrace,
        ..CaptureSettings::default()
    })?;
    Ok("attaches to a command".into())
}

/// Opens sampling events in the way that `record` does.
fn open_samples() -> Result<String> {
    let sampling = Sampling::choose(None, None, 99)?;
    let found = format!("with {}", sampling.event.name);
    on_held_command(&CaptureSettings {
        samples: Some(sampling),
        only_samples: true,
        stacks: StackCapture::Samples,
        ..CaptureSettings::default()
    })?;
    Ok(found)
}
