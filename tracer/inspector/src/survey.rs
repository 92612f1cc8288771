//! Reads from `/proc` the command lines and CPU times of tasks that begin before a run or outlast
//! it, since no event reports those. They are inserted as records, so recordings have them too.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rtrace_ebpf::record::{CommandLine, CpuTime, Fork, Header, cpu_time, exit_flag, kind};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use rtrace_capture::{FoundCommand, Targets};
use rtrace_kernel::{processes, status, status::TaskStatus};
use rtrace_model::{Nanos, Pid, Record, RecordSink, Sources, Tid};

/// The facts read from `/proc`. Shared by the stage that inserts them and the thread that ends the
/// run.
pub struct Survey {
    sources: Sources,
    known: Mutex<KnownTasks>,
}

#[derive(Default)]
struct KnownTasks {
    /// The command that rtrace launches, until its first record. It is traced from its start.
    launching: Option<Pid>,
    /// Each process's command line and parent, as read just before attaching. Attaching was
    /// complete at the time `attached`.
    commands: FxHashMap<Pid, (FoundCommand, Option<Pid>)>,
    first_cpu: FxHashMap<Tid, Option<Nanos>>,
    attached: Nanos,
    alive: FxHashMap<Pid, FxHashSet<Tid>>,
    last_cpu: FxHashMap<Tid, Option<Nanos>>,
}

impl Survey {
    /// Call this just before the engines start. Returns `None` if the run needs no survey.
    pub fn take(sources: Sources, targets: &Targets, launching: Option<Pid>) -> Option<Self> {
        (sources.command_lines || sources.cpu_times).then_some(())?;
        let pids = match targets.is_system_wide() {
            true => Vec::from_iter(processes::all()),
            false => targets.running_processes(),
        };
        let mut known = KnownTasks {
            launching,
            commands: pids.iter().map(|&pid| (pid, find(sources, pid))).collect(),
            ..KnownTasks::default()
        };
        if sources.cpu_times {
            known.first_cpu = pids.into_iter().flat_map(cpu_times).collect();
        }
        let known = Mutex::new(known);
        Some(Self { sources, known })
    }

    fn known(&self) -> MutexGuard<'_, KnownTasks> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark_attached(&self, now: Nanos) {
        let known = &mut *self.known();
        known.attached = now;
        // An exec between the survey and the attach has no record, so read the command lines again.
        for (&pid, (command, _)) in known
            .commands
            .iter_mut()
            .filter(|_| self.sources.command_lines)
        {
            command.read_again(pid);
        }
    }

    /// Reads the final CPU times at once, because the output may be far behind the end of the run.
    pub fn mark_end(&self) {
        if self.sources.cpu_times {
            let pids = Vec::from_iter(self.known().alive.keys().copied());
            let last_cpu = pids.into_iter().flat_map(cpu_times).collect();
            self.known().last_cpu = last_cpu;
        }
    }

    /// The records to insert after a task's `PLACE` record: its command line and its first CPU
    /// time.
    fn introduce(&self, header: &Header) -> Vec<(Header, Vec<u8>)> {
        let (pid, tid) = (Pid(header.task.pid), Tid(header.task.tid));
        let (known, mut records) = (&mut *self.known(), Vec::new());
        let is_new_process = !known.alive.contains_key(&pid);
        if !known.alive.entry(pid).or_default().insert(tid) {
            return records;
        }
        let is_launched = known.launching.take_if(|it| *it == pid).is_some();
        let is_surveyed = Nanos(header.time) <= known.attached;
        if is_new_process && !is_launched {
            let earlier = known.commands.remove(&pid).filter(|_| is_surveyed);
            let (command, parent) = earlier.unwrap_or_else(|| find(self.sources, pid));
            records.push(command.at_attach(*header, parent));
        }
        let first = match known.first_cpu.get(&tid) {
            _ if is_launched => Some(Nanos(0)),
            // The task became a target later, and its CPU time at that point can no longer be read.
            _ if !is_surveyed || known.first_cpu.is_empty() => None,
            Some(first) => *first,
            // The thread was created after the survey.
            None => Some(Nanos(0)),
        };
        let first = first.filter(|_| self.sources.cpu_times);
        records.extend(first.map(|it| cpu_record(*header, cpu_time::FIRST, it)));
        records
    }

    fn follow(&self, record: &Record<'_>) {
        let Header {
            task, flags, code, ..
        } = record.header;
        let (pid, alive) = (Pid(task.pid), &mut self.known().alive);
        match record.header.kind {
            kind::FORK => {
                if let Some((child, _)) = record.split::<Fork>() {
                    let threads = alive.entry(Pid(child.child_pid)).or_default();
                    threads.insert(Tid(child.child_tid));
                }
            }
            kind::EXIT if flags & exit_flag::LAST != 0 => _ = alive.remove(&pid),
            kind::EXIT => _ = alive.get_mut(&pid).map(|it| it.remove(&Tid(task.tid))),
            _ if code != task.tid => _ = alive.get_mut(&pid).map(|it| it.remove(&Tid(code))),
            _ => {}
        }
    }

    /// Records with the final CPU times of the threads that outlast the run.
    fn final_cpu_records(&self, now: Nanos) -> Vec<(Header, Vec<u8>)> {
        let (known, mut records) = (self.known(), Vec::new());
        for (&pid, threads) in known.alive.iter().filter(|_| self.sources.cpu_times) {
            for &tid in threads {
                let mut header = Record::about_the_trace(now, kind::CPU_TIME, &[]).header;
                (header.task.pid, header.task.tid) = (pid.0, tid.0);
                let at_end = known.last_cpu.get(&tid).copied().flatten();
                let last = at_end.or_else(|| status::cpu_time(pid, tid));
                records.extend(last.map(|it| cpu_record(header, cpu_time::LAST, it)));
            }
        }
        records
    }
}

