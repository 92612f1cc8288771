//! A session that captures events: for `trace`, `record`, `top` and `seccomp`.

use std::os::{fd::BorrowedFd, unix::process::ExitStatusExt};

use anyhow::Result;

use super::{
    engines::Engines,
    lifetime::Lifetime,
    pipeline::{Pipeline, PipelineOutcome, RunControl},
    scope::RunScope,
    shortfalls::shortfalls,
};
use rtrace_capture::CaptureSettings;
use rtrace_kernel::launch::HeldCommand;
use rtrace_model::{Controls, RecordSink, Run, RunLosses, StopTrace, failure::Failure};

/// A run whose sources are open and whose command is held before its exec. No task is followed
/// until `feed` is called.
pub struct Session {
    scope: RunScope,
    command: Option<HeldCommand>,
    controls: Controls,
    pipeline: Pipeline,
}

/// How a session's capture ended. The command may still be running.
pub struct SessionOutcome {
    /// Why the sink ended the run, if it did.
    pub stopped: Result<Option<StopTrace>>,
    losses: RunLosses,
    sink_was_slow: bool,
    lifetime: Lifetime,
}

impl Session {
    pub fn open(scope: RunScope, settings: &CaptureSettings) -> Result<Self> {
        let mut command = scope.hold_command()?;
        let pipeline = Pipeline::open(settings, &scope.targets, command.as_mut())?;
        Ok(Self {
            scope,
            command,
            controls: Controls::default(),
            pipeline,
        })
    }

    /// Whether eBPF did not load, so that only samples are captured. See `samples_suffice`.
    pub fn has_dropped_sources(&self) -> bool {
        self.pipeline.has_dropped_sources()
    }

    pub fn begin_run(&self) -> Run {
        self.pipeline.begin_run()
    }

    /// The flags through which signals ask the output to reopen, dump or hurry.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// Excludes the processes that read `output` from a system-wide trace, to avoid a feedback
    /// loop.
    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) -> Result<()> {
        self.pipeline.hide_readers_of(output)
    }

    /// Lets the records for `output` wait while the machine is busy, if nobody reads it meanwhile.
    pub fn allow_delay(&mut self, output: BorrowedFd<'_>) {
        self.pipeline.allow_delay(output);
    }

    /// Attaches to the targets, calls `attached`, starts the command, and feeds `sink` until the
    /// run ends. The sink's `finish` is always called, unless attaching fails.
    pub fn feed(
        self,
        sink: &mut impl RecordSink,
        attached: impl FnOnce(),
    ) -> Result<SessionOutcome> {
        let lifetime = Lifetime::new(&self.scope, self.controls.clone())?;
        // A failed exec shows in the trace, which then ends by itself.
        let mut started = Ok(());
        let begun = || {
            attached();
            started = lifetime.start(self.command);
        };
        let control = RunControl {
            lifetime: &lifetime,
            hurry: &self.controls.hurry,
            told_to_end: &self.controls.told_to_end,
            losses: self.controls.losses.clone(),
            hurries_on_interrupt: !self.scope.is_patient,
            until: async |engines: &mut Engines| lifetime.end(engines.targets_gone()).await,
        };
        let fed = self.pipeline.feed(sink, begun, control);
        let PipelineOutcome {
            stopped,
            sink_was_slow,
        } = fed
            .and_then(|fed| started.map(|()| fed))
            .inspect_err(|_| _ = lifetime.wait_for_command())?;
        Ok(SessionOutcome {
            stopped,
            losses: self.controls.losses,
            sink_was_slow,
            lifetime,
        })
    }
}

impl SessionOutcome {
    pub fn has_running_command(&self) -> bool {
        self.lifetime.status().has_running_command()
    }

    /// Sends the command SIGTERM, if it is still running.
    pub fn end_command(&self) {
        self.lifetime.end_command();
    }

    /// Waits for the command, and returns its status as a shell gives it; 0 if there is none.
    pub fn wait_for_command(&self) -> u8 {
        self.lifetime.wait_for_command().0
    }

    /// The signal that killed the command, if one did.
    pub fn fatal_signal(&self) -> Option<i32> {
        self.lifetime.wait_for_command().1?.status.signal()
    }

    /// One failure for each way in which the run lost data, with its remedy. `to_ask_less` says how
    /// the user can make this subcommand capture fewer events.
    pub fn shortfalls(&self, to_ask_less: &str) -> Vec<Failure> {
        shortfalls(&self.losses.totals(), self.sink_was_slow, to_ask_less)
    }
}
