//! Loads and attaches the programs that the collectors name, and runs the scans.

use std::{
    io,
    os::fd::BorrowedFd,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use rtrace_ebpf::control::{Config, option};
use zerocopy::FromZeros;

use super::{
    collector::{Attachment, LoadSetup, ProbeSite},
    collectors,
    probes::Probes,
    rings::Rings,
    runtimes::InterpreterMaps,
    scanner::Scanner,
    target_maps::{TargetKeys, TargetMaps},
    uprobes::Uprobes,
};
use crate::{
    perf::{EventOutput, EventPlan, PerfTarget},
    settings::{CaptureSettings, StackCapture},
    source::{DrainWaker, Engine, InterpreterTable, Source},
    targets::Targets,
};
use rtrace_kernel::{
    bugs::READS_TAKE_A_LOCK,
    ebpf::{Diagnostics, EbpfObject, EbpfRing, Hook, MappedCell},
    family, file_limit,
    launch::HeldCommand,
    perf::online_cpus,
    processes, threads,
};
use rtrace_model::{Nanos, Notice, failure::Failure};

/// The most bytes that one pass of the drain takes from one ring buffer.
const BYTES_PER_PASS: usize = 256 << 10;
/// For how many threads the last stack is remembered. Others send their whole stack at each call.
const REMEMBERED_STACKS: u32 = 1 << 14;
const SCAN_FAILED: &str = "cannot look for calls in progress";

/// The eBPF engine. Its programs are attached once it is loaded, but follow no task until `begin`.
pub struct EbpfEngine {
    targets: Targets,
    chosen: TargetMaps,
    /// `None` if no uprobes are wanted, or once the session has taken them.
    pub uprobes: Option<Uprobes>,
    interpreters: Option<InterpreterMaps>,
    probes: Arc<Probes>,
    /// `None` once `begin` has moved the scanner to its own thread.
    scanner: Option<Scanner>,
    /// The scanner thread's channels. Dropping the sender tells the thread to make its last scan.
    scanning: Option<(Sender<()>, Receiver<Result<()>>)>,
}

/// A loaded engine, with the sources, perf events and log that the caller must run for it.
pub struct LoadedEbpf {
    pub engine: EbpfEngine,
    pub sources: Vec<Box<dyn Source>>,
    /// The perf events to open, which run the engine's programs.
    pub events: Vec<EventPlan>,
    pub diagnostics: Option<Diagnostics>,
}

impl EbpfEngine {
    pub fn load(
        settings: &CaptureSettings,
        targets: &Targets,
        command: Option<&HeldCommand>,
        sampled: PerfTarget,
    ) -> Result<LoadedEbpf> {
        // Each map, program and uprobe holds a file descriptor, and a wide glob can match thousands
        // of uprobes.
        file_limit::raise();
        let choice = TargetKeys::new(targets, command)?;
        // The CPU count only sizes the ring buffers, so a guess will do on a machine without sysfs.
        let cpus = online_cpus().map_or(2, |cpus| cpus.len());
        let has_samples = settings.samples_by_ebpf().is_some();
        let mut tracepoints = settings.tracepoints.iter();
        let has_locks = tracepoints.any(|(spec, _)| spec.name.starts_with("lock:"));
        let rings = Rings::new(cpus, settings.buffer, has_samples || has_locks);
        let mut setup = LoadSetup {
            config: Config::new_zeroed(),
            sizes: [&rings.sizes[..], &choice.sizes()].concat(),
        };
        rings.configure(&mut setup.config);
        setup.turn_on(option::LOCK_TRACEPOINTS, has_locks);
        setup.turn_on(option::STACKS, settings.stacks == StackCapture::All);
        setup.turn_on(
            option::BLOCKED_STACKS,
            settings.stacks == StackCapture::Blocked,
        );
        setup.turn_on(option::NO_KERNEL_FRAMES, settings.hides_kernel_frames);
        let has_stacks = settings.stacks != StackCapture::None;
        InterpreterMaps::configure(&mut setup, has_stacks, settings.current_tasks);
        if settings.stacks == StackCapture::All {
            setup.size("SENT_STACKS", REMEMBERED_STACKS);
        }
        let collectors = collectors::wanted(settings, targets, sampled);
        collectors.iter().for_each(|it| it.configure(&mut setup));

        let mut object = EbpfObject::load(setup.config, &setup.sizes, settings.debug)?;
        if settings.takes_stacks_with_interrupts_off()
            && let Some(bug) = READS_TAKE_A_LOCK.explain()
        {
            Notice::of_error("kernel_bug_avoided", &bug.into()).raise();
        }
        let (mut sources, mut wanted) = (Vec::<Box<dyn Source>>::new(), Vec::new());
        for (name, size) in &rings.sizes {
            sources.push(Box::new(EbpfRing::new(
                object.take_map(name)?,
                *size as usize,
            )?));
        }
        for collector in collectors {
            wanted.extend(collector.probes(&object)?);
            sources.extend(collector.set_up(&mut object)?);
        }
        // Start with the syscall programs, which are attached last but take longest to verify.
        let mut programs: Vec<_> = wanted
            .iter()
            .rev()
            .map(|probe| (probe.program, hook(probe)))
            .collect();
        programs.extend(Scanner::first_programs(settings, targets));
        object.verify(&programs)?;

        let (mut attached, mut events, mut uprobes) = (Vec::new(), Vec::new(), None);
        for Attachment {
            program,
            site,
            if_skipped,
        } in wanted
        {
            match site {
                ProbeSite::Tracepoint(name) => {
                    attached.push((object.attach(program, name)?, if_skipped))
                }
                ProbeSite::TracepointTwice(name) => {
                    attached.push((object.attach_twice(program, name)?, if_skipped))
                }
                ProbeSite::EveryHit(event) => {
                    attached.push((object.attach_to_hits(program, &event)?, if_skipped))
                }
                ProbeSite::Each(events) => {
                    attached.push((object.attach_to_each(program, &events)?, if_skipped))
                }
                ProbeSite::Raw(names) => {
                    attached.push((object.attach_to_raw(program, &names)?, if_skipped))
                }
                ProbeSite::Uprobes => {
                    let sessions = setup.config.options & option::SESSIONS != 0;
                    let has_tls = settings.user_probes.tls.is_some();
                    let (opened, source) = Uprobes::new(&mut object, sessions, has_tls)?;
                    uprobes = Some(opened);
                    sources.push(source);
                }
                ProbeSite::PerfEvent(sampling, target, cookie) => {
                    let is_optional = program == "sample" && settings.samples_are_optional;
                    let program = object.for_perf_events(program)?;
                    let output = EventOutput::Program(sampling, program, cookie);
                    events.push(EventPlan {
                        target,
                        output,
                        is_optional,
                    });
                }
            }
        }
        let probes = Arc::new(Probes::new(
            MappedCell::new(object.take_map("COUNTERS")?)?,
            attached,
        ));
        sources.push(Box::new(Arc::clone(&probes)));
        let diagnostics = object.diagnostics()?;
        let engine = Self {
            targets: targets.clone(),
            uprobes,
            chosen: choice.fill_maps(&mut object)?,
            interpreters: (has_stacks || settings.current_tasks)
                .then(|| InterpreterMaps::take(&mut object))
                .transpose()?,
            scanner: Some(Scanner::new(
                object,
                Arc::clone(&probes),
                settings,
                targets,
            )?),
            scanning: None,
            probes,
        };
        Ok(LoadedEbpf {
            engine,
            sources,
            events,
            diagnostics,
        })
    }

    /// Excludes the processes that read `output` from the trace, to avoid a feedback loop.
    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) -> Result<()> {
        if !self.targets.may_include_readers() {
            return Ok(());
        }
        self.chosen.hide(&processes::readers_of(output))
    }
}

