//! Keeps probes in the targets' own code, as their processes and libraries come and go.
//!
//! A probe is put into one process, so that no other that shares the file pays for it.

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
use crate::{ProbedFile, files_of_program};
use rtrace_capture::{Follow, Targets, UserProbes, ebpf::Uprobes};
use rtrace_kernel::{
    last_close::close_in_dying_child,
    launch::HeldCommand,
    mappings::{MappedCode, Pins, SpaceNews},
    processes,
    status::TaskStatus,
    threads,
};
use rtrace_model::{Notice, Pid, Tid};

const PERIOD: Duration = Duration::from_secs(1);
/// At a microsecond or two each, so many hits a second take a large part of a CPU.
const MANY_HITS: u64 = 100_000;
/// The kernel waits a while for each probe that it takes out, and some of those waits can overlap.
const CLOSERS: usize = 16;

enum ProberNews {
    Mapped(Pid, MappedCode),
    Forked {
        parent: Pid,
        child: Pid,
    },
    Ended(Pid),
    /// The sender is dropped once the last notices are raised.
    Stop(mpsc::Sender<()>),
}

/// Dropping it takes all probes out.
pub struct Prober {
    news: Sender<ProberNews>,
    thread: Option<JoinHandle<()>>,
}

/// A file of a process, with the links that hold its probes.
type HeldFile = (Arc<PlannedFile>, Vec<OwnedFd>);

struct PlacedProbes {
    uprobes: Uprobes,
    plans: ProbePlans,
    processes: FxHashMap<Pid, Vec<HeldFile>>,
    follows_children: bool,
    /// By number, as they were a period ago. `None` once they have been warned of.
    hits: Option<FxHashMap<u16, u64>>,
}

impl Prober {
    /// Returns once the probes are in all that the targets have mapped, or that the command will.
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
            .map(|file| placed.plans.of(file, &mut placed.uprobes))
            .collect::<Result<_>>()?;
        placed.plans.check_any_is_left()?;
        for (pid, index) in owners {
            planned[index]
                .iter()
                .try_for_each(|file| placed.place(pid, file).map(drop))?;
        }

        let (news, received) = mpsc::channel();
        let teller = news.clone();
        pins.watch(Box::new(move |told| {
            _ = teller.send(match told {
                SpaceNews::Mapped(pid, mapped) => ProberNews::Mapped(pid, mapped.clone()),
                SpaceNews::Forked { parent, child } => ProberNews::Forked { parent, child },
                SpaceNews::Ended(pid) => ProberNews::Ended(pid),
            });
        }));
        let thread = threads::named("prober")
            .spawn(move || placed.run(received))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            news,
            thread: Some(thread),
        })
    }

    /// Begins to remove the probes, and returns once the notices about patterns that matched
    /// nothing are raised.
    pub fn stop(&self) {
        let (done, waiting) = mpsc::channel();
        _ = self.news.send(ProberNews::Stop(done));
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
    fn run(mut self, news: mpsc::Receiver<ProberNews>) {
        let (closing, closed) = mpsc::channel::<OwnedFd>();
        let closed = std::sync::Mutex::new(closed);
        thread::scope(|scope| {
            for _ in 0..CLOSERS {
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
            let mut looked = Instant::now();
            let done = loop {
                match news.recv_timeout(PERIOD) {
                    Ok(ProberNews::Mapped(pid, mapped)) => {
                        let placed = self.map(pid, &mapped);
                        self.tell_of_late(pid, placed);
                    }
                    Ok(ProberNews::Forked { parent, child }) => {
                        let placed = self.fork(parent, child);
                        self.tell_of_late(child, placed);
                    }
                    Ok(ProberNews::Ended(pid)) => {
                        close(self.processes.remove(&pid).unwrap_or_default())
                    }
                    Ok(ProberNews::Stop(done)) => break Some(done),
                    Err(RecvTimeoutError::Disconnected) => break None,
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if looked.elapsed() >= PERIOD {
                    self.mind_cost(std::mem::replace(&mut looked, Instant::now()).elapsed());
                }
            };
            self.plans.tell_of_unmatched();
            // Dropping the receiver too makes a second `stop` return at once.
            drop((done, news));
            self.processes.drain().for_each(|(_, files)| close(files));
        });
    }

    /// This and the next say whether they have placed any.
    fn map(&mut self, pid: Pid, mapped: &MappedCode) -> Result<bool> {
        let file = self
            .processes
            .get(&pid)
            .and_then(|_| ProbedFile::mapped_by(pid, mapped));
        let planned = file
            .map(|file| self.plans.of(file, &mut self.uprobes))
            .transpose()?;
        self.plans.tell_of_refused();
        planned
            .flatten()
            .map_or(Ok(false), |file| self.place(pid, &file))
    }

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
        // Even those of a failure are kept, since to close them here would hold up all others.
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

    fn tell_of_late(&mut self, pid: Pid, placed: Result<bool>) {
        let is_gone =
            || !processes::has_thread(pid, Tid(pid.0)) || TaskStatus::of(Tid(pid.0)).has_ended();
        match placed {
            Ok(false) => {}
            Err(error) if !is_gone() => Notice::of_error("not_probed", &error).raise(),
            Ok(true) | Err(_) => Notice::new(
                "probes_placed_late",
                "a new process or library gets its probes a moment late, so its first calls may \
                 be missing",
            )
            .raise(),
        }
    }

    fn mind_cost(&mut self, period: Duration) -> Option<()> {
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
                "probes are hit {total} times a second, most in {}, which slows the target badly",
                rates.iter().max()?.1
            ),
        )
        .raise();
        Some(())
    }
}
