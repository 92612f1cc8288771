//! Watches the forks, execs and exits of the tasks that `stat` counts, to learn what the counts miss.
//!
//! When a process executes a set-uid program, the kernel removes its counters and says nothing to
//! their reader. It does write an exit record, between the exec's record and the first mapping.

use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use crate::counters::CounterScope;
use rtrace_kernel::{
    clock,
    perf::{EventSpec, PerfEvent, PerfEventBuilder, bindings as sys, online_cpus},
    perf_ring::PerfRing,
};

/// Each fork of a counted task copies one event for each CPU, at about 3 µs each. With more CPUs
/// than this, the copying would more than double the cost of starting a thread.
const MOST_CPUS: usize = 16;
/// Each event takes a file descriptor.
const MOST_EVENTS: usize = 1 << 14;
const RING_BYTES: usize = 256 << 10;
/// A ring with less room than this may have dropped a record.
const LARGEST_RECORD: usize = 8 << 10;

pub struct FamilyWatch {
    rings: Vec<PerfRing>,
    /// The events that write to another event's ring.
    _writers: Vec<PerfEvent>,
    /// Changes that wait for the other CPUs' rings to catch up, each with its time and process.
    pending: Vec<(u64, u32, Change)>,
    pub family: Family,
}

#[derive(Clone, Copy)]
enum Change {
    Forked,
    Execed,
    Mapped,
    Ended,
}

/// What is known of the counted processes.
#[derive(Default)]
pub struct Family {
    /// How many have lost their counters at an exec.
    pub unfollowed: u64,
    pub has_forked: bool,
    /// The children that have not ended.
    children: FxHashSet<u32>,
    /// The processes that have mapped nothing since their exec.
    unmapped: FxHashSet<u32>,
}

impl Family {
    pub fn running_children(&self) -> usize {
        self.children.len()
    }

    fn apply(&mut self, pid: u32, change: Change) {
        match change {
            Change::Forked => self.has_forked |= self.children.insert(pid),
            Change::Execed => _ = self.unmapped.insert(pid),
            Change::Mapped => _ = self.unmapped.remove(&pid),
            Change::Ended => {
                self.children.remove(&pid);
                self.unfollowed += u64::from(self.unmapped.remove(&pid));
            }
        }
    }
}

impl FamilyWatch {
    /// Watches the tasks among `places`. `None` if there are none, or they cannot be watched.
    pub fn open(places: &[CounterScope]) -> Option<Self> {
        let mut tasks = Vec::from_iter(places.iter().filter_map(|place| place.task()));
        tasks.dedup();
        let cpus = online_cpus().ok()?;
        (cpus.len() <= MOST_CPUS && cpus.len() * tasks.len() <= MOST_EVENTS).then_some(())?;
        let (idle, mut rings, mut writers) = (EventSpec::idle(), Vec::new(), Vec::new());
        for cpu in cpus {
            let mut ring: Option<PerfRing> = None;
            for &tid in &tasks {
                let mut request = PerfEventBuilder::new(&idle)
                    .task(tid)
                    .cpu(cpu)
                    .inherit()
                    .on_our_clock();
                let attr = &mut request.attr;
                attr.sample_type = sys::PERF_SAMPLE_TIME.into();
                attr.set_sample_id_all(1);
                attr.set_mmap(1);
                attr.set_comm(1);
                attr.set_task(1);
                attr.set_disabled(0);
                match (request.open(), &ring) {
                    (Err(refusal), _) if refusal.is_gone() => {}
                    (event, None) => ring = Some(PerfRing::map(event.ok()?, RING_BYTES).ok()?),
                    (event, Some(ring)) => {
                        let event = event.ok()?;
                        ring.receive(&event).ok()?;
                        writers.push(event);
                    }
                }
            }
            rings.push(ring?);
        }
        Some(Self {
            rings,
            _writers: writers,
            pending: Vec::new(),
            family: Family::default(),
        })
    }

    /// Brings `family` up to date. Call this several times a second, or the rings may overflow.
    pub fn catch_up(&mut self) {
        let (horizon, mut has_overflowed) = (clock::now().0, false);
        for ring in &mut self.rings {
            let mut bytes = 0;
            ring.drain(|record| {
                bytes += record.len();
                self.pending.extend(change_in(record));
            });
            has_overflowed |= bytes + LARGEST_RECORD > RING_BYTES;
        }
        if has_overflowed {
            // A missing record would make a plain exec look set-uid, or a child look alive.
            self.pending.clear();
            self.family.children.clear();
            self.family.unmapped.clear();
        }
        self.pending.sort_by_key(|(time, ..)| *time);
        let due = self.pending.partition_point(|(time, ..)| *time <= horizon);
        for (_, pid, change) in self.pending.drain(..due) {
            self.family.apply(pid, change);
        }
    }
}

/// The time, process and change in a record. `None` for one about a thread other than the first.
fn change_in(record: &[u8]) -> Option<(u64, u32, Change)> {
    let ([kind, misc_and_size, pid, _, tid], _) = <[u32; 5]>::read_from_prefix(record).ok()?;
    let (_, time) = u64::read_from_suffix(record).ok()?;
    let change = match kind {
        sys::PERF_RECORD_FORK if pid == tid => Change::Forked,
        sys::PERF_RECORD_EXIT if pid == tid => Change::Ended,
        sys::PERF_RECORD_COMM if misc_and_size & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Change::Execed
        }
        sys::PERF_RECORD_MMAP => Change::Mapped,
        _ => return None,
    };
    Some((time, pid, change))
}
