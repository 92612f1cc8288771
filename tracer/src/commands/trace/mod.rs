//! `rtrace CMD` and `rtrace -p PID`.

pub mod flags;

use std::os::fd::BorrowedFd;

use anyhow::Result;

use self::flags::TraceSettings;
use super::flags::{
    capture::{Faults, tracepoints},
    guest::capture_exits,
    symbols::check_symbol_flags,
    unsupported_perf,
};
use rtrace_analysis::selection::Selection;
use rtrace_capture::{CaptureSettings, StackCapture};
use rtrace_decode::EventDecoder;
use rtrace_kernel::{perf::Sampling, processes, terminal, threads::usable_cpus};
use rtrace_model::{
    Controls, EventSink, Notice, Pid, Run, Sources, StopTrace,
    failure::{self, warn},
};
use rtrace_reports::{FormatName, Output, Report, Setup};
use rtrace_session::{RunScope, Session, SessionOutcome, begin_run, tell_shortfalls};
use rtrace_writer::destination::{OutputName, Stalled};

pub fn run(mut trace: TraceSettings) -> Result<u8> {
    let settings = capture_settings(&mut trace)?;
    let (trace, view) = (&trace, &trace.view);
    let scope = RunScope {
        targets: trace.targets.clone(),
        launch: trace.launch.clone(),
        timeout: trace.timeout,
        reopens: matches!(view.place, OutputName::File { .. }) && !view.split,
        ..RunScope::default()
    };
    let session = Session::open(scope, &settings);
    let mut session = session
        .inspect_err(|error| write_empty_trace(trace, error))
        .map_err(|error| unsupported_perf::explain_missing(trace.launch.as_ref(), error))?;
    let run = session.begin_run();
    let sink = open_report(trace, &run, &session.controls(), |output| {
        if view.can_be_delayed() {
            session.allow_delay(output);
        }
        session.hide_readers_of(output)
    })?;
    // Leave half of the CPUs to the tracees.
    let workers = (usable_cpus() / 2).saturating_sub(1);
    let mut decoder = EventDecoder::new(&run, view.detail.clone(), sink).with_workers(workers);
    // Find the stopped processes first, because attaching with ptrace stops them all.
    let mut stopped = trace.targets.pids.clone();
    stopped.retain(|pid| processes::is_stopped(*pid));
    let left_out = trace.targets.children_left_out();
    let outcome = session.feed(&mut decoder, || {
        announce(trace, &stopped);
        if let Some(notice) = left_out {
            notice.raise_unless_quiet(view.quiet || trace.is_strace);
        }
    })?;
    let status = conclude(trace, &outcome)?;
    // Like strace, die by the signal that killed the command, so that the parent sees the same wait
    // status as without a tracer.
    if let Some(signal) = outcome
        .fatal_signal()
        .filter(|it| trace.is_strace && i32::from(status) == 128 + it)
    {
        terminal::die_by(signal);
    }
    Ok(status)
}

fn open_report(
    trace: &TraceSettings,
    run: &Run,
    controls: &Controls,
    opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
) -> Result<Box<dyn EventSink>> {
    let output = Output::open(&trace.view, run, controls, opened)?;
    let setup = Setup {
        view: &trace.view,
        run,
        controls,
        selection: Selection::default(),
    };
    Ok((trace.report.open)(setup, output))
}

/// Writes a complete but empty JSON stream if the command could not be run, because a consumer may
/// be waiting for the `end` line.
fn write_empty_trace(trace: &TraceSettings, error: &anyhow::Error) {
    if trace.view.format == FormatName::Json && matches!(failure::status(error), 126 | 127) {
        let run = begin_run(Sources::default(), Vec::new());
        // Ignore errors here: the failure to run the command is the one to report.
        _ = open_report(trace, &run, &Controls::default(), |_| Ok(()))
            .and_then(|mut sink| sink.finish(run.began, run.wall));
    }
}