/// Reads a process's parent and, if the run wants it, its command line.
fn find(sources: Sources, pid: Pid) -> (FoundCommand, Option<Pid>) {
    let command = sources.command_lines.then(|| FoundCommand::of(pid));
    (
        command.unwrap_or_default(),
        TaskStatus::of(Tid(pid.0)).numbers("PPid").next().map(Pid),
    )
}

fn cpu_times(pid: Pid) -> impl Iterator<Item = (Tid, Option<Nanos>)> {
    let threads = processes::threads_of(pid).unwrap_or_default().into_iter();
    threads.map(move |tid| (tid, status::cpu_time(pid, tid)))
}

fn cpu_record(header: Header, flags: u16, Nanos(nanos): Nanos) -> (Header, Vec<u8>) {
    let header = Header {
        kind: kind::CPU_TIME,
        flags,
        code: 0,
        ..header
    };
    (header, CpuTime { nanos }.as_bytes().to_vec())
}

/// The stage that inserts a survey's records. Without a survey it passes records on unchanged.
pub struct Surveyed<'a, S> {
    pub survey: Option<&'a Survey>,
    pub next: &'a mut S,
}

impl<S: RecordSink> Surveyed<'_, S> {
    fn add(&mut self, records: Vec<(Header, Vec<u8>)>) -> Result<()> {
        let mut records = records.iter();
        records.try_for_each(|(header, body)| self.next.record(&Record::new(*header, body)))
    }
}

impl<S: RecordSink> RecordSink for Surveyed<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(survey) = self.survey else {
            return self.next.record(record);
        };
        match record.header.kind {
            kind::PLACE => {
                self.next.record(record)?;
                return self.add(survey.introduce(&record.header));
            }
            // Cut off the unused rest of the record, which holds stale bytes from the ring buffer.
            kind::COMMAND_LINE => {
                let len = size_of::<CommandLine>() + record.header.code as usize;
                let body = &record.body[..len.min(record.body.len())];
                return self.next.record(&Record { body, ..*record });
            }
            kind::FORK | kind::EXEC | kind::EXIT => survey.follow(record),
            _ => {}
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let added = self
            .survey
            .map_or(Ok(()), |it| self.add(it.final_cpu_records(now)));
        self.next.finish(now).and(added)
    }
}
