//! A session that captures only while it is asked to: for `serve`.

use std::time::Duration;

use anyhow::Result;
use tokio::{select, time::sleep};

use super::{
    engines::Engines,
    lifetime::{Lifetime, all_ended},
    pipeline::{Pipeline, RunControl},
    scope::RunScope,
    supervisor::{CommandStatus, RunStatus},
};
use rtrace_capture::{CaptureSettings, Follow, Targets};
use rtrace_kernel::{launch::HeldCommand, pidfd::Pidfd, processes};
use rtrace_model::{Controls, Pid, RecordSink, Run};

pub struct HostingSession {
    runs: HostedRuns,
    command: Option<HeldCommand>,
    processes: Vec<Pidfd>,
}

/// Starts runs on the session's targets. Each run has its own pipeline, and runs may overlap.
#[derive(Clone)]
pub struct HostedRuns {
    lifetime: Lifetime,
    controls: Controls,
    targets: Targets,
    /// The command, if it is the target.
    command: Option<Pid>,
}

impl HostingSession {
    pub fn open(scope: &RunScope) -> Result<Self> {
        let processes = Pidfd::of_running(&scope.targets.pids)?;
        let (command, controls) = (scope.hold_command()?, Controls::default());
        let runs = HostedRuns {
            lifetime: Lifetime::new(scope, controls.clone())?,
            controls,
            targets: scope.targets.clone(),
            command: command
                .as_ref()
                .map(HeldCommand::pid)
                .filter(|_| scope.targets.is_command()),
        };
        // Open a pipeline once, so that an error that would fail every run is reported at start-up.
        Pipeline::open(&CaptureSettings::default(), &runs.targets(), None)?;
        Ok(Self {
            runs,
            command,
            processes,
        })
    }

    pub fn runs(&self) -> HostedRuns {
        self.runs.clone()
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runs.lifetime.runtime.block_on(work)
    }

    /// Starts the command, then runs `serve` with a future that completes when the session ends.
    /// Returns the status to exit with.
    pub fn run(self, serve: impl AsyncFnOnce(SessionEnd<'_>) -> Result<()>) -> Result<u8> {
        let lifetime = &self.runs.lifetime;
        lifetime.start(self.command)?;
        let end = lifetime.end(all_ended(
            &self.processes,
            self.runs.targets.is_system_wide(),
        ));
        let served = lifetime.runtime.block_on(serve(Box::pin(end)));
        let status = lifetime.wait_for_command().0;
        served.map(|()| status)
    }
}

pub type SessionEnd<'a> = std::pin::Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

impl HostedRuns {
    /// The targets for a new run. The command's children are not followed between runs, so they are
    /// looked up again.
    fn targets(&self) -> Targets {
        let mut targets = self.targets.clone();
        let exists = |pid: &Pid| processes::process_of(*pid).is_ok();
        match self.command {
            Some(pid) if targets.follow == Follow::Children => {
                targets.pids = processes::family_of(pid)
            }
            Some(pid) => targets.pids = vec![pid],
            // Some of the processes may have exited since the session began.
            None if targets.pids.iter().any(exists) => targets.pids.retain(exists),
            None => {}
        }
        targets
    }

    /// Feeds a sink for `duration`, or until the targets or the session end, and returns it.
    pub fn capture<S: RecordSink>(
        &self,
        settings: &CaptureSettings,
        duration: Duration,
        sink: impl FnOnce(&Run) -> S,
    ) -> Result<S> {
        let pipeline = Pipeline::open(settings, &self.targets(), None)?;
        let mut sink = sink(&pipeline.begin_run());
        let is_over = |status: &RunStatus| {
            status.signal.is_some() || matches!(status.command, CommandStatus::Ended(_))
        };
        let control = RunControl {
            told_to_end: &Default::default(),
            losses: Default::default(),
            lifetime: &self.lifetime,
            hurry: &self.controls.hurry,
            hurries_on_interrupt: true,
            until: async |engines: &mut Engines| {
                select! {
                    () = self.lifetime.until(is_over) => Ok(()),
                    gone = engines.targets_gone() => gone,
                    () = sleep(duration) => Ok(()),
                }
            },
        };
        pipeline.feed(&mut sink, || {}, control)?.stopped?;
        Ok(sink)
    }
}
