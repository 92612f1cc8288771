//! Keeps the probes in place as the targets fork, load libraries and exit.
//!
//! Only traced processes get breakpoints, so others that map the same file are not slowed. Three
//! things put a probe in place before the code that it is for can run:
//!
//! - New threads and processes inherit the probes of every file that is known so far, or else a new
//!   process waits at its birth for [batches] of its own.
//! - The files that a command is expected to map are probed before it starts.
//! - A command waits in the dynamic linker until the files that it has just mapped are probed.
//!
//! Where none of them applies, the prober reports a gap.

mod batches;
mod family;
mod placed;
mod plans;
mod probe_set;
mod waiting;

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, OnceLock,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use self::{family::Family, placed::PlacedProbes, plans::ProbePlans, probe_set::Opener};
use crate::{file::ProbedFile, libraries::CommandFiles};
use rtrace_capture::{Follow, Targets, UserProbes, ebpf::Uprobes};
use rtrace_kernel::{
    last_close::close_in_dying_child,
    launch::HeldCommand,
    mappings::{Pins, TaskChange, TaskChanges},
    perf::Heirs,
    priority, threads,
};
use rtrace_model::{Nanos, Notice, Pid};

const PERIOD: Duration = Duration::from_secs(1);
/// How often to look for a process that waits to overwrite a probed file.
const WRITERS_PERIOD: Duration = Duration::from_millis(50);
/// The hits per second at which to warn. At a microsecond or two each, this many take a large part
/// of a CPU.
const MANY_HITS: u64 = 100_000;
/// How many threads remove probes. The kernel waits a while for each removal, and some of those
/// waits can overlap.
const REMOVAL_THREADS: usize = 16;
/// Removing this many breakpoints takes so long that the user is told why rtrace has not exited.
const MANY_BREAKPOINTS: usize = 100;

enum ProberMessage {
    Changed(TaskChanges),
    /// Asks the thread to stop. Once it has raised its last notices, it replies with the number of
    /// breakpoints to remove.
    Stop(mpsc::Sender<usize>),
}

/// The thread that maintains the probes. Dropping this removes them all.
pub struct Prober {
    messages: Sender<ProberMessage>,
    thread: Option<JoinHandle<()>>,
    /// How many breakpoints there were when the thread stopped.
    to_remove: OnceLock<usize>,
}

struct ProberThread {
    family: Family,
    removers: Vec<JoinHandle<()>>,
    /// Running targets may change between their first probing and the start of the run. This is
    /// `Some` until they have been looked at again.
    unchecked: Option<Targets>,
    /// The changes that must wait for the next pass of the drain, which may bring earlier ones.
    early: Vec<TaskChange>,
    /// Each probe's hit count at the last check, by probe number. `None` once the warning about
    /// their cost has been given.
    hits: Option<FxHashMap<u16, u64>>,
}