fn hook(probe: &Attachment) -> Hook<'static> {
    match probe.site {
        ProbeSite::Tracepoint(name) | ProbeSite::TracepointTwice(name) => Hook::Tracepoint(name),
        ProbeSite::EveryHit(_) | ProbeSite::Each(_) => Hook::TracepointEvent,
        ProbeSite::Raw(_) => Hook::RawTracepoints,
        ProbeSite::PerfEvent(..) => Hook::PerfEvents,
        ProbeSite::Uprobes => Hook::Uprobes,
    }
}

impl Engine for EbpfEngine {
    fn interpreter_table(&mut self) -> Option<InterpreterTable> {
        let mut maps = self.interpreters.take()?;
        Some(Box::new(move |pid, process| maps.add(pid, process)))
    }

    fn begin(&mut self) -> Result<()> {
        let mut scanner = self.scanner.take().context("the trace has begun already")?;
        self.chosen.add_descendants()?;
        scanner.follow_targets()?;
        for _ in 1..family::LISTINGS {
            if !self.chosen.add_descendants()? {
                break;
            }
            scanner.follow_targets()?;
        }
        if let [pid, ..] = self.targets.pids[..]
            && !self.targets.is_system_wide()
            && self.probes.counters().followed == 0
        {
            let cause = format!("cannot attach to {pid}: it has ended, or is a kernel thread");
            return Err(Failure::new(cause)
                .remedy("ps -e, to find a live process")
                .into());
        }
        let ((stop, stopped), (scanned, result)) = (mpsc::channel(), mpsc::channel());
        threads::named("scanner")
            .spawn(move || scanned.send(scanner.run(&stopped)))
            .context(threads::CANNOT_START)?;
        self.scanning = Some((stop, result));
        Ok(())
    }

    fn has_targets(&mut self) -> Result<bool> {
        // The scanner ends by itself only if it has failed, or found no task left.
        match self.scanning.as_ref().map(|(_, result)| result.try_recv()) {
            Some(Err(TryRecvError::Empty)) => {
                Ok(self.targets.is_endless() || self.probes.alive() != 0)
            }
            Some(Ok(scanned)) => scanned.map(|()| false).context(SCAN_FAILED),
            Some(Err(TryRecvError::Disconnected)) | None => Ok(false),
        }
    }

    fn end(&mut self, patience: Duration) -> Result<()> {
        let result = self.scanning.take().map(|(_stop, result)| result);
        let scanned = result.and_then(|result| result.recv_timeout(patience).ok());
        self.probes.detach();
        scanned.unwrap_or(Ok(())).context(SCAN_FAILED)
    }
}

impl Source for EbpfRing {
    fn watch(&mut self, waker: &DrainWaker) -> io::Result<()> {
        waker.add(&*self)
    }

    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        Ok(self.drain(frames, BYTES_PER_PASS))
    }
}
