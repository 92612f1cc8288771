//! Links uprobes to their eBPF programs, and carries the prober's descriptions and gaps into the run.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rtrace_ebpf::{
    record::{cause, kind},
    uprobe::{UprobeCookie, UprobeSpec, link_flag, role, wait},
};
use zerocopy::transmute;

use crate::{losses::Losses, settings::UserProbes, source::Source};
use rtrace_kernel::{
    clock,
    ebpf::{
        BatchKind, BatchLoader, BatchPoint, BatchProgram, EbpfMap, EbpfObject, MappedCell, Program,
    },
    perf::{PerfEvent, UprobePlace},
};
use rtrace_model::{FunctionFormat, Nanos, Pid, Record, Tid, push_frame};

pub(super) const ON_HIT: &str = "uprobe_hit";
const ON_TLS_HIT: &str = "tls_hit";
const ON_WAIT: &str = "wait_for_probes";
/// The longest time from a thread's exit tracepoint to perf's record of that exit.
const LONGEST_EXIT: Nanos = Nanos(60_000_000_000);

/// The uprobes for one function or USDT probe in one ELF file.
pub struct UprobePlan {
    pub format: FunctionFormat,
    pub spec: UprobeSpec,
    /// The number of functions that contain the points.
    pub parts: usize,
    /// The points in the order in which to attach them, so that no call is entered whose return
    /// would be missed.
    pub points: Vec<UprobePoint>,
}

#[derive(Clone, Copy)]
pub struct UprobePoint {
    /// The instruction's offset in the file.
    pub offset: u64,
    /// One of [`role`](rtrace_ebpf::uprobe::role).
    pub role: u16,
    /// The file offset of a USDT probe's semaphore, or 0.
    pub semaphore: u32,
    /// The instruction is a `ret` that the eBPF program may carry out.
    pub is_return: bool,
    /// The function's return may be caught by a uprobe session, in place of the points at its exits.
    pub is_in_session: bool,
}

/// What a hit of a uprobe does.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum UprobeHandler {
    /// It is a point of the plan with this number.
    Hit {
        number: u16,
        role: u16,
        is_return: bool,
    },
    /// The thread waits until the files that it has mapped are probed.
    WaitForFiles,
    /// The thread waits until the prober has heard that its process began.
    WaitUntilKnown,
    /// A new process waits until it has its batches.
    WaitAtBirth,
}

/// The processes that a link is for.
#[derive(Clone, Copy)]
pub enum Audience {
    Process(Pid),
    All,
    /// All but those that have the probe in a batch: a uprobe-multi link of their own.
    AllButBatched,
}

impl UprobeHandler {
    fn is_wait(self) -> bool {
        !matches!(self, Self::Hit { .. })
    }

    /// Whether the hit runs the program for TLS libraries.
    pub fn is_for_tls(self) -> bool {
        matches!(self, Self::Hit { role, .. } if role >= role::TLS_ENTRY)
    }

    fn cookie(self, pid: Pid, flags: u8) -> u64 {
        match self {
            Self::Hit {
                number,
                role,
                is_return,
            } => transmute!(UprobeCookie {
                pid: pid.0,
                number,
                role: role as u8,
                flags: flags | if is_return { link_flag::AT_RETURN } else { 0 },
            }),
            Self::WaitForFiles => wait::FOR_FILES,
            Self::WaitUntilKnown => wait::UNTIL_KNOWN,
            Self::WaitAtBirth => wait::AT_BIRTH,
        }
    }
}

pub struct Uprobes {
    on_hit: Program,
    on_wait: Program,
    on_tls_hit: Option<Program>,
    batch_loader: Option<BatchLoader>,
    /// The programs for batches: for waits, for hits and, if they are used, for sessions and then
    /// for TLS libraries.
    batch_programs: Vec<BatchProgram>,
    wants_sessions: bool,
    batched: EbpfMap<u32, u8>,
    batched_until: MappedCell<u64>,
    births: EbpfMap<u32, u64>,
    specs: EbpfMap<u32, UprobeSpec>,
    failed_waits: MappedCell<[u64; 2]>,
    lone_exits: EbpfMap<u32, u64>,
    count: u16,
    shared: Arc<ProberProgress>,
}

struct ProberProgress {
    /// The time up to which the tasks' changes have been sent to the prober.
    sent_until: AtomicU64,
    probed_until: MappedCell<u64>,
    news: Mutex<ProberNews>,
}

#[derive(Default)]
struct ProberNews {
    /// The records of the formats that the drain has not read yet.
    descriptions: Vec<u8>,
    /// The kinds of record that the run's probes can send.
    kinds: Vec<u16>,
    gaps: Losses,
}