impl Prober {
    /// Starts the thread. Returns once the probes are in every file that the targets have mapped,
    /// or that the command is expected to map.
    pub fn start(
        mut uprobes: Uprobes,
        wanted: &UserProbes,
        targets: &Targets,
        command: Option<&HeldCommand>,
        pins: &Pins,
    ) -> Result<Self> {
        uprobes.expect(wanted);
        let heirs = match targets.follow {
            Follow::Children => Heirs::ThreadsAndProcesses,
            Follow::Threads | Follow::Nothing => Heirs::Threads,
        };
        let opener = Opener::find()?;
        let (removals, removers) = start_removers();
        let placed = PlacedProbes::new(uprobes, opener, heirs, removals);
        let mut prober = ProberThread {
            family: Family::new(placed, ProbePlans::new(wanted.clone())),
            removers,
            unchecked: Some(targets.clone()).filter(|it| !it.is_command()),
            early: Vec::new(),
            hits: Some(FxHashMap::default()),
        };
        let probed = match command.filter(|_| targets.is_command()) {
            Some(command) => prober.probe_command(command, wanted),
            None => prober.probe_running(targets, wanted),
        };
        if let Err(error) = probed {
            prober.remove_all();
            return Err(error);
        }
        for process in prober.family.placed.processes.values_mut() {
            process
                .since
                .values_mut()
                .for_each(|since| *since = Nanos(0));
        }

        let (messages, received) = mpsc::channel();
        let sender = messages.clone();
        let set_sent_until = prober.family.placed.uprobes.sent_until_setter();
        pins.watch_tasks(Box::new(move |changes| {
            set_sent_until(changes.until);
            _ = sender.send(ProberMessage::Changed(changes))
        }));
        let thread = threads::named("prober")
            .spawn(move || prober.run(received))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            messages,
            thread: Some(thread),
            to_remove: OnceLock::new(),
        })
    }

    /// Begins to remove the probes, and returns once the notices about patterns that matched
    /// nothing are raised.
    pub fn stop(&self) {
        self.to_remove.get_or_init(|| {
            let (done, waiting) = mpsc::channel();
            _ = self.messages.send(ProberMessage::Stop(done));
            waiting.recv().unwrap_or(0)
        });
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.stop();
        if let Some(count @ MANY_BREAKPOINTS..) = self.to_remove.get().copied() {
            let text = format!(
                "the trace has ended; the kernel is removing {count} breakpoints, which takes up \
                 to a tenth of a second for each"
            );
            Notice::new("costly_probes", text).raise();
        }
        self.thread.take().map(JoinHandle::join);
    }
}

/// Starts threads that close the links that are sent to them, until the sender is dropped.
fn start_removers() -> (Sender<OwnedFd>, Vec<JoinHandle<()>>) {
    let (removals, links) = mpsc::channel();
    let links = Arc::new(Mutex::new(links));
    let start = |_| {
        let links = links.clone();
        let next = move || links.lock().ok()?.recv().ok();
        let remove = || std::iter::from_fn(next).for_each(close_in_dying_child);
        threads::named("unprobe").spawn(remove).ok()
    };
    (removals, (0..REMOVAL_THREADS).filter_map(start).collect())
}

impl ProberThread {
    fn probe_command(&mut self, command: &HeldCommand, wanted: &UserProbes) -> Result<()> {
        let (family, pid) = (&mut self.family, command.pid());
        let expected = CommandFiles::of(command, wanted);
        family.add_process(pid);
        family
            .plans
            .check(&expected.files, expected.may_run_other_code)?;
        let is_inherited = matches!(family.placed.opener, Opener::Tracefs(_));
        let waiting = is_inherited
            .then(|| waiting::plan(&expected.files, family.placed.may_swap))
            .flatten();
        let births = || waiting::at_birth(&expected.files);
        family.placed.allow_batches(births);
        let files = expected.files.into_iter().map(|file| (file, Vec::new()));
        self.probe_files(files.collect(), pid)?;
        if let Some((breakpoints, linker)) = waiting {
            let family = &mut self.family;
            let id = family.placed.add_set(breakpoints)?;
            family.placed.place(id, pid)?;
            family.waiting = Some((id, linker));
        }
        Ok(())
    }

    fn probe_running(&mut self, targets: &Targets, wanted: &UserProbes) -> Result<()> {
        let pids = targets.running_processes();
        pids.iter().for_each(|pid| self.family.add_process(*pid));
        let (mut files, mut users) = (Vec::<ProbedFile>::new(), Vec::<Vec<Pid>>::new());
        for (pid, mapped) in targets.mapped_now() {
            let Some(file) = ProbedFile::mapped_by(pid, &mapped) else {
                continue;
            };
            match files.iter().position(|it| it.identity == file.identity) {
                Some(index) => users[index].push(pid),
                None => {
                    files.push(file);
                    users.push(vec![pid]);
                }
            }
        }
        crate::libraries::add_named_modules(&mut files, wanted);
        users.resize(files.len(), Vec::new());
        self.family.plans.check(&files, false)?;
        let births = || waiting::at_birth(&files);
        self.family.placed.allow_batches(births);
        let first = pids.first().copied().unwrap_or_default();
        self.probe_files(files.into_iter().zip(users).collect(), first)
    }

