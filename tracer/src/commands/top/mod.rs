//! `rtrace top`.

pub mod flags;

use std::os::fd::AsFd;

use anyhow::Result;

use super::top::flags::TopFlags;
use crate::{
    analysis::activity::ActivityMonitor,
    capture::ebpf::{CallCapture, Live, Settings, StackCapture},
    decode::EventDecoder,
    kernel::perf::{Rate, sampling_event},
    stacks::Unwinder,
    syscall::{self, Descriptors, Detail},
    tui::{
        screen::Screen,
        top::{self, Display},
    },
    writer::destination::{Destination, OutputName},
};

pub fn run(top: TopFlags) -> Result<u8> {
    let (mut targets, mut launch) = (top.targets.settle(), top.launch.settle());
    targets.everything |= targets.is_command() && launch.is_none();
    let rate = Rate::Frequency(top.freq);
    let event = sampling_event(top.event.as_deref(), rate)?;
    let title = format!(
        "{}, sampling {}",
        targets.describe(launch.as_ref()),
        event.name
    );
    let full_screen = !top.plain && Screen::is_available();
    let command = launch.as_mut().map(|launch| {
        launch.stdout_to_stderr = !full_screen;
        if full_screen {
            launch.hold_off_terminal()
        } else {
            launch.hold()
        }
    });
    let detail = Detail {
        string_limit: 0,
        descriptors: Descriptors::Endpoints,
        ..Detail::default()
    };
    let settings = Settings {
        targets,
        calls: (!top.no_syscalls).then(|| CallCapture {
            describes: true,
            blocked: true,
            ..CallCapture::new(syscall::plans(&detail, &|_| true))
        }),
        waits: true,
        minor_faults: true,
        major_faults: true,
        samples: Some((event, rate)),
        stacks: if top.call_stacks {
            StackCapture::All
        } else {
            StackCapture::Samples
        },
        // A view that falls behind is no longer live: it is better to lose events, and say so.
        spool: 0,
        timeout: top.timeout,
        ..Settings::default()
    };
    let mut live = Live::load(settings, command.transpose()?)?;
    let stdout = Destination::open(&OutputName::Stdout, &live.requests)?;
    live.hide_readers_of(stdout.as_fd())?;
    let mut display = Display::new(title, stdout, top.rows, top.iterations);
    if full_screen {
        display.take_screen()?;
    }
    let activity = ActivityMonitor::new(top.delay.into(), top::name_file, display);
    let timeline = EventDecoder::new(&live.begin_run(), detail, activity);
    let outcome = live.feed(&mut Unwinder::live(true, timeline), || {})?;
    // Nobody could see the command or stop it, once the view is gone.
    outcome
        .running
        .inspect(|command| command.signal(libc::SIGTERM));
    outcome.stopped.map(|_| outcome.status)
}
