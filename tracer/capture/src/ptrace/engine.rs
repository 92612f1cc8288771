//! The thread that attaches and waits. To detach, it ends: the kernel then lets every task go
//! without waking those that sleep, as it does if rtrace is killed.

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

/// How often to look for calls that have been in progress for long.
const PERIOD: Nanos = Nanos(100_000_000);

pub struct PtraceEngine {
    queue: Arc<RecordQueue>,
    /// A running process is not touched until the run begins.
    waiting: Option<(Tracer, Quarry)>,
    /// The thread's alarm, and a channel that it closes once it has made its last report.
    running: Option<(Arc<Alarm>, Receiver<()>)>,
    quiet: Option<QuietStops>,
    interpreters: Option<InterpreterWalker>,
}

enum Quarry {
    Command {
        pid: Pid,
        is_filtered: bool,
    },
    Running {
        targets: Targets,
        /// Descendants that read the output.
        readers: OutputReaders,
    },
}

impl PtraceEngine {
    /// `command` is the target, if there is one. With `pins`, the engine tells of mappings itself.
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
        let quarry = match &command {
            Some(command) => Quarry::Command {
                pid: command.pid,
                is_filtered,
            },
            None => Quarry::Running {
                targets: targets.clone(),
                readers: OutputReaders::default(),
            },
        };
        let queue = Arc::new(RecordQueue::default());
        let code = pins.filter(|_| rules.stacks).map(CodeMaps::new);
        let is_command = command.is_some();
        let tracer = Tracer::new(rules, Arc::clone(&queue), code, command, is_filtered);
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(Arc::clone(&queue))];
        // Nothing is counted in the kernel here, so the summary counts each call itself.
        if let Some(length) = settings
            .calls
            .as_ref()
            .and_then(|calls| calls.tally?.interval)
        {
            sources.push(Box::new(Intervals::new(length)));
        }
        let mut engine = Self {
            queue,
            interpreters: (settings.stacks == StackCapture::All)
                .then(|| tracer.interpreters.clone()),
            waiting: Some((tracer, quarry)),
            running: None,
            quiet: None,
        };
        if is_command {
            engine.attach()?;
        }
        Ok((engine, sources))
    }

    /// Keeps `--descendants` from feeding on whoever reads `output`.
    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) {
        if let Some((_, Quarry::Running { targets, readers })) = &mut self.waiting
            && targets.may_include_readers()
        {
            *readers = processes::readers_of(output);
        }
    }

    fn attach(&mut self) -> Result<()> {
        let Some((mut tracer, quarry)) = self.waiting.take() else {
            return Ok(());
        };
        let ((attached, answer), (reporting, reported)) = (mpsc::channel(), mpsc::channel());
        let queue = Arc::clone(&self.queue);
        let trace = move || {
            let alarm = Alarm::for_this_thread()
                .map(Arc::new)
                .context("cannot make a timer");
            let alarm = alarm.and_then(|alarm| quarry.attach(&mut tracer).map(|()| alarm));
            let own = alarm.as_ref().ok().cloned();
            if own.is_some() {
                tracer.stop_all();
            }
            _ = attached.send(alarm);
            if let Some(alarm) = own {
                let must_stay = matches!(
                    quarry,
                    Quarry::Command {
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

/// Says why not, or what it will hide.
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

impl Quarry {
    fn attach(&self, tracer: &mut Tracer) -> Result<()> {
        match *self {
            Self::Command { pid, is_filtered } => {
                let tid = Tid(pid.0);
                ptrace::seize(tid, is_filtered)
                    .map_err(|error| explain_refusal(tid, true, &error))?;
                tracer.take_in(pid, tid, TraceeMode::Launching);
                Ok(())
            }
            Self::Running {
                ref targets,
                ref readers,
            } => {
                let mut seen = FxHashSet::default();
                // With `--no-follow`, a thread that is named must not first be taken for a bystander.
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

/// One that cannot be traced is told of, and does not keep the others from being traced.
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
    // A thread that is not yet attached may start others meanwhile.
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
        // The leader is last: once it is traced, its process's ignored signals can wake any thread.
        new.sort_by_key(|tid| tid.0 == pid.0);
        for tid in new {
            let is_wanted = follow != Follow::Nothing || tid.0 == id.0;
            let mode = if is_wanted {
                TraceeMode::Shown
            } else {
                TraceeMode::Bystander
            };
            let seized = ptrace::seize(tid, false).map(|()| tracer.take_in(pid, tid, mode));
            let Some(error) = seized.err().filter(|_| is_wanted) else {
                continue;
            };
            let status = TaskStatus::of(tid);
            let is_gone = status.has_ended() || !processes::has_thread(pid, tid);
            // One that an attached thread has started is ours already.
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

/// With `must_stay`, the tasks cannot do without us even once the trace has ended.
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
            tracer.look_around(now);
            next_look = now + PERIOD;
        }
        let wake_at = tracer
            .keep_time(now)
            .map_or(next_look, |until| until.min(next_look));
        if std::mem::replace(&mut alarm_at, wake_at) != wake_at {
            alarm.set(wake_at - now);
        }
        if reporting.is_some() && queue.is_ending.load(Ordering::Acquire) {
            tracer.stop_showing(now);
            if !must_stay {
                return tracer.prepare_to_leave();
            }
            reporting = None;
        }
        if !tracer.serve_round(true) {
            return queue.is_deserted.store(true, Ordering::Release);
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
        Ok(!self.queue.is_deserted.load(Ordering::Acquire))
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
