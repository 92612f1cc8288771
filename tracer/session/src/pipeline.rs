//! Joins the stages from the engines to a sink of records, and runs them.

use std::{os::fd::BorrowedFd, thread, time::Duration};

use anyhow::{Context, Result, bail};
use rtrace_ebpf::record::kind;
use tokio::{
    select,
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    engines::{Engines, OpenedEngines},
    interpreters,
    lifetime::Lifetime,
    run::begin_run,
    supervisor::RunStatus,
};
use rtrace_capture::{
    CaptureSettings, Inspection, StackCapture, Targets,
    perf::LiveConverter,
    transport,
    transport::{Arrears, Courtesy, Delivery, DrainControl},
};
use rtrace_decode::VmExitPairer;
use rtrace_inspector::{
    Census, Inspector, InspectorThread, Survey, Surveyed, Suspensions, WithCensus, WithSuspensions,
};
use rtrace_kernel::{
    clock, launch::HeldCommand, mappings::Pins, read_watch::WatchableFile, threads,
};
use rtrace_model::{
    ControlFlag, EngineName, Lost, Nanos, Pid, Record, RecordSink, Run, RunLosses, Sources,
    StopTrace, failure::Failure,
};
use rtrace_stacks::{Debuginfod, GuestDetail, GuestFrames, Unwinder, runtimes::InterpreterSetup};
use rtrace_uprobes::Prober;

/// How long a long backlog is still printed after Ctrl-C. A short one is always printed.
const PRINT_GRACE: Duration = Duration::from_millis(400);
/// How long the last scan for unfinished syscalls may take. It needs milliseconds, unless the
/// machine is very busy or a target's memory is locked.
const SCAN_GRACE: Duration = Duration::from_secs(2);
/// Replaces `SCAN_GRACE` after a second signal, which must end rtrace within 1.5 s.
const SHORT_SCAN_GRACE: Duration = Duration::from_millis(200);

pub struct Pipeline {
    opened: OpenedEngines,
    /// `None` if no event has a stack.
    pins: Option<Pins>,
    debuginfod: Option<Debuginfod>,
    interpreters: InterpreterSetup,
    prober: Option<Prober>,
    /// The command, if it is followed from before its exec.
    launching: Option<Pid>,
    inspection: Option<Inspection>,
    /// Whether frames are named from live memory. Faults are named from pinned files alone.
    reads_processes: bool,
    names_faults: bool,
    suspended_tasks: bool,
    suspensions: bool,
    targets: Targets,
    guest: GuestDetail,
    spool: u64,
    courtesy: Option<Courtesy>,
    sources: Sources,
    sampled: Vec<String>,
    tracepoints: Vec<String>,
}

/// Decides when and how a pipeline's run ends.
pub struct RunControl<'a, F> {
    pub lifetime: &'a Lifetime,
    pub hurry: &'a ControlFlag,
    pub told_to_end: &'a ControlFlag,
    /// Where the losses that the records report are added up.
    pub losses: RunLosses,
    /// Ctrl-C sets `hurry` after `PRINT_GRACE`, which cuts a long backlog short.
    pub hurries_on_interrupt: bool,
    /// Waits for the end of the run.
    pub until: F,
}

pub struct PipelineOutcome {
    /// Why the sink ended the run, if it did.
    pub stopped: Result<Option<StopTrace>>,
    /// The backlog filled up, so larger ring buffers would only have delayed the loss.
    pub sink_was_slow: bool,
}

