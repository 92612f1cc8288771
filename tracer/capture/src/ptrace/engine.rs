//! The ptrace engine, and its thread that attaches to the tracees and waits for their stops. The
//! thread detaches by exiting: the kernel then releases every tracee without waking the sleeping
//! ones, as it also does if rtrace is killed.

use std::{
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::Ordering,
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;

use super::{
    record_queue::RecordQueue,
    rules::Rules,
    runtimes::InterpreterWalker,
    snapshots::CodeMaps,
    tracer::{TraceeMode, Tracer},
};
use crate::{
    intervals::Intervals,
    settings::{CaptureSettings, StackCapture},
    source::{Engine, InterpreterTable, Source},
    targets::{Follow, Targets},
};
use rtrace_kernel::{
    clock, family,
    launch::HeldCommand,
    mappings::Pins,
    processes,
    processes::OutputReaders,
    ptrace,
    ptrace::{Alarm, QuietStops, explain_refusal},
    status::TaskStatus,
    threads,
};
use rtrace_model::{
    Nanos, Notice, Pid, Tid,
    failure::{Failure, cause},
};

/// How often to look for syscalls that have been blocked for a long time.
const PERIOD: Nanos = Nanos(100_000_000);

pub struct PtraceEngine {
    queue: Arc<RecordQueue>,
    /// Set until rtrace attaches. A running process is not attached to before the run begins.
    waiting: Option<(Tracer, AttachTarget)>,
    /// The tracing thread's alarm, and a channel that the thread closes after its last record.
    running: Option<(Arc<Alarm>, Receiver<()>)>,
    quiet: Option<QuietStops>,
    interpreters: Option<InterpreterWalker>,
}

enum AttachTarget {
    Command {
        pid: Pid,
        is_filtered: bool,
    },
    Running {
        targets: Targets,
        /// Processes that read rtrace's output, which `--descendants` must skip.
        readers: OutputReaders,
    },
}

impl PtraceEngine {
    /// `command` is given if it is the target. If `pins` is given and stacks are wanted, the engine
    /// sends the mapping records itself.
    pub fn open(
        settings: &CaptureSettings,
        targets: &Targets,
        command: Option<&mut HeldCommand>,
        pins: Option<Pins>,
    ) -> Result<(Self, Vec<Box<dyn Source>>)> {
        let rules = Rules::new(settings, targets.follow);
        let is_filtered = settings.seccomp_bpf && can_filter(settings, targets);
        let command = command.and_then(|it| {
            it.hand_to_tracer(if is_filtered {
                rules.filter()
            } else {
                Vec::new()
            })
        });
        let target = match &command {
            Some(command) => AttachTarget::Command {
                pid: command.pid,
                is_filtered,
            },
            None => AttachTarget::Running {
                targets: targets.clone(),
                readers: OutputReaders::default(),
            },
        };
        let queue = Arc::new(RecordQueue::default());
        let code = pins
            .filter(|_| rules.needs_mappings() || rules.crash_stacks)
            .map(CodeMaps::new);
        let is_command = command.is_some();
        let tracer = Tracer::new(rules, Arc::clone(&queue), code, command, is_filtered);
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(Arc::clone(&queue))];
        // ptrace keeps no tallies in the kernel, so only the ends of the intervals are sent, and
        // the summary counts each syscall itself.
        if let Some(length) = settings
            .calls
            .as_ref()
            .and_then(|calls| calls.tally?.interval)
        {
            sources.push(Box::new(Intervals::new(length)));
        }
        let has_stacks = matches!(settings.stacks, StackCapture::All | StackCapture::Crashes);
        let mut engine = Self {
            queue,
            interpreters: (has_stacks || settings.current_tasks)
                .then(|| tracer.interpreters.clone()),
            waiting: Some((tracer, target)),
            running: None,
            quiet: None,
        };
        if is_command {
            engine.attach()?;
        }
        Ok((engine, sources))
    }

    /// Excludes the processes that read `output` from `--descendants`, to avoid a feedback loop.
    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) {
        if let Some((_, AttachTarget::Running { targets, readers })) = &mut self.waiting
            && targets.may_include_readers()
        {
            *readers = processes::readers_of(output);
        }
    }

    fn attach(&mut self) -> Result<()> {
        let Some((mut tracer, target)) = self.waiting.take() else {
            return Ok(());
        };
        let ((attached, answer), (reporting, reported)) = (mpsc::channel(), mpsc::channel());
        let queue = Arc::clone(&self.queue);
        let trace = move || {
            let alarm = Alarm::for_this_thread()
                .map(Arc::new)
                .context("cannot make a timer");
            let alarm = alarm.and_then(|alarm| target.attach(&mut tracer).map(|()| alarm));
            let own = alarm.as_ref().ok().cloned();
            if own.is_some() {
                tracer.stop_all();
            }
            _ = attached.send(alarm);
            if let Some(alarm) = own {
                let must_stay = matches!(
                    target,
                    AttachTarget::Command {
                        is_filtered: true,
                        ..
                    }
                );
                run(&mut tracer, &alarm, &queue, reporting, must_stay);
            }
        };
        threads::named("ptrace")
            .spawn(trace)
            .context(threads::CANNOT_START)?;
        self.running = Some((answer.recv().context(threads::PANICKED)??, reported));
        Ok(())
    }
}

