//! A live trace: the eBPF programs, and the threads that serve them.
//!
//! ```text
//! rings ──> drain thread ──> backlog ──> order ──> consumer     (on the caller's thread)
//! ```
//!
//! Beside these, a scanner thread looks for calls in progress, and a tokio thread watches the
//! signals, the timers and the command.

mod chosen;
mod drain;
mod ledger;
mod mappings;
mod operations;
mod probes;
mod rings;
mod scanner;
mod settings;
mod supervisor;
mod tallies;

use std::{
    os::fd::BorrowedFd,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow};
use rtrace_ebpf::{
    plan::Plans,
    record::{Tally, TallyKey},
};
use tokio::sync::oneshot;

use self::{
    chosen::{Choice, Chosen},
    drain::{Drain, Drained},
    ledger::Ledger,
    mappings::WithMappings,
    operations::Operations,
    probes::Probes,
    rings::Rings,
    scanner::Scanner,
    supervisor::{End, Supervisor, Threads},
    tallies::Tallies,
};
pub use self::{
    rings::SMALLEST_RING,
    settings::{CallCapture, Follow, Settings, StackCapture, Tallying, Targets},
    supervisor::{Signals, wait_untraced},
};
use crate::transport::backlog::Backlog;
use crate::{
    failure::Failure,
    kernel::{
        clock,
        ebpf::{Cell, Diagnostics, EbpfMap, EbpfObject, EbpfRing, requirements},
        launch::{Child, HeldCommand},
        perf::online_cpus,
        processes,
    },
    model::{Abi, Frames, Nanos, RecordSink, Run, StopTrace},
    model::{Request, Requests},
    transport::RecordSorter,
};

/// Room in the fallback map: for stateless tasks alone, and for all tasks while sampling.
const STATELESS_TASKS: u32 = 2048;
const SAMPLED_TASKS: u32 = 16_384;

/// The programs are attached, but they follow no task until the first scan, when it is fed.
pub struct Live {
    pub requests: Requests,
    settings: Settings,
    command: Option<HeldCommand>,
    chosen: Chosen,
    probes: Arc<Probes>,
    scanner: Scanner,
    rings: Vec<EbpfRing>,
    tallies: Option<EbpfMap<TallyKey, Tally>>,
    operations: Option<Operations>,
    diagnostics: Option<Diagnostics>,
    _plans: Cell<Plans>,
}

/// How a live trace ended.
pub struct Outcome {
    /// What the consumer ended it for, if it did.
    pub stopped: Result<Option<StopTrace>>,
    /// The command's exit status, as a shell gives it; 0 if there is none, or it is `running`.
    pub status: u8,
    /// The command, if the consumer ended the trace first.
    pub running: Option<Child>,
    /// How many events were reported as lost.
    pub lost: u64,
}

/// The facts of a run that begins now.
pub fn begin_run(sampled: Option<String>) -> Run {
    let mut id = [0; 16];
    let began = clock::now();
    let wall = Nanos(began.0.saturating_add_signed(clock::to_wall()));
    // Without entropy, as early in a boot, the time keeps it unique.
    _ = rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::INSECURE);
    Run {
        sources: None,
        id: format!("{:032x}", u128::from_ne_bytes(id) ^ u128::from(wall.0)),
        host: rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        kernel: requirements::release(),
        abi: Abi::NATIVE,
        began,
        wall,
        sampled,
    }
}

impl Live {
    pub fn load(settings: Settings, command: Option<HeldCommand>) -> Result<Self> {
        let choice = Choice::new(&settings.targets, command.as_ref().map(HeldCommand::pid))?;
        let per_cpu = settings.samples.is_some() || settings.minor_faults || settings.major_faults;
        // Only perf events need the exact list, which takes sysfs.
        let cpus =
            online_cpus().or_else(|error| if per_cpu { Err(error) } else { Ok(vec![0, 1]) })?;
        let rings = Rings::new(cpus.len(), settings.buffer, settings.samples.is_some());
        let mut config = settings.config();
        rings.configure(&mut config);
        let mut sizes = [&rings.sizes[..], &choice.sizes()].concat();
        let fallback = if settings.samples.is_some() {
            SAMPLED_TASKS
        } else {
            STATELESS_TASKS
        };
        sizes.push(("FALLBACK".to_owned(), fallback));
        sizes.extend(
            settings
                .tally()
                .map(|_| ("TALLIES".to_owned(), tallies::TABLE_SIZE)),
        );
        if settings.uring {
            sizes.extend(operations::sizes());
        }
        let mut object = EbpfObject::load(config, &sizes, settings.debug)?;
        let mut plans = Cell::new(object.take_map("PLANS")?)?;
        if let Some(calls) = &settings.calls {
            plans.set(&*calls.plans)?;
        }
        let ring =
            |(name, size): &(String, u32)| EbpfRing::new(object.take_map(name)?, *size as usize);
        let rings = rings.sizes.iter().map(ring).collect::<Result<_>>()?;
        let tallies = settings
            .tally()
            .map(|_| EbpfMap::new(object.take_map("TALLIES")?));
        let only_target = command.as_ref().filter(|_| settings.targets.is_command());
        let probes = Probes::attach(
            &mut object,
            &settings,
            &cpus,
            only_target.map(HeldCommand::pid),
        )?;
        let probes = Arc::new(probes);
        let operations = settings
            .uring
            .then(|| Operations::new(&mut object))
            .transpose()?;
        Ok(Self {
            requests: Requests::default(),
            chosen: choice.tell(&mut object)?,
            diagnostics: object.diagnostics()?,
            scanner: Scanner::new(object, Arc::clone(&probes), &settings)?,
            tallies: tallies.transpose()?,
            operations,
            settings,
            command,
            probes,
            rings,
            _plans: plans,
        })
    }