struct ProberSource {
    shared: Arc<ProberProgress>,
    reported: Losses,
}

impl ProberProgress {
    fn news(&self) -> MutexGuard<'_, ProberNews> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report_gap_in_all(&self) {
        let news = &mut *self.news();
        for kind in &news.kinds {
            news.gaps[cause::UNPROBED][usize::from(*kind)] += 1;
        }
    }
}

impl Source for ProberSource {
    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        frames.append(&mut self.shared.news().descriptions);
        Ok(true)
    }

    fn count_losses(&mut self, losses: &mut Losses) -> Result<()> {
        self.reported = self.shared.news().gaps.clone();
        losses[cause::UNPROBED] = self.reported[cause::UNPROBED];
        Ok(())
    }

    /// A short-lived process can be gone before the prober hears that it began, so only the prober
    /// can say whether there was a gap. This wait has no time limit. The prober can stall while the
    /// kernel removes any tool's probes, and a stall alone does not mean that calls were missed.
    fn close(&mut self, ended: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        let sent_until = self.shared.sent_until.load(Ordering::Relaxed);
        while self.shared.probed_until.get() < sent_until.min(ended.0) {
            thread::sleep(Duration::from_millis(1));
        }
        if self.shared.probed_until.get() < ended.0 {
            self.shared.report_gap_in_all();
        }
        // The command may run on after the trace, and must not wait for a drain that has ended.
        self.shared.probed_until.set(&u64::MAX);
        self.shared
            .news()
            .gaps
            .report(&self.reported, ended, frames);
        Ok(())
    }
}

impl Uprobes {
    pub(super) fn new(
        object: &mut EbpfObject,
        wants_sessions: bool,
        wants_tls: bool,
    ) -> Result<(Self, Box<dyn Source>)> {
        let on_hit = object.for_uprobes(ON_HIT)?;
        let on_wait = object.for_uprobes(ON_WAIT)?;
        let on_tls_hit = wants_tls.then(|| object.for_uprobes(ON_TLS_HIT));
        let shared = Arc::new(ProberProgress {
            sent_until: AtomicU64::new(0),
            probed_until: MappedCell::new(object.take_map("PROBED_UNTIL")?)?,
            news: Mutex::default(),
        });
        let source = Box::new(ProberSource {
            shared: shared.clone(),
            reported: Losses::default(),
        });
        let uprobes = Self {
            on_hit,
            on_wait,
            on_tls_hit: on_tls_hit.transpose()?,
            batch_loader: object.batch_loader.take(),
            batch_programs: Vec::new(),
            wants_sessions,
            batched: EbpfMap::new(object.take_map("BATCHED")?)?,
            batched_until: MappedCell::new(object.take_map("BATCHED_UNTIL")?)?,
            births: EbpfMap::new(object.take_map("BIRTHS")?)?,
            specs: EbpfMap::new(object.take_map("UPROBE_SPECS")?)?,
            failed_waits: MappedCell::new(object.take_map("FAILED_WAITS")?)?,
            lone_exits: EbpfMap::new(object.take_map("LONE_EXITS")?)?,
            count: 0,
            shared,
        };
        Ok((uprobes, source))
    }

    /// Sets the kinds of event that a gap of unknown contents is reported for.
    pub fn expect(&mut self, wanted: &UserProbes) {
        let kinds = [
            (!wanted.functions.is_empty()).then_some(kind::FUNCTION),
            (!wanted.static_probes.is_empty()).then_some(kind::PROBE),
            wanted.heap.map(|_| kind::HEAP),
            wanted.tls.map(|_| kind::PLAINTEXT),
        ];
        self.shared.news().kinds = kinds.into_iter().flatten().collect();
    }

    /// Registers `plan` with the eBPF program and the decoder, and returns its number.
    pub fn register(&mut self, plan: &UprobePlan) -> Result<u16> {
        let number = self.count;
        self.count = number
            .checked_add(1)
            .context("there are too many functions")?;
        self.specs.insert(number.into(), plan.spec)?;
        let body = serde_json::to_vec(&plan.format)?;
        let mut record = Record::about_the_trace(clock::now(), kind::FUNCTION_FORMAT, &body);
        record.header.code = number.into();
        push_frame(&mut self.shared.news().descriptions, &record);
        Ok(number)
    }

    /// Links a uprobe's event to its program. The result keeps the event open.
    pub fn link(
        &self,
        event: &PerfEvent,
        handler: UprobeHandler,
        audience: Audience,
    ) -> Result<OwnedFd> {
        let cookie = match audience {
            Audience::Process(pid) => handler.cookie(pid, 0),
            Audience::All => handler.cookie(Pid(0), 0),
            Audience::AllButBatched => handler.cookie(Pid(0), link_flag::ALSO_BATCHED),
        };
        let program = match &self.on_tls_hit {
            Some(program) if handler.is_for_tls() => program,
            _ if handler.is_wait() => &self.on_wait,
            _ => &self.on_hit,
        };
        Ok(program.link(event, cookie)?)
    }