/// Whether `--seccomp-bpf` can be used. Raises a notice if the targets rule it out, or if it will
/// hide some syscalls.
fn can_filter(settings: &CaptureSettings, targets: &Targets) -> bool {
    if !targets.is_command() || targets.follow != Follow::Children {
        Notice::new(
            "seccomp_bpf_unused",
            "--seccomp-bpf is not used: it needs a command that rtrace starts, with its children \
             followed",
        )
        .raise();
        return false;
    }
    if settings.calls.as_ref().is_some_and(|calls| calls.has_all) {
        return false;
    }
    if TaskStatus::of(Tid(std::process::id())).text("Seccomp") == "2" {
        Notice::new("calls_hidden_by_seccomp", "with --seccomp-bpf, calls that this sandbox's own seccomp filter refuses are not shown").raise();
    }
    true
}

impl AttachTarget {
    fn attach(&self, tracer: &mut Tracer) -> Result<()> {
        match *self {
            Self::Command { pid, is_filtered } => {
                let tid = Tid(pid.0);
                ptrace::seize(tid, is_filtered)
                    .map_err(|error| explain_refusal(tid, true, &error))?;
                tracer.add_task(pid, tid, TraceeMode::Launching);
                Ok(())
            }
            Self::Running {
                ref targets,
                ref readers,
            } => {
                let mut seen = FxHashSet::default();
                // Attach to thread ids before process ids. Otherwise, with `--no-follow`, a thread
                // that the user named could first be attached as a bystander.
                let mut ids = targets.pids.clone();
                ids.sort_by_key(|&id| processes::process_of(id).is_ok_and(|pid| pid == id));
                for id in ids {
                    attach_to_process(tracer, id, targets.follow, &mut seen)?;
                }
                if targets.descendants {
                    attach_to_descendants(tracer, targets, readers, &mut seen)?;
                }
                Ok(())
            }
        }
    }
}

/// A descendant that cannot be traced raises a notice, and the others are still attached.
fn attach_to_descendants(
    tracer: &mut Tracer,
    targets: &Targets,
    readers: &OutputReaders,
    seen: &mut FxHashSet<Tid>,
) -> Result<()> {
    let (family, own) = (targets.processes()?, own_thread());
    for _ in 0..family::LISTINGS {
        let mut new = family.descendants(&readers.pipeline);
        new.retain(|pid| !seen.contains(&Tid(pid.0)) && !readers.terminals.contains(pid));
        if new.is_empty() {
            break;
        }
        for pid in new {
            let Err(error) = attach_to_process(tracer, pid, targets.follow, seen) else {
                continue;
            };
            let status = TaskStatus::of(Tid(pid.0));
            let tracer = status.numbers("TracerPid").next();
            if !status.has_ended() && tracer.is_some_and(|tracer| tracer != own) {
                Notice::new(
                    "children_left_out",
                    format!("a descendant is left out: {}", cause(&error)),
                )
                .raise();
            }
        }
    }
    Ok(())
}

