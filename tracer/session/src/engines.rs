//! Opens the engines that `choice.rs` chooses, and switches them on and off together.

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::Result;
use tokio::time::sleep;

use super::{
    choice::{Choice, EbpfChoice, EngineNeeds, MachineAbilities, PerfBeside, choose},
    interpreters, no_engine,
};
use rtrace_capture::{
    CaptureSettings, ClockSource, Engine, EngineChoice, InterpreterTable, Source, StackCapture,
    Targets,
    ebpf::{EbpfEngine, LoadedEbpf, Uprobes},
    perf::{EventOutput, EventPlan, LiveConverter, PerfEngine, PerfTarget},
    ptrace::PtraceEngine,
};
use rtrace_kernel::{
    bugs::READS_TAKE_A_LOCK,
    ebpf::{Diagnostics, requirements::Unavailable},
    launch::HeldCommand,
    mappings::Pins,
    perf::Sampling,
};
use rtrace_model::{EngineName, Notice, failure};

/// How often to ask whether the targets are gone.
const POLL: Duration = Duration::from_millis(50);

pub struct Engines {
    ebpf: Option<EbpfEngine>,
    ptrace: Option<PtraceEngine>,
    perf: Option<PerfEngine>,
    /// eBPF replaces perf events only to walk interpreters' frames, so the run must look as it
    /// would with perf events alone.
    pub only_samples: bool,
    ends_with_command: bool,
}

pub struct OpenedEngines {
    pub engines: Engines,
    pub sources: Vec<Box<dyn Source>>,
    pub diagnostics: Option<Diagnostics>,
    /// eBPF did not load, so of all that was asked for, only samples are captured.
    pub has_dropped_sources: bool,
}

/// The narrowest target for perf events that includes all of `targets`.
fn perf_target_for(targets: &Targets, command: Option<&HeldCommand>) -> Result<PerfTarget> {
    Ok(match command {
        _ if targets.is_system_wide() => PerfTarget::Machine,
        Some(command) if targets.is_command() => PerfTarget::Command(command.pid()),
        _ => PerfTarget::Processes(targets.processes()?),
    })
}

fn perf_sample_plans(settings: &CaptureSettings, target: &PerfTarget) -> Vec<EventPlan> {
    let stacks = settings.stacks != StackCapture::None;
    let plan = |(source, sampling): (u16, &Sampling)| EventPlan {
        target: target.clone(),
        output: EventOutput::Samples {
            sampling: sampling.clone(),
            source,
            stacks,
        },
        is_optional: false,
    };
    (0..).zip(settings.all_samples()).map(plan).collect()
}

fn raise_ptrace_notice(load_error: &anyhow::Error, asked: EngineChoice) {
    let cause = failure::cause(load_error);
    let message = format!("using ptrace, which adds 20 us or more to each call ({cause})");
    let is_quiet = matches!(asked, EngineChoice::Auto { is_quiet: true, .. });
    Notice::new("using_ptrace", message).raise_unless_quiet(is_quiet);
}

impl OpenedEngines {
    /// The drain reads the clock first, then these sources, and perf's rings last.
    fn add_before_perf(&mut self, sources: Vec<Box<dyn Source>>) {
        self.sources.splice(1..1, sources);
    }
}

impl Engines {
    /// Chooses and opens the engines. Only loading eBPF shows whether it works, so the choice is
    /// made again if loading fails.
    pub fn open(
        settings: &CaptureSettings,
        targets: &Targets,
        command: Option<&mut HeldCommand>,
        pins: Option<Pins>,
    ) -> Result<OpenedEngines> {
        let needs = EngineNeeds::of(settings);
        let mut machine = MachineAbilities {
            has_ebpf: true,
            samples_read_memory: !READS_TAKE_A_LOCK.is_here(),
            // Finding this out reads /proc, and it matters only for samples alone.
            may_run_interpreter: needs.only_samples
                && (interpreters::are_likely(targets)
                    || settings.current_tasks && interpreters::run_tasks(targets)),
            command_gains_privilege: command.as_deref().is_some_and(HeldCommand::gains_privilege),
        };
        let mut load_error = None;
        loop {
            let choice = choose(needs, targets, machine)
                .map_err(|why| no_engine::error(why, settings, load_error.take()))?;
            let target = perf_target_for(targets, command.as_deref())?;
            match choice {
                Choice::Ebpf(choice) => {
                    let command = command.as_deref();
                    match Self::open_ebpf(choice, settings, targets, target, command, pins.clone())
                    {
                        Err(error) if error.is::<Unavailable>() => {
                            (machine.has_ebpf, load_error) = (false, Some(error));
                        }
                        opened => return opened,
                    }
                }
                Choice::Perf {
                    drops_other_sources,
                } => {
                    let mut opened =
                        Self::open_perf(perf_sample_plans(settings, &target), settings, pins)?;
                    opened.has_dropped_sources = drops_other_sources;
                    if let Some(error) = load_error.filter(|_| drops_other_sources) {
                        let error = error.context("only functions are shown");
                        Notice::of_error("only_samples", &error).raise();
                    }
                    return Ok(opened);
                }
                Choice::Ptrace { is_fallback } => {
                    if let Some(error) = load_error.filter(|_| is_fallback) {
                        raise_ptrace_notice(&error, settings.engine);
                    }
                    return Self::open_ptrace(settings, targets, &target, command, pins);
                }
            }
        }
    }

