//! Lets records wait in the backlog while decoding them would take CPU time from other work.
//!
//! The consumer sleeps between batches. A lower priority would be simpler, but a thread that is
//! starved can hold a lock that the drain needs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use super::backlog::Backlog;
use rtrace_kernel::{
    clock, idle,
    read_watch::{ReadWatch, WatchableFile},
};
use rtrace_model::Nanos;

/// How often the load is measured. The kernel counts idle time in steps of a tenth of this.
const WINDOW: Nanos = Nanos(100_000_000);
const NAP: Duration = Duration::from_millis(10);
/// The longest that a record is left waiting.
const LONGEST_DELAY: Nanos = Nanos(10_000_000_000);
/// Decoding is not worth putting off while rtrace uses less than this share of a CPU.
const NOTICEABLE: f64 = 0.05;
/// The machine is busy if other work leaves less than this share of one CPU.
const SPARE: f64 = 0.7;

/// How long the consumer has slept since it last caught up.
#[derive(Clone, Default)]
pub struct Arrears(Arc<AtomicU64>);

impl Arrears {
    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }
}

#[derive(Clone, Copy)]
struct Load {
    time: Nanos,
    own: Nanos,
    /// `None` if it was not read, as it is not for a light trace.
    idle: Option<Nanos>,
}

pub struct Courtesy {
    output: WatchableFile,
    watch: Option<ReadWatch>,
    last: Load,
    is_giving_way: bool,
    /// The output has a reader, or the load has outlasted what can be put off. A further delay
    /// would save nothing, since every record is decoded in the end.
    is_over: bool,
    arrears: Arrears,
}

impl Courtesy {
    /// `output` is the file that the records end up in.
    pub fn new(output: WatchableFile) -> Self {
        Self {
            output,
            watch: None,
            last: Load {
                time: clock::now(),
                own: clock::own_cpu_time(),
                idle: None,
            },
            is_giving_way: false,
            is_over: false,
            arrears: Arrears::default(),
        }
    }

    pub fn arrears(&self) -> Arrears {
        self.arrears.clone()
    }

    /// Returns when the batch with this horizon should be decoded.
    pub(super) fn wait(&mut self, horizon: Nanos, backlog: &Backlog, has_ended: impl Fn() -> bool) {
        while !self.is_over && !has_ended() {
            let now = clock::now();
            if now - self.last.time >= WINDOW {
                self.is_giving_way = self.should_give_way(now);
            }
            if !self.is_giving_way {
                break;
            }
            self.is_over = now - horizon > LONGEST_DELAY
                || !backlog.has_room_to_wait()
                || self.watch.as_ref().is_none_or(ReadWatch::has_seen_use);
            if !self.is_over {
                thread::sleep(NAP);
                let slept = clock::now() - now;
                self.arrears.0.fetch_add(slept.0, Ordering::Relaxed);
            }
        }
        if clock::now() - horizon < WINDOW && (self.is_over || !self.is_giving_way) {
            self.arrears.0.store(0, Ordering::Relaxed);
        }
    }

    fn should_give_way(&mut self, now: Nanos) -> bool {
        let (before, own) = (self.last, clock::own_cpu_time());
        let share = |time: Nanos| time.0 as f64 / (now - before.time).0 as f64;
        let used = share(own - before.own);
        let is_heavy = self.is_giving_way || used >= NOTICEABLE;
        let idle = is_heavy.then(idle::idle_time).flatten();
        self.last = Load {
            time: now,
            own,
            idle,
        };
        let is_busy = idle
            .zip(before.idle)
            .is_some_and(|(idle, before)| share(idle - before) + used < SPARE);
        // A reader that follows the file shows itself at the next lines, so those are not delayed.
        if is_busy && self.watch.is_none() {
            self.watch = self.output.watch();
            self.is_over = self.watch.is_none();
            return false;
        }
        is_busy
    }
}