fn own_thread() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

fn attach_to_process(
    tracer: &mut Tracer,
    id: Pid,
    follow: Follow,
    seen: &mut FxHashSet<Tid>,
) -> Result<()> {
    let pid = processes::process_of(id)?;
    if pid.0 == std::process::id() {
        bail!(Failure::usage(format!(
            "cannot attach to {id}: that is rtrace itself"
        )));
    }
    let (own, mut refusal, before) = (own_thread(), None, tracer.task_count());
    // Repeat until no new thread appears: a thread that is not yet attached may start others.
    loop {
        let mut new = if follow == Follow::Nothing && id != pid {
            vec![Tid(id.0)]
        } else {
            processes::threads_of(pid)?
        };
        new.retain(|&tid| seen.insert(tid));
        if new.is_empty() {
            break;
        }
        // Attach the leader last: once it is traced, signals that the process ignores can wake any
        // thread.
        new.sort_by_key(|tid| tid.0 == pid.0);
        for tid in new {
            let is_wanted = follow != Follow::Nothing || tid.0 == id.0;
            let mode = if is_wanted {
                TraceeMode::Shown
            } else {
                TraceeMode::Bystander
            };
            let seized = ptrace::seize(tid, false).map(|()| tracer.add_task(pid, tid, mode));
            let Some(error) = seized.err().filter(|_| is_wanted) else {
                continue;
            };
            let status = TaskStatus::of(tid);
            let is_gone = status.has_ended() || !processes::has_thread(pid, tid);
            // A thread that was started by an attached thread is already traced by us.
            if !is_gone && status.numbers("TracerPid").next() != Some(own) {
                bail!(explain_refusal(tid, false, &error));
            }
            refusal.get_or_insert_with(|| explain_refusal(tid, false, &error));
        }
    }
    refusal
        .filter(|_| tracer.task_count() == before)
        .map_or(Ok(()), |it| Err(it.into()))
}

/// The tracing thread's loop. With `must_stay`, the tracees have our seccomp filter and need a
/// tracer, so the loop continues after the trace has ended.
fn run(
    tracer: &mut Tracer,
    alarm: &Alarm,
    queue: &RecordQueue,
    reporting: Sender<()>,
    must_stay: bool,
) {
    let mut reporting = Some(reporting);
    let (mut next_look, mut alarm_at) = (Nanos(0), Nanos(0));
    loop {
        let now = clock::now();
        if now >= next_look {
            tracer.report_blocked_calls(now);
            next_look = now + PERIOD;
        }
        let wake_at = tracer
            .run_timers(now)
            .map_or(next_look, |until| until.min(next_look));
        if std::mem::replace(&mut alarm_at, wake_at) != wake_at {
            alarm.set(wake_at - now);
        }
        if reporting.is_some() && queue.is_ending.load(Ordering::Acquire) {
            tracer.stop_showing(now);
            if !must_stay {
                return tracer.prepare_to_detach();
            }
            reporting = None;
        }
        if !tracer.handle_stops(true) {
            return queue.has_no_tasks.store(true, Ordering::Release);
        }
    }
}

impl Engine for PtraceEngine {
    fn interpreter_table(&mut self) -> Option<InterpreterTable> {
        let interpreters = self.interpreters.take()?;
        Some(Box::new(move |pid, process| {
            interpreters.add(pid, process);
            Ok(())
        }))
    }

    fn begin(&mut self) -> Result<()> {
        self.quiet = Some(QuietStops::begin());
        self.attach()
    }

    fn has_targets(&mut self) -> Result<bool> {
        Ok(!self.queue.has_no_tasks.load(Ordering::Acquire))
    }

    fn end(&mut self, patience: Duration) -> Result<()> {
        self.queue.is_ending.store(true, Ordering::Release);
        if let Some((alarm, reported)) = self.running.take() {
            alarm.set(Nanos(0));
            _ = reported.recv_timeout(patience);
        }
        Ok(())
    }
}

impl Drop for PtraceEngine {
    fn drop(&mut self) {
        _ = self.end(Duration::ZERO);
    }
}