impl Pipeline {
    /// Opens the engines. No task is followed until `feed` is called.
    pub fn open(
        settings: &CaptureSettings,
        targets: &Targets,
        mut command: Option<&mut HeldCommand>,
    ) -> Result<Self> {
        if let Some(flag) = settings
            .user_probes
            .flag()
            .filter(|_| targets.is_system_wide())
        {
            bail!(
                Failure::usage(format!(
                    "{flag} changes the code of each process, so it needs a command or -p"
                ))
                .remedy("-p PID")
            );
        }
        // Even without stacks, a perf sample has an instruction address that needs a name.
        let reads_processes = settings.stacks != StackCapture::None
            || settings.only_samples
            || settings.current_tasks
            || settings.user_probes.flag().is_some();
        let pins = (reads_processes || settings.names_faults).then(Pins::default);
        let debuginfod = Debuginfod::if_wanted(settings.debuginfod)?;
        let pid = command.as_deref().map(HeldCommand::pid);
        let mut opened = Engines::open(settings, targets, command.as_deref_mut(), pins.clone())?;
        let reduced = opened.has_dropped_sources.then(|| settings.samples_alone());
        let settings = reduced.as_ref().unwrap_or(settings);
        let start = |(uprobes, pins)| {
            Prober::start(
                uprobes,
                &settings.user_probes,
                targets,
                command.as_deref(),
                pins,
            )
        };
        let prober = opened
            .engines
            .uprobes()
            .zip(pins.as_ref())
            .map(start)
            .transpose()?;
        let why_missing = opened.engines.why_no_interpreter_frames(settings);
        let shows_stacks = matches!(settings.stacks, StackCapture::Samples | StackCapture::All);
        let interpreters = InterpreterSetup::new(settings.interpreter_frames, why_missing)
            .showing_stacks(shows_stacks)
            .showing_tasks(!settings.tasks_are_optional);
        if let Some((table, pins)) = opened.engines.interpreter_table().zip(pins.as_ref()) {
            let has_frames = settings.stacks != StackCapture::None;
            let finders = interpreters.finders(has_frames, settings.current_tasks);
            let command = command
                .as_deref()
                .filter(|_| settings.current_tasks && targets.is_command());
            interpreters::watch(table, targets, pins, finders, command);
        }
        let engine = opened.engines.name();
        let is_followed = (engine.is_some() || opened.engines.only_samples)
            && (targets.is_command() || targets.everything);
        Ok(Self {
            opened,
            pins,
            prober,
            debuginfod,
            interpreters,
            launching: pid.filter(|_| is_followed),
            inspection: settings.inspection,
            reads_processes,
            names_faults: settings.names_faults,
            suspended_tasks: settings.suspended_tasks,
            suspensions: settings.suspensions,
            targets: targets.clone(),
            guest: GuestDetail {
                is_apart: settings.guests,
                symbols: settings.guest_symbols.clone(),
            },
            spool: settings.spool,
            courtesy: None,
            tracepoints: settings
                .tracepoints
                .iter()
                .map(|(it, _)| it.name.clone())
                .filter(|name| !settings.hidden_tracepoints.contains(name))
                .collect(),
            sources: settings.sources(!targets.is_command(), engine),
            sampled: settings
                .all_samples()
                .map(|it| it.event.name.clone())
                .collect(),
        })
    }

    pub fn has_dropped_sources(&self) -> bool {
        self.opened.has_dropped_sources
    }

    pub fn begin_run(&self) -> Run {
        Run {
            tracepoints: self.tracepoints.clone(),
            ..begin_run(self.sources, self.sampled.clone())
        }
    }

    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) -> Result<()> {
        self.opened.engines.hide_readers_of(output)
    }

    /// Lets decoding give way to other work, if `output` is a regular file. Stacks and inspections
    /// read the live processes, so a run with those never waits. ptrace would stop its target.
    pub fn allow_delay(&mut self, output: BorrowedFd<'_>) {
        let can_wait = !self.reads_processes
            && self.inspection.is_none()
            && self.opened.engines.name() == Some(EngineName::Ebpf);
        let file = WatchableFile::of(output).filter(|_| can_wait);
        self.courtesy = file.map(Courtesy::new);
    }

    /// Starts every source, calls `begun`, and feeds `sink` until the run ends. The sink's `finish`
    /// is always called, unless attaching to the targets fails.
    pub fn feed(
        self,
        sink: &mut impl RecordSink,
        begun: impl FnOnce(),
        control: RunControl<'_, impl AsyncFnOnce(&mut Engines) -> Result<()> + Send>,
    ) -> Result<PipelineOutcome> {
        if self.sources.guests {
            let shown = self.tracepoints.clone();
            return self.feed_all(&mut VmExitPairer::new(shown, sink), begun, control);
        }
        self.feed_all(sink, begun, control)
    }

    fn feed_all(
        self,
        sink: &mut impl RecordSink,
        begun: impl FnOnce(),
        control: RunControl<'_, impl AsyncFnOnce(&mut Engines) -> Result<()> + Send>,
    ) -> Result<PipelineOutcome> {
        let OpenedEngines {
            mut engines,
            sources,
            diagnostics,
            ..
        } = self.opened;
        let inspector = self.inspection.map(InspectorThread::start).transpose()?;
        let start_suspensions = || Suspensions::start(&self.targets, self.launching);
        let suspensions = self.suspensions.then(start_suspensions).transpose()?;
        let (runtime, hurry) = (&control.lifetime.runtime, control.hurry);
        let relay = diagnostics.map(|mut it| runtime.spawn(async move { it.relay().await }));
        let (mut delivery, drain) = transport::start(sources, self.spool)?;
        let arrears = self.courtesy.as_ref().map(Courtesy::arrears);
        let arrears = arrears.unwrap_or_default();
        delivery.courtesy = self.courtesy;
        let has_been_full = delivery.was_full_query();
        let survey = Survey::take(self.sources, &self.targets, self.launching);
        let survey = survey.as_ref();
        let converter = engines.begin()?;
        let start_census = || Census::start(&self.targets, self.launching, control.told_to_end);
        let census = self.suspended_tasks.then(start_census).transpose()?;
        if let Some(census) = census.clone().filter(|_| self.launching.is_some()) {
            let read = move || census.read_now();
            control.lifetime.before_timeout_ends_command(read);
        }
        let census = census.as_ref();
        survey.inspect(|it| it.mark_attached(clock::now()));
        begun();
        let (feeding, fed) = oneshot::channel::<()>();
        let mut sink = LastStage {
            losses: control.losses.clone(),
            only_samples: engines.only_samples,
            prober: self.prober.as_ref(),
            interpreters: &self.interpreters,
            next: &mut Surveyed {
                survey,
                next: &mut WithCensus {
                    census,
                    next: &mut WithSuspensions {
                        suspensions,
                        next: sink,
                    },
                },
            },
        };
        let stopped = thread::scope(|scope| {
            let ender = threads::named("end")
                .spawn_scoped(scope, || {
                    control.end(&mut engines, drain, survey, census, &arrears, fed)
                })
                .context(threads::CANNOT_START)?;
            let stopped = match self.pins {
                Some(pins) => deliver(
                    delivery,
                    converter,
                    inspector,
                    &mut Unwinder::new(
                        pins,
                        self.debuginfod,
                        &self.interpreters,
                        self.launching,
                        self.names_faults,
                        &mut GuestFrames::new(&self.guest, &mut sink),
                    ),
                    hurry,
                ),
                None => deliver(delivery, converter, inspector, &mut sink, hurry),
            };
            drop(feeding);
            ender
                .join()
                .ok()
                .context(threads::PANICKED)?
                .map(|()| stopped)
        })?;
        drop(self.prober);
        if let Some(relay) = relay {
            // Aborting the task drops the relay, which prints the rest of the eBPF log.
            relay.abort();
            _ = runtime.block_on(relay);
        }
        Ok(PipelineOutcome {
            stopped,
            sink_was_slow: has_been_full(),
        })
    }
}

