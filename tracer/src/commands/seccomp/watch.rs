//! Watches a command or a process for the calls that it makes.

use anyhow::Result;

use super::flags::Seccomp;
use crate::{
    capture::ebpf::{CallCapture, Live, Settings, Tallying, Targets},
    commands::trace::flags::DEFAULT_SPOOL,
    decode::EventDecoder,
    failure::warn,
    kernel::launch::Launch,
    seccomp::Needs,
    syscall::{self, Detail},
};

pub const START_UNSEEN: &str = "what a running program called as it started is not seen";

pub fn without_buffers() -> Detail {
    Detail {
        string_limit: 0,
        ..Detail::default()
    }
}

/// Returns the command's status.
pub fn watch(
    flags: &Seccomp,
    targets: Targets,
    launch: Option<Launch>,
    needs: &mut Needs<'_>,
) -> Result<u8> {
    let command = launch.map(|mut launch| {
        launch.stdout_to_stderr = flags.output.is_none();
        launch.hold()
    });
    let detail = without_buffers();
    let mut calls = CallCapture::new(syscall::plans(&detail, &|_| true));
    calls.tally = needs.takes_tallies().then_some(Tallying {
        by_thread: false,
        only: true,
        interval: None,
    });
    let attaches = !targets.is_command() && flags.from.is_none();
    let settings = Settings {
        targets,
        calls: Some(calls),
        buffer: flags.buffer,
        spool: flags.spool.unwrap_or(DEFAULT_SPOOL),
        timeout: flags.timeout,
        ..Settings::default()
    };
    let live = Live::load(settings, command.transpose()?)?;
    let mut timeline = EventDecoder::new(&live.begin_run(), detail, needs);
    let outcome = live.feed(&mut timeline, || {
        if attaches {
            warn(format_args!("attached; {START_UNSEEN}"));
        }
    })?;
    outcome.stopped.map(|_| outcome.status)
}
