//! `rtrace CMD` and `rtrace -p PID`.

pub mod flags;

use anyhow::Result;

use self::flags::TraceSettings;
use super::{
    flags::{
        capture::{Faults, tracepoints},
        guest::capture_exits,
        perfs,
        view::{FormatName, View},
    },
    view,
};
use rtrace_analysis::{rate_limit::RateLimit, requests};
use rtrace_capture::{
    BLOCKED_AFTER, CallCapture, CaptureSettings, Inspection, StackCapture, Tallying, UserProbes,
};
use rtrace_decode::EventDecoder;
use rtrace_kernel::{perf::Sampling, processes, terminal, threads::usable_cpus};
use rtrace_model::{
    CallOutcome, Detail, EventSink, Nanos, Pid, Sources, StopTrace, failure,
    failure::{Failure, warn},
};
use rtrace_session::{RunScope, Session, SessionOutcome, begin_run, tell_shortfalls};
use rtrace_writer::destination::{OutputName, Stalled};

const USUAL_FREQUENCY: u64 = 99;
/// `--why` finds the stack of a wait, and whom it is for, once it has lasted this long.
const LOOKED_INTO_AFTER: Nanos = Nanos(50_000_000);

pub fn run(trace: &TraceSettings) -> Result<u8> {
    let view = &trace.view;
    let scope = RunScope {
        targets: trace.targets.clone(),
        launch: trace.launch.clone(),
        timeout: trace.timeout,
        reopens: matches!(view.place, OutputName::File { .. }) && !view.split,
        ..RunScope::default()
    };
    let session = Session::open(scope, &settings(trace)?);
    let mut session = session
        .inspect_err(|error| write_empty_trace(view, error))
        .map_err(|error| perfs::explain_missing(trace.launch.as_ref(), error))?;
    let run = session.begin_run();
    let sink = view::open(view, &run, &session.requests(), |output| {
        session.hide_readers_of(output)
    })?;
    // Half of the machine is left to the target.
    let helpers = (usable_cpus() / 2).saturating_sub(1);
    let mut decoder = EventDecoder::new(&run, view.detail.clone(), sink).with_helpers(helpers);
    // Asked now, since ptrace is about to stop them all.
    let mut stopped = trace.targets.pids.clone();
    stopped.retain(|pid| processes::is_stopped(*pid));
    let is_told = !view.quiet && !trace.is_strace;
    let left_out = is_told.then(|| trace.targets.children_left_out()).flatten();
    let outcome = session.feed(&mut decoder, || {
        announce(trace, &stopped);
        left_out.iter().for_each(warn);
    })?;
    let status = conclude(trace, &outcome)?;
    // As strace does, so that its caller sees what it would without a tracer.
    if let Some(signal) = outcome
        .fatal_signal()
        .filter(|it| trace.is_strace && i32::from(status) == 128 + it)
    {
        terminal::die_by(signal);
    }
    Ok(status)
}

/// A command that cannot be run still gives a whole stream, to a reader that waits for its `end`.
fn write_empty_trace(view: &View, error: &anyhow::Error) {
    if view.format == FormatName::Json && matches!(failure::status(error), 126 | 127) {
        let run = begin_run(Sources::default(), Vec::new());
        // The command's failure is the one to report.
        _ = view::open(view, &run, &Default::default(), |_| Ok(()))
            .and_then(|mut sink| sink.finish(run.began, run.wall));
    }
}

fn settings(trace: &TraceSettings) -> Result<CaptureSettings> {
    let view = &trace.view;
    let sampled = |(name, rate): &(Option<String>, _)| {
        Sampling::choose(name.as_deref(), *rate, USUAL_FREQUENCY)
    };
    let has_accounts = view.has_accounts() && trace.waits;
    let shows_events = !view.why
        && !view.tree
        && !view.requests
        && view.summary.is_none_or(|summary| !summary.only);
    let mut settings = CaptureSettings {
        engine: trace.engine.choice(trace.is_strace, view.quiet)?,
        seccomp_bpf: trace.engine.seccomp_bpf,
        injections: trace
            .engine
            .injections(trace.syscalls.then_some(&view.filter), &view.detail)?,
        only_samples: false,
        only_processes: view.tree,
        command_lines: (has_accounts || view.tree) && !view.hides_data,
        cpu_times: view.tree,
        calls: trace.syscalls.then(|| match view.requests {
            true => calls_for_requests(view, has_accounts),
            false => calls(view, shows_events),
        }),
        signals: if (trace.syscalls || view.filter.has_only_tracepoints()) && shows_events {
            view.filter.signals
        } else {
            0
        },
        waits: trace.waits,
        uring: trace.uring,
        user_probes: UserProbes {
            nesting: shows_events
                && view.format != FormatName::Json
                && view.filter.shortest.0 == 0
                && view.flight.is_none(),
            shortest: view.filter.shortest,
            tally: tallying(view),
            ..trace.user_probes.clone()
        },
        tracepoints: tracepoints(&view.filter.tracepoints)?,
        minor_faults: trace.faults.is_some_and(Faults::has_minor),
        major_faults: trace.faults.is_some_and(Faults::has_major),
        samples: trace.samples.as_ref().map(sampled).transpose()?,
        stacks: if trace.stacks && (shows_events || view.has_accounts()) {
            StackCapture::All
        } else if view.why && !trace.targets.is_system_wide() {
            StackCapture::Blocked
        } else {
            StackCapture::None
        },
        inspection: has_accounts.then_some(Inspection::Waits),
        debuginfod: trace.debuginfod,
        interpreter_frames: trace.interpreter_frames,
        buffer: trace.buffer,
        spool: trace.spool,
        debug: trace.debug,
        guest_symbols: trace.guest.symbols.clone(),
        ..CaptureSettings::default()
    };
    if trace.guest.is_apart {
        capture_exits(&mut settings)?;
    }
    Ok(settings)
}