    /// Probes each file in the processes that map it. A file that none maps yet is probed in
    /// `expected`.
    fn probe_files(&mut self, files: Vec<(ProbedFile, Vec<Pid>)>, expected: Pid) -> Result<()> {
        let family = &mut self.family;
        let mut planned = Vec::new();
        for (file, users) in files {
            let identity = file.identity.clone();
            let plan = family.plans.plan_file(file, &mut family.placed.uprobes)?;
            planned.extend(plan.map(|plan| (identity, plan, users)));
        }
        family.plans.fail_if_all_refused()?;
        for (identity, plan, users) in planned {
            if users.is_empty() {
                family.probe(expected, &identity, plan.clone())?;
            }
            for pid in users {
                let id = family.probe(pid, &identity, plan.clone())?;
                family
                    .placed
                    .processes
                    .entry(pid)
                    .or_default()
                    .mapped
                    .insert(id);
            }
        }
        Ok(())
    }

    fn run(mut self, messages: mpsc::Receiver<ProberMessage>) {
        // A command waits for this thread at each exec, and keeps a CPU busy while it does.
        priority::lower_nice();
        let (mut last_count, mut last_writers) = (Instant::now(), Instant::now());
        let done = loop {
            match messages.recv_timeout(WRITERS_PERIOD) {
                Ok(ProberMessage::Changed(changes)) => self.follow(changes),
                Ok(ProberMessage::Stop(done)) => break Some(done),
                Err(RecvTimeoutError::Disconnected) => break None,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if last_writers.elapsed() >= WRITERS_PERIOD {
                last_writers = Instant::now();
                self.family.yield_to_writers();
            }
            if last_count.elapsed() >= PERIOD {
                self.warn_if_costly(std::mem::replace(&mut last_count, Instant::now()).elapsed());
            }
        };
        self.family.plans.warn_about_unmatched();
        let sets = self.family.placed.sets.values();
        done.map(|done| done.send(sets.map(|set| set.perf_breakpoints()).sum()));
        drop(messages);
        self.remove_all();
    }

    fn follow(&mut self, mut read: TaskChanges) {
        self.early.append(&mut read.changes);
        self.early.sort_by_key(|change| change.time);
        let due = self
            .early
            .partition_point(|change| change.time <= read.until);
        self.early
            .drain(..due)
            .for_each(|change| self.family.apply(change));
        if let Some(targets) = self.unchecked.take() {
            self.family.look_at_all(targets.running_processes());
        }
        if read.has_missed {
            self.family.report_gap_in_all();
            let pids = self.family.placed.processes.keys().copied().collect();
            self.family.look_at_all(pids);
        }
        self.family.placed.uprobes.set_probed_until(read.until);
        self.family.limit_batches();
    }

    fn remove_all(self) {
        self.family.placed.uprobes.set_probed_until(Nanos(u64::MAX));
        let remains = self.family.placed.remove_all();
        self.removers.into_iter().for_each(|it| _ = it.join());
        drop(remains);
    }

    fn warn_if_costly(&mut self, period: Duration) -> Option<()> {
        let earlier = self.hits.as_mut()?;
        let probes = self.family.plans.all().flat_map(|file| &file.probes);
        let rates = Vec::from_iter(probes.map(|(number, name, _)| {
            let now = self.family.placed.uprobes.hits(*number);
            (
                ((now - earlier.insert(*number, now).unwrap_or(0)) as f64 / period.as_secs_f64())
                    as u64,
                name.clone(),
            )
        }));
        let total = Some(rates.iter().map(|(rate, _)| rate).sum::<u64>())
            .filter(|total| *total >= MANY_HITS)?;
        self.hits = None;
        Notice::new(
            "costly_probes",
            format!(
                "the probes fire {total} times a second, which slows the target badly; the \
                 busiest is {}",
                rates.iter().max()?.1
            ),
        )
        .raise();
        Some(())
    }
}
