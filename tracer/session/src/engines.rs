//! Chooses the engines for what is to be captured, and switches them on and off together.

use std::{os::fd::BorrowedFd, time::Duration};

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::{
    fallback::{check_ptrace, fall_back},
    python,
};
use rtrace_capture::{
    CaptureSettings, ClockSource, Engine, EngineChoice, Follow, PythonTable, Source, StackCapture,
    Targets,
    ebpf::{EbpfEngine, LoadedEbpf, Uprobes},
    perf::{EventOutput, EventPlan, LiveConverter, PerfEngine, PerfTarget},
    ptrace::PtraceEngine,
};
use rtrace_kernel::{
    bugs::READS_TAKE_A_LOCK,
    ebpf::{Diagnostics, requirements, requirements::Unavailable},
    launch::HeldCommand,
    mappings::Pins,
    perf::Sampling,
};
use rtrace_model::{EngineName, failure::Failure};

/// How often to ask whether the targets are gone.
const POLL: Duration = Duration::from_millis(50);

pub struct Engines {
    ebpf: Option<EbpfEngine>,
    ptrace: Option<PtraceEngine>,
    perf: Option<PerfEngine>,
    /// eBPF stands in for perf events, to take Python's frames. The run must look as it would with those.
    pub only_samples: bool,
    ends_with_command: bool,
}

pub struct OpenedEngines {
    pub engines: Engines,
    pub sources: Vec<Box<dyn Source>>,
    pub diagnostics: Option<Diagnostics>,
}

/// Whether perf events can tell these targets from other tasks, without eBPF.
pub fn is_within_perfs_reach(targets: &Targets) -> bool {
    targets.everything || !targets.is_system_wide() && targets.follow == Follow::Children
}

/// The fewest tasks that perf events can be opened on, and that include the targets.
fn around(targets: &Targets, command: Option<&HeldCommand>) -> Result<PerfTarget> {
    Ok(match command {
        _ if targets.is_system_wide() => PerfTarget::Machine,
        Some(command) if targets.is_command() => PerfTarget::Command(command.pid()),
        _ => PerfTarget::Processes(targets.processes()?),
    })
}

fn perfs_samples(settings: &CaptureSettings, target: &PerfTarget) -> Vec<EventPlan> {
    let stacks = settings.stacks != StackCapture::None;
    let plan = |(source, sampling): (u16, &Sampling)| EventPlan {
        target: target.clone(),
        output: EventOutput::Samples {
            sampling: sampling.clone(),
            source,
            stacks,
        },
    };
    (0..).zip(settings.all_samples()).map(plan).collect()
}

impl Engines {
    pub fn open(
        settings: &CaptureSettings,
        targets: &Targets,
        command: Option<&mut HeldCommand>,
        pins: Option<Pins>,
    ) -> Result<OpenedEngines> {
        let perf_will_do = settings.only_samples && is_within_perfs_reach(targets);
        if let Some(flag) = settings
            .needs_perfs_samples()
            .filter(|_| !is_within_perfs_reach(targets))
        {
            bail!(Failure::usage(format!("samples with {flag} can be taken only of a command, -p or -a, with their children")).remedy("-p PID"));
        }
        if perf_will_do
            && settings.needs_perfs_samples().is_none()
            && settings.stacks != StackCapture::None
            && settings.engine != EngineChoice::Ptrace
            && requirements::privilege().is_ok()
            && !READS_TAKE_A_LOCK.is_here()
            && (python::is_likely(targets)
                || settings
                    .samples
                    .as_ref()
                    .is_some_and(|it| it.event.is_tracepoint()))
        {
            match Self::without_ptrace(settings, targets, command.as_deref(), pins.clone(), false) {
                Err(error) if error.is::<Unavailable>() => {}
                opened => return opened,
            }
        }
        if settings.engine == EngineChoice::Ptrace && !perf_will_do {
            check_ptrace(settings, targets)?;
        } else {
            match Self::without_ptrace(
                settings,
                targets,
                command.as_deref(),
                pins.clone(),
                perf_will_do,
            ) {
                Ok(opened) => return Ok(opened),
                Err(error) => fall_back(error, settings, targets)?,
            }
        }
        let target = around(targets, command.as_deref())?;
        let samples = perfs_samples(settings, &target);
        // Perf's samples come with the mappings.
        let own_pins = pins.clone().filter(|_| samples.is_empty());
        let (perf, source) = PerfEngine::open(samples, settings.buffer, pins)?.unzip();
        let command = command.filter(|_| targets.is_command());
        let (ptrace, mut sources) = PtraceEngine::open(settings, targets, command, own_pins)?;
        sources.insert(0, Box::new(ClockSource::new()?));
        sources.extend(source);
        let engines = Self {
            ebpf: None,
            ptrace: Some(ptrace),
            perf,
            only_samples: false,
            ends_with_command: false,
        };
        Ok(OpenedEngines {
            engines,
            sources,
            diagnostics: None,
        })
    }