fn tallying(view: &View) -> Option<Tallying> {
    let summary = view.summary.filter(|_| view.filter.needs_no_decoding())?;
    Some(Tallying {
        by_thread: summary.by_thread,
        only: summary.only,
        interval: summary.interval,
    })
}

fn calls_for_requests(view: &View, has_accounts: bool) -> CallCapture {
    CallCapture {
        blocked: has_accounts,
        blocked_after: LOOKED_INTO_AFTER,
        ..CallCapture::new(&view.detail, &|name| {
            has_accounts || requests::needs_call(name)
        })
    }
}

fn calls(view: &View, shows_events: bool) -> CallCapture {
    let filter = &view.filter;
    let mut detail: Detail = view.detail.clone();

    if !shows_events {
        detail.string_limit = 0;
        detail.capture_nothing = !view.why && filter.needs_no_decoding();
    }
    let hides = |outcome| !filter.outcomes.contains(&outcome);
    CallCapture {
        sites: view.look.sites,
        blocked: view.why
            || shows_events && !hides(CallOutcome::Unfinished) && filter.errors.is_empty(),
        blocked_after: if view.why {
            LOOKED_INTO_AFTER
        } else {
            BLOCKED_AFTER
        },
        hide_failed: hides(CallOutcome::Failed),
        hide_successful: hides(CallOutcome::Succeeded) || !filter.errors.is_empty(),
        errors: filter.errors.iter().map(|errno| errno.0).collect(),
        shortest: filter.shortest,
        tally: tallying(view),
        ..CallCapture::new(&detail, &|name| filter.wants(name))
    }
}

fn announce(trace: &TraceSettings, stopped: &[Pid]) {
    trace.view.hint.iter().for_each(warn);
    if !trace.view.quiet && trace.view.format != FormatName::Json && !trace.targets.is_command() {
        let pids: Vec<String> = trace.targets.pids.iter().map(ToString::to_string).collect();
        warn(if pids.is_empty() {
            "attached".to_owned()
        } else {
            format!("attached to {}", pids.join(", "))
        });
        // It makes no call, and so would pass for one that computes.
        for pid in stopped {
            warn(format_args!("{pid} is stopped, by a signal or a debugger"));
        }
    }
}

/// Says what the output itself could not, and waits for a command that has outlived its trace.
fn conclude(trace: &TraceSettings, outcome: &SessionOutcome) -> Result<u8> {
    let is_standard = matches!(trace.view.place, OutputName::Stdout | OutputName::Stderr);
    let mut failure = None;
    match &outcome.stopped {
        // After `| head` there is nothing to say, unless we are about to wait in silence.
        Ok(Some(StopTrace::ReaderGone)) if outcome.has_running_command() || !is_standard => {
            warn(format_args!(
                "{}, so the trace ends here",
                StopTrace::ReaderGone
            ));
        }
        Ok(_) => {}
        // To tell of it would stall us too.
        Err(error) if error.is::<Stalled>() && trace.view.place == OutputName::Stderr => {}
        Err(error) if error.is::<Stalled>() => warn(error),
        Err(error) => {
            warn(failure::describe(error));
            failure = Some(failure::status(error));
        }
    }
    let status = outcome.wait_for_command();
    let mut shortfalls = outcome.shortfalls("a larger --spool, a filter, or -c");
    if let dropped @ 1.. = trace.view.rate_limit.as_ref().map_or(0, RateLimit::dropped) {
        let loss = Failure::new(format!("{dropped} events were lost"));
        shortfalls.push(loss.remedy("a higher --rate-limit, a filter, or -c"));
    }
    if failure.is_none() && (trace.fail_on_loss || !is_standard) {
        tell_shortfalls(shortfalls, trace.fail_on_loss)?;
    }
    Ok(failure.unwrap_or(status))
}