fn deliver(
    delivery: Delivery,
    converter: Option<LiveConverter>,
    inspector: Option<InspectorThread>,
    sink: &mut impl RecordSink,
    hurry: &ControlFlag,
) -> Result<Option<StopTrace>> {
    match inspector {
        Some(thread) => convert(
            delivery,
            converter,
            &mut Inspector::new(thread, sink),
            hurry,
        ),
        None => convert(delivery, converter, sink, hurry),
    }
}

fn convert(
    delivery: Delivery,
    converter: Option<LiveConverter>,
    sink: &mut impl RecordSink,
    hurry: &ControlFlag,
) -> Result<Option<StopTrace>> {
    match converter {
        Some(converter) => delivery.feed(&mut converter.before(sink), hurry),
        None => delivery.feed(sink, hurry),
    }
}

impl<F: AsyncFnOnce(&mut Engines) -> Result<()>> RunControl<'_, F> {
    /// Waits for the end of the run, and ends every source at the same instant. With
    /// `hurries_on_interrupt`, it then watches for Ctrl-C until the sink has received everything.
    fn end(
        self,
        engines: &mut Engines,
        drain: DrainControl,
        survey: Option<&Survey>,
        census: Option<&Census>,
        arrears: &Arrears,
        mut fed: oneshot::Receiver<()>,
    ) -> Result<()> {
        let runtime = &self.lifetime.runtime;
        let is_interrupted =
            |status: &RunStatus| matches!(status.signal, Some(libc::SIGINT | libc::SIGQUIT));
        let watched = runtime.block_on(async {
            select! {
                watched = (self.until)(engines) => watched,
                _ = &mut fed => Ok(()),
            }
        });
        drain.mark_end();
        survey.inspect(|it| it.mark_end());
        census.inspect(|it| it.mark_end());
        // What was put off by choice must not be lost for that.
        let hurry_at = Instant::now() + PRINT_GRACE + arrears.get();
        let ended = engines.end(match self.lifetime.status().has_second_signal {
            true => SHORT_SCAN_GRACE,
            false => SCAN_GRACE,
        });
        drop(drain);
        if self.hurries_on_interrupt && !fed.is_terminated() {
            let interrupted = async {
                self.lifetime.until(is_interrupted).await;
                sleep_until(hurry_at).await;
            };
            runtime.block_on(async {
                select! {
                    () = interrupted => self.hurry.set(clock::now()),
                    _ = fed => {}
                }
            });
        }
        watched.and(ended)
    }
}

/// The last stage before the caller's sink. It adds up the loss records that pass through.
struct LastStage<'a, S> {
    losses: RunLosses,
    /// Drop fork, exec and exit records, which were needed only to follow the targets.
    only_samples: bool,
    prober: Option<&'a Prober>,
    interpreters: &'a InterpreterSetup,
    next: &'a mut S,
}

impl<S: RecordSink> RecordSink for LastStage<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if self.only_samples && matches!(record.header.kind, kind::FORK | kind::EXEC | kind::EXIT) {
            return Ok(());
        }
        if let Some(lost) = Lost::of_record(record) {
            self.losses.add(lost);
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        // Stop the prober first, so that its last notices reach the output before that is closed.
        self.prober.inspect(|prober| prober.stop());
        self.interpreters.tell_unread_tasks();
        self.next.finish(now)
    }
}