    pub fn can_batch(&self) -> bool {
        self.batch_loader.is_some()
    }

    /// Loads the programs for batches. Returns false if the kernel refuses them.
    pub fn load_for_batches(&mut self) -> bool {
        let mut wanted = vec![(ON_WAIT, BatchKind::Plain), (ON_HIT, BatchKind::Plain)];
        if self.wants_sessions {
            wanted.push((ON_HIT, BatchKind::Session));
        }
        if self.on_tls_hit.is_some() {
            wanted.push((ON_TLS_HIT, BatchKind::Plain));
        }
        let load = |loader: BatchLoader| loader.load(&wanted).ok();
        self.batch_programs = self.batch_loader.take().and_then(load).unwrap_or_default();
        !self.batch_programs.is_empty()
    }

    pub fn has_sessions(&self) -> bool {
        self.wants_sessions && !self.batch_programs.is_empty()
    }

    /// Gives a process breakpoints in one file, with one link. They must all run one program.
    /// Those of a session must be at functions' entries. `None` if there are none, or if the process
    /// has gone.
    pub fn link_batch(
        &self,
        places: &[(&UprobePlace, UprobeHandler)],
        pid: Pid,
        is_session: bool,
    ) -> Result<Option<OwnedFd>> {
        let Some((first, handler)) = places.first() else {
            return Ok(None);
        };
        let (index, flags) = match (handler.is_wait(), is_session) {
            (true, _) => (0, 0),
            _ if handler.is_for_tls() => (2 + usize::from(self.wants_sessions), link_flag::BATCHED),
            (false, false) => (1, link_flag::BATCHED),
            (false, true) => (2, link_flag::BATCHED | link_flag::SESSION),
        };
        let points = Vec::from_iter(places.iter().map(|(place, handler)| BatchPoint {
            offset: place.offset,
            semaphore: place.semaphore.into(),
            cookie: handler.cookie(pid, flags),
        }));
        let program = self.batch_programs.get(index).context("no batches")?;
        match program.link(&first.file, &points, pid) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            linked => Ok(Some(linked?)),
        }
    }

    /// Leaves a process out of the links for [`Audience::AllButBatched`].
    pub fn add_batched(&mut self, pid: Pid) -> Result<()> {
        self.batched.insert(pid.0, 0)
    }

    pub fn remove_batched(&mut self, pid: Pid) {
        self.batched.remove(pid.0);
    }

    /// Makes the processes that start before `time` wait at their birth.
    pub fn set_batched_until(&self, time: Nanos) {
        self.batched_until.set(&time.0);
    }

    /// Whether the process that started at `time` has begun its wait.
    pub fn has_reached_birth(&self, pid: Pid, time: Nanos) -> bool {
        self.births.get(pid.0).is_some_and(|noted| noted >= time.0)
    }

    /// Returns a function that notes that the changes up to a time have been sent to the prober.
    /// The run does not end until [`Self::set_probed_until`] has reached that time.
    pub fn sent_until_setter(&self) -> impl Fn(Nanos) + Send + Sync + use<> {
        let shared = self.shared.clone();
        move |time| shared.sent_until.store(time.0, Ordering::Relaxed)
    }

    /// Says that every file that was mapped up to `time` is probed, which ends the waits for them.
    pub fn set_probed_until(&self, time: Nanos) {
        let until = &self.shared.probed_until;
        until.set(&time.0.max(until.get()));
    }

    /// When a thread last gave up waiting for its probes, or 0.
    pub fn last_failed_wait(&self) -> Nanos {
        Nanos(self.failed_waits.get()[1])
    }

    /// Whether the process went on when this thread exited at `time`. Known only for a main thread,
    /// and for threads that outlive theirs.
    pub fn has_exited_alone(&self, tid: Tid, time: Nanos) -> bool {
        let noted = self.lone_exits.get(tid.0);
        noted.is_some_and(|noted| time - Nanos(noted) < LONGEST_EXIT)
    }

    /// Reports that an unknown number of records of this kind were missed.
    pub fn report_gap(&self, kind: u16) {
        self.shared.news().gaps[cause::UNPROBED][usize::from(kind)] += 1;
    }

    pub fn report_gap_in_all(&self) {
        self.shared.report_gap_in_all();
    }

    /// How often the points of the plan with this number have been hit.
    pub fn hits(&self, number: u16) -> u64 {
        self.specs.get(number.into()).map_or(0, |spec| spec.hits)
    }
}