    pub fn begin_run(&self) -> Run {
        begin_run(
            self.settings
                .samples
                .as_ref()
                .map(|(event, _)| event.name.to_string()),
        )
    }

    /// Keeps a system-wide trace from feeding on whoever reads `output`.
    pub fn hide_readers_of(&mut self, output: BorrowedFd<'_>) -> Result<()> {
        if !self.settings.targets.is_system_wide() {
            return Ok(());
        }
        self.chosen.hide(&processes::readers_of(output))
    }

    /// Takes in the targets, calls `attached`, starts the command, and feeds `consumer` until the trace ends.
    /// The consumer is finished in any case, unless attaching fails.
    pub fn feed(self, consumer: &mut impl RecordSink, attached: impl FnOnce()) -> Result<Outcome> {
        let settings = &self.settings;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let signals =
            runtime.block_on(async { Signals::catch(settings.reopens, self.requests.clone()) })?;
        let (probes, diagnostics, mut scanner) = (self.probes, self.diagnostics, self.scanner);
        let interval = settings.tally().and_then(|tally| tally.interval);
        let tallies = self
            .tallies
            .map(|table| Tallies::new(table, interval, clock::now()));
        let (drain, stop_drain) =
            Drain::new(self.rings, Arc::clone(&probes), tallies, self.operations)?;
        let backlog = Arc::new(Backlog::new(settings.spool));
        let drained = spawn("drain", {
            let backlog = Arc::clone(&backlog);
            move || drain.run(&backlog)
        })?;
        let command = self.command.as_ref().map(HeldCommand::pid);
        let consumer = &mut WithMappings::new(settings, command, consumer);
        scanner.take_in()?;
        if let [pid, ..] = settings.targets.pids[..]
            && !settings.targets.is_system_wide()
            && probes.counters()?.followed == 0
        {
            let cause = format!("cannot attach to {pid}: it has ended, or is a kernel thread");
            return Err(Failure::new(cause)
                .remedy("ps -e, to find a live process")
                .into());
        }
        attached();
        let (stop_scanner, scanner_stop) = mpsc::channel();
        let (scanned, scanner_done) = oneshot::channel();
        spawn("scanner", move || scanned.send(scanner.run(&scanner_stop)))?;
        let (consuming, consumer_done) = oneshot::channel();
        let threads = Threads {
            stop_scanner,
            scanner_done,
            stop_drain,
            consumer_done,
        };
        // A failed exec shows in the trace, which then ends by itself.
        let (child, failed_exec) = match self.command.map(HeldCommand::release).transpose() {
            Ok(child) => (child, None),
            Err(error) => (None, Some(error)),
        };
        let supervisor = Supervisor::new(signals, probes, child, settings, failed_exec.is_some());
        let supervised = spawn("supervisor", move || {
            runtime.block_on(supervise(supervisor, threads, diagnostics))
        })?;
        let mut outcome = consume(&backlog, drained, consumer, consuming, &self.requests.hurry);
        let End { status, running } = join(supervised)?;
        (outcome.status, outcome.running) = (status, running);
        failed_exec.map_or(Ok(outcome), Err)
    }
}

async fn supervise(
    supervisor: Supervisor,
    threads: Threads,
    diagnostics: Option<Diagnostics>,
) -> Result<End> {
    if let Some(mut diagnostics) = diagnostics {
        tokio::spawn(async move { diagnostics.relay().await });
    }
    supervisor.run(threads).await
}

/// Feeds the consumer to the end, and then drops `consuming`.
fn consume(
    backlog: &Backlog,
    drained: JoinHandle<Result<Drained>>,
    consumer: &mut impl RecordSink,
    consuming: oneshot::Sender<()>,
    hurry: &Request,
) -> Outcome {
    let mut ledger = Ledger::default();
    let mut ended = None;
    let mut result = pass_on(backlog, consumer, &mut ledger, hurry);
    backlog.close();
    if result.is_ok() {
        result = join(drained).and_then(|drained| {
            ended = Some(drained.ended);
            let mut rest = drained.closing;
            drained
                .ledger
                .counts
                .report(&ledger.counts, drained.ended, &mut rest);
            Frames { rest: &rest }.try_for_each(|record| {
                ledger.enter(&record);
                consumer.record(&record)
            })
        });
    }
    let finished = consumer.finish(ended.unwrap_or_else(clock::now));
    drop(consuming);
    let enough = |result: Result<()>| match result {
        Ok(()) => Ok(None),
        Err(error) => error.downcast::<StopTrace>().map(Some),
    };
    Outcome {
        stopped: enough(result).and_then(|first| Ok(first.or(enough(finished)?))),
        status: 0,
        running: None,
        lost: ledger.lost,
    }
}

/// Returns at the end of the backlog, or when asked to hurry.
fn pass_on(
    backlog: &Backlog,
    consumer: &mut impl RecordSink,
    ledger: &mut Ledger,
    hurry: &Request,
) -> Result<()> {
    let mut order = RecordSorter::default();
    while !hurry.is_made()
        && let Some(batch) = backlog.pop()?
    {
        order.add(batch.frames);
        order.release(batch.horizon, |record| {
            if hurry.is_made() {
                return Ok(());
            }
            ledger.enter(record);
            consumer.record(record)
        })?;
        consumer.pause(batch.horizon.min(clock::now()))?;
    }
    Ok(())
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = thread::Builder::new()
        .name(format!("rtrace-{name}"))
        .spawn(work);
    spawned.context("cannot start a thread")
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread
        .join()
        .map_err(|_| anyhow!("a thread has panicked"))?
}
