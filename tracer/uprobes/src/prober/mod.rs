//! Attaches and removes uprobes as the targets fork, load libraries and exit.
//!
//! Each probe is attached to one process, so other processes that map the same file are not slowed.

mod plans;

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use self::plans::{PlannedFile, ProbePlans};
use crate::{file::ProbedFile, libraries::files_of_program};
use rtrace_capture::{Follow, Targets, UserProbes, ebpf::Uprobes};
use rtrace_kernel::{
    last_close::close_in_dying_child,
    launch::HeldCommand,
    mappings::{AddressSpaceChange, MappedCode, Pins},
    processes,
    status::TaskStatus,
    threads,
};
use rtrace_model::{Notice, Pid, Tid};

const PERIOD: Duration = Duration::from_secs(1);
/// The hits per second at which to warn. At a microsecond or two each, this many take a large part
/// of a CPU.
const MANY_HITS: u64 = 100_000;
/// How many threads remove probes. The kernel waits a while for each removal, and some of those
/// waits can overlap.
const REMOVAL_THREADS: usize = 16;

enum ProberMessage {
    Mapped(Pid, MappedCode),
    Forked {
        parent: Pid,
        child: Pid,
    },
    Ended(Pid),
    /// Asks the thread to stop. It drops the sender once it has raised its last notices.
    Stop(mpsc::Sender<()>),
}

/// The thread that maintains the probes. Dropping this removes them all.
pub struct Prober {
    messages: Sender<ProberMessage>,
    thread: Option<JoinHandle<()>>,
}

/// A file in one process, with the BPF links that keep its probes attached.
type AttachedFile = (Arc<PlannedFile>, Vec<OwnedFd>);

struct PlacedProbes {
    uprobes: Uprobes,
    plans: ProbePlans,
    processes: FxHashMap<Pid, Vec<AttachedFile>>,
    follows_children: bool,
    /// Each probe's hit count at the last check, by probe number. `None` once the warning about
    /// their cost has been given.
    hits: Option<FxHashMap<u16, u64>>,
}

