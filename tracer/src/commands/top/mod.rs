//! `rtrace top`: a live view of the busiest functions, syscalls, files and threads.

pub mod flags;

use std::os::fd::AsFd;

use anyhow::Result;

use self::flags::TopFlags;
use rtrace_analysis::activity::ActivityMonitor;
use rtrace_capture::{CallCapture, CaptureSettings, Inspection, StackCapture};
use rtrace_decode::EventDecoder;
use rtrace_kernel::{
    launch::Launch,
    perf::{Rate, Sampling},
};
use rtrace_model::Detail;
use rtrace_session::{RunScope, Session};
use rtrace_tui::{screen::Screen, top, top::TopDisplay};
use rtrace_writer::destination::{Destination, OutputName};

const DEFAULT_FREQUENCY: u64 = 199;

pub fn run(top: TopFlags) -> Result<u8> {
    let full_screen = !top.plain && Screen::is_available();
    let mut scope = RunScope {
        targets: top.targets.settle(),
        launch: top.launch.settle().map(|launch| Launch {
            stdout_to_stderr: !full_screen,
            ..launch
        }),
        timeout: top.timeout,
        owns_terminal: full_screen,
        ..RunScope::default()
    };
    scope.targets.everything |= scope.targets.is_command() && scope.launch.is_none();
    let sampling = Sampling::choose(
        top.event.as_deref(),
        top.freq.map(Rate::Frequency),
        DEFAULT_FREQUENCY,
    )?;
    let mut title = format!("{}, sampling {}", scope.describe(), sampling.event.name);
    let guest = top.guest.detail()?;
    let detail = Detail::default().for_waits();
    let settings = CaptureSettings {
        calls: (!top.no_syscalls).then(|| CallCapture {
            blocked: true,
            ..CallCapture::new(&detail, &|_| true)
        }),
        inspection: (!top.no_syscalls).then_some(Inspection::Polls),
        waits: true,
        minor_faults: true,
        major_faults: true,
        samples: Some(sampling),
        samples_suffice: !top.call_stacks && !guest.is_apart,
        guests: guest.is_apart,
        guest_symbols: guest.symbols,
        stacks: if top.call_stacks {
            StackCapture::All
        } else {
            StackCapture::Samples
        },
        debuginfod: top.symbols.sources.debuginfod,
        interpreter_frames: top.symbols.interpreter_frames,
        // No spool: a view that falls behind is not live, so it is better to lose events and say
        // so.
        spool: 0,
        ..CaptureSettings::default()
    };
    let left_out = scope.targets.children_left_out();
    let mut session = Session::open(scope, &settings)?;
    let has_only_functions = session.has_dropped_sources();
    if has_only_functions {
        title += "; only functions, without eBPF";
    }
    if let Some(notice) = left_out {
        notice.raise();
        // The full-screen view will cover the notice, so repeat it in the title.
        title += "; without existing children (--descendants)";
    }
    let stdout = Destination::open(&OutputName::Stdout, &session.controls())?;
    session.hide_readers_of(stdout.as_fd())?;
    let mut display = TopDisplay::new(title, stdout, top.rows, top.iterations);
    display.has_only_functions = has_only_functions;
    display.has_callers = top.callers || top.call_graph.is_some();
    if full_screen {
        display.take_screen()?;
    }
    let activity = ActivityMonitor::new(top.delay.into(), top::name_file, display);
    let mut decoder = EventDecoder::new(&session.begin_run(), detail, activity);
    let outcome = session.feed(&mut decoder, || {})?;
    drop(decoder);
    // Once the view has closed, the user can neither see nor stop the command, so end it. The
    // resulting exit status is not the command's own failure.
    let is_ended_by_us = outcome.has_running_command();
    outcome.end_command();
    let status = outcome.wait_for_command();
    outcome
        .stopped
        .map(|_| if is_ended_by_us { 0 } else { status })
}
