//! `rtrace top`.

pub mod flags;

use std::os::fd::AsFd;

use anyhow::Result;

use super::top::flags::Top;
use crate::{
    analysis::activity::Activity,
    capture::ebpf::{Calls, Live, Settings, Stacks},
    decode::Timeline,
    kernel::perf::{Rate, sampling_event},
    stacks::Unwinder,
    syscall::{self, Descriptors, Detail},
    tui::{
        screen::Screen,
        top::{self, Display},
    },
    writer::destination::{Destination, Place},
};

pub fn run(top: Top) -> Result<u8> {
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
        calls: (!top.no_syscalls).then(|| Calls {
            describes: true,
            blocked: true,
            ..Calls::new(syscall::plans(&detail, &|_| true))
        }),
        waits: true,
        minor_faults: true,
        major_faults: true,
        samples: Some((event, rate)),
        stacks: if top.call_stacks {
            Stacks::All
        } else {
            Stacks::Samples
        },
        // A view that falls behind is no longer live: it is better to lose events, and say so.
        spool: 0,
        timeout: top.timeout,
        ..Settings::default()
    };
    let mut live = Live::load(settings, command.transpose()?)?;
    let stdout = Destination::open(&Place::Stdout)?;
    live.hide_readers_of(stdout.as_fd())?;
    let mut display = Display::new(title, stdout, top.rows, top.iterations);
    if full_screen {
        display.take_screen()?;
    }
    let activity = Activity::new(top.delay.into(), top::name_file, display);
    let timeline = Timeline::new(&live.begin_run(), detail, activity);
    let outcome = live.feed(&mut Unwinder::live(true, timeline), || {})?;
    // Nobody could see the command or stop it, once the view is gone.
    outcome
        .running
        .inspect(|command| command.signal(libc::SIGTERM));
    outcome.stopped.map(|_| outcome.status)
}