impl Prober {
    /// Starts the thread. Returns once the probes are in every file that the targets have mapped,
    /// or that the command is expected to map.
    pub fn start(
        uprobes: Uprobes,
        wanted: &UserProbes,
        targets: &Targets,
        command: Option<&HeldCommand>,
        pins: &Pins,
    ) -> Result<Self> {
        let (pids, files): (Vec<_>, Vec<_>) = match command.filter(|_| targets.is_command()) {
            Some(command) => files_of_program(&command.path, &command.environment)
                .into_iter()
                .map(|file| (command.pid(), file))
                .unzip(),
            None => targets
                .mapped_now()
                .filter_map(|(pid, mapped)| Some((pid, ProbedFile::mapped_by(pid, &mapped)?)))
                .unzip(),
        };
        let known = targets.running_processes().into_iter().chain(
            command
                .filter(|_| targets.is_command())
                .map(HeldCommand::pid),
        );
        let mut placed = PlacedProbes {
            uprobes,
            plans: ProbePlans::new(wanted.clone()),
            processes: known.map(|pid| (pid, Vec::new())).collect(),
            follows_children: targets.follow == Follow::Children,
            hits: Some(FxHashMap::default()),
        };
        let mut distinct = Vec::<ProbedFile>::new();
        let mut owners = Vec::new();
        for (pid, file) in pids.into_iter().zip(files) {
            match distinct.iter().position(|it| it.identity == file.identity) {
                Some(index) => owners.push((pid, index)),
                None => {
                    owners.push((pid, distinct.len()));
                    distinct.push(file);
                }
            }
        }
        placed.plans.check(&distinct)?;
        let planned: Vec<_> = distinct
            .into_iter()
            .map(|file| placed.plans.plan_file(file, &mut placed.uprobes))
            .collect::<Result<_>>()?;
        placed.plans.fail_if_all_refused()?;
        for (pid, index) in owners {
            planned[index]
                .iter()
                .try_for_each(|file| placed.place(pid, file).map(drop))?;
        }

        let (messages, received) = mpsc::channel();
        let sender = messages.clone();
        pins.watch(Box::new(move |change| {
            _ = sender.send(match change {
                AddressSpaceChange::Mapped(pid, mapped) => {
                    ProberMessage::Mapped(pid, mapped.clone())
                }
                AddressSpaceChange::Forked { parent, child } => {
                    ProberMessage::Forked { parent, child }
                }
                AddressSpaceChange::Ended(pid) => ProberMessage::Ended(pid),
            });
        }));
        let thread = threads::named("prober")
            .spawn(move || placed.run(received))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            messages,
            thread: Some(thread),
        })
    }

    /// Begins to remove the probes, and returns once the notices about patterns that matched
    /// nothing are raised.
    pub fn stop(&self) {
        let (done, waiting) = mpsc::channel();
        _ = self.messages.send(ProberMessage::Stop(done));
        _ = waiting.recv();
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

impl PlacedProbes {
    fn run(mut self, messages: mpsc::Receiver<ProberMessage>) {
        let (closing, closed) = mpsc::channel::<OwnedFd>();
        let closed = std::sync::Mutex::new(closed);
        thread::scope(|scope| {
            for _ in 0..REMOVAL_THREADS {
                _ = threads::named("unprobe").spawn_scoped(scope, || {
                    std::iter::from_fn(|| closed.lock().ok()?.recv().ok())
                        .for_each(close_in_dying_child)
                });
            }
            let close = move |files: Vec<(_, Vec<OwnedFd>)>| {
                files
                    .into_iter()
                    .flat_map(|(_, links)| links.into_iter().rev())
                    .for_each(|link| _ = closing.send(link))
            };
            let mut last_check = Instant::now();
            let done = loop {
                match messages.recv_timeout(PERIOD) {
                    Ok(ProberMessage::Mapped(pid, mapped)) => {
                        let placed = self.map(pid, &mapped);
                        self.warn_if_late(pid, placed);
                    }
                    Ok(ProberMessage::Forked { parent, child }) => {
                        let placed = self.fork(parent, child);
                        self.warn_if_late(child, placed);
                    }
                    Ok(ProberMessage::Ended(pid)) => {
                        close(self.processes.remove(&pid).unwrap_or_default())
                    }
                    Ok(ProberMessage::Stop(done)) => break Some(done),
                    Err(RecvTimeoutError::Disconnected) => break None,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if last_check.elapsed() >= PERIOD {
                    self.warn_if_costly(
                        std::mem::replace(&mut last_check, Instant::now()).elapsed(),
                    );
                }
            };
            self.plans.warn_about_unmatched();
            // Dropping the receiver too makes a second `stop` return at once.
            drop((done, messages));
            self.processes.drain().for_each(|(_, files)| close(files));
        });
    }

    /// Probes a file that the process has just mapped. Returns whether any probes were attached.
    fn map(&mut self, pid: Pid, mapped: &MappedCode) -> Result<bool> {
        let file = self
            .processes
            .get(&pid)
            .and_then(|_| ProbedFile::mapped_by(pid, mapped));
        let planned = file
            .map(|file| self.plans.plan_file(file, &mut self.uprobes))
            .transpose()?;
        self.plans.warn_about_refusals();
        planned
            .flatten()
            .map_or(Ok(false), |file| self.place(pid, &file))
    }

    /// Gives a new child its parent's probes. Returns whether any were attached.
    fn fork(&mut self, parent: Pid, child: Pid) -> Result<bool> {
        let Some(files) = self
            .processes
            .get(&parent)
            .filter(|_| self.follows_children)
        else {
            return Ok(false);
        };
        let files = Vec::from_iter(files.iter().map(|(file, _)| file.clone()));
        self.processes.entry(child).or_default();
        files
            .iter()
            .try_for_each(|file| self.place(child, file).map(drop))?;
        Ok(!files.is_empty())
    }

    fn place(&mut self, pid: Pid, file: &Arc<PlannedFile>) -> Result<bool> {
        let placed = self.processes.entry(pid).or_default();
        if placed.iter().any(|(known, _)| Arc::ptr_eq(known, file)) {
            return Ok(false);
        }
        // Keep the links even after a failure: closing them here is slow, and would delay all other
        // probes.
        let mut links = Vec::new();
        let attached = file.probes.iter().try_for_each(|(number, name, points)| {
            points.iter().try_for_each(|point| {
                links.push(
                    self.uprobes
                        .attach(pid, &file.handle, *number, *point)
                        .with_context(|| format!("cannot probe {name}"))?,
                );
                anyhow::Ok(())
            })
        });
        placed.push((file.clone(), links));
        attached.map(|()| true)
    }

    fn warn_if_late(&mut self, pid: Pid, placed: Result<bool>) {
        let is_gone =
            || !processes::has_thread(pid, Tid(pid.0)) || TaskStatus::of(Tid(pid.0)).has_ended();
        match placed {
            Ok(false) => {}
            Err(error) if !is_gone() => Notice::of_error("not_probed", &error).raise(),
            Ok(true) | Err(_) => Notice::new(
                "probes_placed_late",
                "probes are added to a new process or library a moment late, so its first calls \
                 may be missing",
            )
            .raise(),
        }
    }

    fn warn_if_costly(&mut self, period: Duration) -> Option<()> {
        let earlier = self.hits.as_mut()?;
        let probes = self.plans.all().flat_map(|file| &file.probes);
        let rates = Vec::from_iter(probes.map(|(number, name, _)| {
            let now = self.uprobes.hits(*number);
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