    fn without_ptrace(
        settings: &CaptureSettings,
        targets: &Targets,
        command: Option<&HeldCommand>,
        pins: Option<Pins>,
        uses_perf: bool,
    ) -> Result<OpenedEngines> {
        let target = around(targets, command)?;
        let has_stacks = settings.stacks != StackCapture::None;
        // Events that a command's tasks inherit interrupt no others, but the kernel takes them off
        // a set-uid program.
        let loses_events =
            targets.is_command() && command.is_some_and(HeldCommand::gains_privilege);
        // In perf's ring each sample takes the room of the largest stack, and a burst of hits finds none.
        let has_bursts = settings
            .samples
            .as_ref()
            .is_some_and(|it| it.event.is_tracepoint());
        let is_inherited = matches!(target, PerfTarget::Command(_)) && !loses_events && !has_bursts;

        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(ClockSource::new()?)];
        let (ebpf, plans, diagnostics) = match settings.samples.clone() {
            Some(_) if uses_perf => (None, perfs_samples(settings, &target), None),
            samples => {
                let sampled = if is_inherited {
                    target.clone()
                } else {
                    PerfTarget::Machine
                };
                let LoadedEbpf {
                    engine,
                    sources: theirs,
                    mut events,
                    diagnostics,
                } = EbpfEngine::load(settings, targets, command, sampled)?;
                sources.extend(theirs);
                // Mappings also show where inherited events were taken off.
                if settings.needs_perfs_samples().is_some() {
                    events.extend(perfs_samples(settings, &target));
                } else if has_stacks
                    || settings.user_probes.flag().is_some()
                    || is_inherited && samples.is_some()
                {
                    let output = EventOutput::Mappings;
                    events.push(EventPlan { target, output });
                }
                (Some(engine), events, diagnostics)
            }
        };
        let (perf, source) = PerfEngine::open(plans, settings.buffer, pins)?.unzip();
        sources.extend(source);
        let only_samples = ebpf.is_some()
            && settings.only_samples
            && is_within_perfs_reach(targets)
            && !loses_events
            && !has_bursts;
        let engines = Self {
            ebpf,
            ptrace: None,
            perf,
            only_samples,
            ends_with_command: only_samples && targets.is_command(),
        };
        Ok(OpenedEngines {
            engines,
            sources,
            diagnostics,
        })
    }

    /// The one that decides whom to follow comes first.
    fn all(&mut self) -> impl DoubleEndedIterator<Item = &mut dyn Engine> {
        let ebpf = self.ebpf.iter_mut().map(|it| it as &mut dyn Engine);
        let ptrace = self.ptrace.iter_mut().map(|it| it as &mut dyn Engine);
        ebpf.chain(ptrace)
            .chain(self.perf.iter_mut().map(|it| it as &mut dyn Engine))
    }

    /// That of the one that follows tasks, unless perf events are enough.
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

    pub fn python_table(&mut self) -> Option<PythonTable> {
        self.all().find_map(Engine::python_table)
    }

    /// `None` if every event can have Python's frames.
    pub fn why_no_python(&self, settings: &CaptureSettings) -> Option<&'static str> {
        if settings.needs_perfs_samples().is_some() {
            return Some("samples have them only with one -e, and without --guest");
        }
        if settings.samples.is_some() && READS_TAKE_A_LOCK.is_here() {
            return Some("this kernel cannot take them safely for samples; try: rtrace doctor");
        }
        (self.ebpf.is_none() && settings.samples.is_some()).then_some(
            "for samples they take eBPF; try: as root, on the command or on Python's own pid",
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

    /// The programs on perf events do nothing for a task until it is followed, so that all of a
    /// task's sources begin at that one instant.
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

    /// Each is stopped even if another fails.
    pub fn end(&mut self, patience: Duration) -> Result<()> {
        self.all()
            .rev()
            .map(|engine| engine.end(patience))
            .fold(Ok(()), Result::and)
    }
}
