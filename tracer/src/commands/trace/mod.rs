//! `rtrace CMD` and `rtrace -p PID`.

pub mod flags;

use anyhow::Result;

use super::{
    flags::view::{FormatName, View},
    trace::flags::{Faults, Trace},
    view,
};
use crate::{
    analysis::rate_limit::RateLimit,
    capture::ebpf::{self as live, CallCapture, Live, Outcome, Settings, StackCapture, Tallying},
    decode::EventDecoder,
    failure::{self, Failure, warn},
    kernel::{launch::Launch, perf::sampling_event, processes},
    model::{CallOutcome, EventSink, StopTrace},
    stacks::Unwinder,
    syscall::{self, Detail},
    writer::destination::{OutputName, Stalled},
};

pub fn run(trace: &Trace) -> Result<u8> {
    let command = trace.launch.as_ref().map(Launch::hold).transpose();
    let command = command.inspect_err(|error| write_empty_trace(&trace.view, error))?;
    let settings = settings(trace)?;
    let has_stacks = settings.stacks != StackCapture::None;
    let mut live = Live::load(settings, command)?;
    let run = live.begin_run();
    let sink = view::open(&trace.view, &run, &live.requests.clone(), |output| {
        live.hide_readers_of(output)
    })?;
    let timeline = EventDecoder::new(&run, trace.view.detail.clone(), sink);
    let outcome = live.feed(&mut Unwinder::live(has_stacks, timeline), || {
        announce(trace)
    })?;
    conclude(trace, outcome)
}

/// A command that cannot be run still gives a whole stream, to a reader that waits for its `end`.
fn write_empty_trace(view: &View, error: &anyhow::Error) {
    if view.format == FormatName::Json && matches!(failure::status(error), 126 | 127) {
        let run = live::begin_run(None);
        // The command's failure is the one to report.
        _ = view::open(view, &run, &Default::default(), |_| Ok(()))
            .and_then(|mut sink| sink.finish(run.began, run.wall));
    }
}

fn settings(trace: &Trace) -> Result<Settings> {
    let view = &trace.view;
    let sampled = |(name, rate): &(Option<String>, _)| {
        anyhow::Ok((sampling_event(name.as_deref(), *rate)?, *rate))
    };
    let shows_events = !view.why && view.summary.is_none_or(|summary| !summary.only);
    Ok(Settings {
        targets: trace.targets.clone(),
        calls: trace.syscalls.then(|| calls(view, shows_events)),
        signals: if trace.syscalls && shows_events {
            view.filter.signals
        } else {
            0
        },
        waits: trace.waits,
        uring: trace.uring,
        minor_faults: matches!(trace.faults, Some(Faults::All | Faults::Minor)),
        major_faults: matches!(trace.faults, Some(Faults::All | Faults::Major)),
        samples: trace.samples.as_ref().map(sampled).transpose()?,
        stacks: if trace.stacks && shows_events {
            StackCapture::All
        } else {
            StackCapture::None
        },
        buffer: trace.buffer,
        spool: trace.spool,
        timeout: trace.timeout,
        reopens: matches!(view.place, OutputName::File { .. }) && !view.split,
        debug: trace.debug,
    })
}

fn calls(view: &View, shows_events: bool) -> CallCapture {
    let filter = &view.filter;
    let mut detail: Detail = view.detail.clone();
    let tally = view
        .summary
        .filter(|_| filter.needs_no_decoding())
        .map(|summary| Tallying {
            by_thread: summary.by_thread,
            only: summary.only,
            interval: summary.interval,
        });
    if !shows_events {
        detail.string_limit = 0;
        detail.capture_nothing = !view.why && filter.needs_no_decoding();
    }
    let hides = |outcome| !filter.outcomes.contains(&outcome);
    CallCapture {
        describes: detail.descriptors != syscall::Descriptors::Off,
        environment: detail.verbose,
        sites: view.look.sites,
        blocked: shows_events && !hides(CallOutcome::Unfinished) && filter.errors.is_empty(),
        hide_failed: hides(CallOutcome::Failed),
        hide_successful: hides(CallOutcome::Succeeded) || !filter.errors.is_empty(),
        errors: filter.errors.iter().map(|errno| errno.0).collect(),
        shortest: filter.shortest,
        tally,
        plans: syscall::plans(&detail, &|row| filter.wants(row.map(|row| row.name))),
    }
}

fn announce(trace: &Trace) {
    trace.view.hint.iter().for_each(warn);
    if !trace.view.quiet && trace.view.format != FormatName::Json && !trace.targets.is_command() {
        let pids: Vec<String> = trace.targets.pids.iter().map(ToString::to_string).collect();
        warn(if pids.is_empty() {
            "attached".to_owned()
        } else {
            format!("attached to {}", pids.join(", "))
        });
        // It makes no call, and so would pass for one that computes.
        for pid in trace
            .targets
            .pids
            .iter()
            .filter(|pid| processes::is_stopped(**pid))
        {
            warn(format_args!("{pid} is stopped, by a signal or a debugger"));
        }
    }
}

/// Says what the output itself could not, and waits for a command that has outlived its trace.
fn conclude(trace: &Trace, outcome: Outcome) -> Result<u8> {
    let Outcome {
        stopped,
        status,
        running,
        lost,
    } = outcome;
    let is_standard = matches!(trace.view.place, OutputName::Stdout | OutputName::Stderr);
    let mut failure = None;
    match stopped {
        // After `| head` there is nothing to say, unless we are about to wait in silence.
        Ok(Some(StopTrace::ReaderGone)) if running.is_some() || !is_standard => {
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
            warn(failure::describe(&error));
            failure = Some(failure::status(&error));
        }
    }
    let status = match running {
        Some(command) => live::wait_untraced(command)?,
        None => status,
    };
    let dropped = trace.view.rate_limit.as_ref().map_or(0, RateLimit::dropped);
    if lost + dropped != 0 && failure.is_none() {
        let loss =
            Failure::new(format!("{} events were lost", lost + dropped)).remedy(match lost {
                0 => "a higher --rate-limit, a filter, or -c",
                _ => "a larger --buffer or --spool, a filter, or -c",
            });
        if trace.fail_on_loss {
            return Err(loss.into());
        } else if !is_standard {
            warn(failure::describe(&loss.into()));
        }
    }
    Ok(failure.unwrap_or(status))
}