    /// Opens the wall clock and the perf events of `plans`. The caller may add another engine.
    fn open_perf(
        plans: Vec<EventPlan>,
        settings: &CaptureSettings,
        pins: Option<Pins>,
    ) -> Result<OpenedEngines> {
        let (perf, source) = PerfEngine::open(plans, settings.buffer, pins)?.unzip();
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(ClockSource::new()?)];
        sources.extend(source);
        let engines = Self {
            ebpf: None,
            ptrace: None,
            perf,
            only_samples: false,
            ends_with_command: false,
        };
        Ok(OpenedEngines {
            engines,
            sources,
            diagnostics: None,
            has_dropped_sources: false,
        })
    }

    fn open_ptrace(
        settings: &CaptureSettings,
        targets: &Targets,
        target: &PerfTarget,
        command: Option<&mut HeldCommand>,
        pins: Option<Pins>,
    ) -> Result<OpenedEngines> {
        let samples = perf_sample_plans(settings, target);
        // Perf's sample events report the mappings too, so ptrace does that only without them.
        let own_pins = pins.clone().filter(|_| samples.is_empty());
        let mut opened = Self::open_perf(samples, settings, pins)?;
        let command = command.filter(|_| targets.is_command());
        let (ptrace, sources) = PtraceEngine::open(settings, targets, command, own_pins)?;
        opened.engines.ptrace = Some(ptrace);
        opened.add_before_perf(sources);
        Ok(opened)
    }

    fn open_ebpf(
        choice: EbpfChoice,
        settings: &CaptureSettings,
        targets: &Targets,
        target: PerfTarget,
        command: Option<&HeldCommand>,
        pins: Option<Pins>,
    ) -> Result<OpenedEngines> {
        let sampled = match choice.is_inherited {
            true => target.clone(),
            false => PerfTarget::Machine,
        };
        let LoadedEbpf {
            engine,
            sources,
            mut events,
            diagnostics,
        } = EbpfEngine::load(settings, targets, command, sampled)?;
        match choice.beside {
            PerfBeside::Nothing => {}
            PerfBeside::Mappings => events.push(EventPlan {
                target,
                output: EventOutput::Mappings,
                is_optional: settings.mappings_are_optional(),
            }),
            PerfBeside::Samples => events.extend(perf_sample_plans(settings, &target)),
        }
        let mut opened = Self::open_perf(events, settings, pins)?;
        opened.engines.ebpf = Some(engine);
        opened.engines.only_samples = choice.stands_in_for_perf;
        opened.engines.ends_with_command = choice.stands_in_for_perf && targets.is_command();
        opened.diagnostics = diagnostics;
        opened.add_before_perf(sources);
        Ok(opened)
    }

    /// The open engines. The engine that decides which tasks to follow comes first.
    fn all(&mut self) -> impl DoubleEndedIterator<Item = &mut dyn Engine> {
        let ebpf = self.ebpf.iter_mut().map(|it| it as &mut dyn Engine);
        let ptrace = self.ptrace.iter_mut().map(|it| it as &mut dyn Engine);
        ebpf.chain(ptrace)
            .chain(self.perf.iter_mut().map(|it| it as &mut dyn Engine))
    }

    /// The name of the engine that follows tasks. `None` if the run has only samples.
    pub fn name(&self) -> Option<EngineName> {
        let ebpf = self
            .ebpf
            .as_ref()
            .filter(|_| !self.only_samples)
            .map(|_| EngineName::Ebpf);
        ebpf.or(self.ptrace.as_ref().map(|_| EngineName::Ptrace))
    }

    pub fn uprobes(&mut self) -> Option<Uprobes> {
        self.ebpf.as_mut()?.uprobes.take()
    }

    pub fn interpreter_table(&mut self) -> Option<InterpreterTable> {
        self.all().find_map(Engine::interpreter_table)
    }

    /// Why some events cannot have interpreters' frames. `None` if all can.
    pub fn why_no_interpreter_frames(&self, settings: &CaptureSettings) -> Option<&'static str> {
        if settings.flag_needing_perf_samples().is_some() {
            return Some("samples include them only with a single -e and without --guest");
        }
        if settings.samples.is_some() && READS_TAKE_A_LOCK.is_here() {
            return Some("this kernel cannot read them safely during a sample; try: rtrace doctor");
        }
        (self.ebpf.is_none() && settings.samples.is_some()).then_some(
            "sampling them needs eBPF; try: as root, on the command or on the interpreter's own pid",
        )
    }

    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) -> Result<()> {
        self.ptrace
            .iter_mut()
            .for_each(|ptrace| ptrace.hide_readers_of(output));
        self.ebpf
            .as_mut()
            .map_or(Ok(()), |ebpf| ebpf.hide_readers_of(output))
    }

    /// Starts the engines, with the one that follows tasks last. The eBPF programs on perf events
    /// ignore a task until it is followed, so all of a task's sources begin at the same instant.
    pub fn begin(&mut self) -> Result<Option<LiveConverter>> {
        self.all().rev().try_for_each(Engine::begin)?;
        Ok(self.perf.as_ref().and_then(PerfEngine::converter))
    }

    pub async fn targets_gone(&mut self) -> Result<()> {
        while !self.ends_with_command && self.all().next().map_or(Ok(false), Engine::has_targets)? {
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Stops every engine, even if stopping one of them fails.
    pub fn end(&mut self, patience: Duration) -> Result<()> {
        self.all()
            .rev()
            .map(|engine| engine.end(patience))
            .fold(Ok(()), Result::and)
    }
}
