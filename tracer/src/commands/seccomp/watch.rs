//! Traces a command or running processes to collect the syscalls that they make.

use anyhow::Result;

use super::flags::Seccomp;
use crate::commands::flags::capture::DEFAULT_SPOOL;
use rtrace_capture::{CallCapture, CaptureSettings, Tallying, Targets};
use rtrace_decode::EventDecoder;
use rtrace_kernel::launch::Launch;
use rtrace_model::{Detail, Notice};
use rtrace_seccomp::SandboxNeeds;
use rtrace_session::{RunScope, Session};

pub const START_UNSEEN: &str =
    "the syscalls that a running program made as it started are not seen";

pub fn without_buffers() -> Detail {
    Detail {
        string_limit: 0,
        ..Detail::default()
    }
}

/// Adds the syscalls of a live run to `needs`, and returns the command's exit status.
pub fn watch(
    flags: &Seccomp,
    targets: Targets,
    launch: Option<Launch>,
    needs: &mut SandboxNeeds<'_>,
) -> Result<u8> {
    let launch = launch.map(|launch| Launch {
        stdout_to_stderr: flags.output.is_none(),
        ..launch
    });
    let detail = without_buffers();
    let mut calls = CallCapture::new(&detail, &|_| true);
    calls.tally = needs.takes_tallies().then_some(Tallying {
        by_thread: false,
        only: true,
        interval: None,
    });
    let attaches = !targets.is_command() && flags.from.is_none();
    let settings = CaptureSettings {
        engine: flags.engine.choice(false, false),
        calls: Some(calls),
        buffer: flags.buffer,
        spool: flags.spool.unwrap_or(DEFAULT_SPOOL),
        ..CaptureSettings::default()
    };
    let left_out = targets.children_left_out();
    let scope = RunScope {
        targets,
        launch,
        timeout: flags.timeout,
        is_patient: true,
        ..RunScope::default()
    };
    let session = Session::open(scope, &settings)?;
    let mut decoder = EventDecoder::new(&session.begin_run(), detail, needs);
    let outcome = session.feed(&mut decoder, || {
        left_out.into_iter().for_each(Notice::raise);
        if attaches {
            Notice::new("start_not_seen", format!("attached; {START_UNSEEN}")).raise();
        }
    })?;
    let status = outcome.wait_for_command();
    outcome.stopped.map(|_| status)
}