/// The capture settings that the flags ask for, plus those that the report needs.
fn capture_settings(trace: &mut TraceSettings) -> Result<CaptureSettings> {
    let view = &mut trace.view;
    let sampled = |(name, rate): &(Option<String>, _)| {
        Sampling::choose(name.as_deref(), *rate, Report::SAMPLE_FREQUENCY)
    };
    let mut settings = CaptureSettings {
        engine: trace.engine.choice(trace.is_strace, view.quiet)?,
        seccomp_bpf: trace.engine.seccomp_bpf,
        waits: trace.waits,
        uring: trace.uring,
        user_probes: trace.user_probes.clone(),
        tracepoints: tracepoints(&view.filter.tracepoints)?,
        minor_faults: trace.faults.is_some_and(Faults::has_minor),
        major_faults: trace.faults.is_some_and(Faults::has_major),
        samples: trace.samples.as_ref().map(sampled).transpose()?,
        stacks: if trace.stacks {
            StackCapture::All
        } else {
            StackCapture::None
        },
        debuginfod: trace.debuginfod,
        interpreter_frames: trace.interpreter_frames,
        buffer: trace.buffer,
        spool: trace.spool,
        debug: trace.debug,
        guest_symbols: trace.guest.symbols.clone(),
        ..CaptureSettings::default()
    };
    trace
        .report
        .complete_capture(&mut settings, view, &trace.targets, trace.syscalls)?;
    settings.picks_by_content = !view.filter.paths.is_empty() || view.detail.socket_limit > 0;
    check_symbol_flags(&settings, "-k")?;
    let traced = settings.calls.is_some().then_some(&view.filter);
    settings.injections = trace.engine.injections(traced, &view.detail)?;
    if trace.guest.is_apart {
        capture_exits(&mut settings)?;
    }
    Ok(settings)
}

fn announce(trace: &TraceSettings, stopped: &[Pid]) {
    trace.view.hint.iter().cloned().for_each(Notice::raise);
    let is_quiet = trace.view.quiet || trace.view.format == FormatName::Json;
    if !is_quiet && !trace.targets.is_command() {
        let pids: Vec<String> = trace.targets.pids.iter().map(ToString::to_string).collect();
        warn(if pids.is_empty() {
            "attached".to_owned()
        } else {
            format!("attached to {}", pids.join(", "))
        });
    }
    // A stopped process makes no syscalls, so without this notice it would seem to be computing.
    for pid in stopped {
        let message = format!("{pid} is stopped, by a signal or a debugger");
        Notice::new("target_stopped", message).raise_unless_quiet(is_quiet);
    }
}

/// Reports errors and losses that the output could not show, waits for the command if it is still
/// running, and returns the exit status.
fn conclude(trace: &TraceSettings, outcome: &SessionOutcome) -> Result<u8> {
    let is_standard = matches!(trace.view.place, OutputName::Stdout | OutputName::Stderr);
    let mut failure = None;
    match &outcome.stopped {
        // A closed pipe, as after `| head`, needs no message, unless rtrace is about to wait
        // silently for the command.
        Ok(Some(StopTrace::ReaderGone)) if outcome.has_running_command() || !is_standard => {
            warn(format_args!(
                "{}, so the trace ends here",
                StopTrace::ReaderGone
            ));
        }
        Ok(_) => {}
        // stderr is what stalled, so a warning would block too.
        Err(error) if error.is::<Stalled>() && trace.view.place == OutputName::Stderr => {}
        Err(error) if error.is::<Stalled>() => warn(error),
        Err(error) => {
            warn(failure::describe(error));
            failure = Some(failure::status(error));
        }
    }
    let status = outcome.wait_for_command();
    let shortfalls = outcome.shortfalls("a larger --spool, a filter, or -c");
    if failure.is_none() && (trace.fail_on_loss || !is_standard) {
        tell_shortfalls(shortfalls, trace.fail_on_loss)?;
    }
    Ok(failure.unwrap_or(status))
}
