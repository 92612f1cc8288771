//! Worker threads that decode and render syscalls under load. The sink still receives everything in
//! order, on the caller's thread.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, Sender},
};

use anyhow::{Context, Result};

use super::{batch::RecordBatch, events::RecordDecoder, wall::WallClock};
use rtrace_kernel::threads;
use rtrace_model::{CallRenderer, EventSink};

/// With more workers than this, the caller's thread is the bottleneck, because it joins every
/// record and writes every line.
pub const MAX_WORKERS: usize = 4;
/// The maximum number of batches queued for one worker. It must be enough to keep the worker busy
/// while the caller decompresses a chunk of a recording.
const QUEUE_DEPTH: usize = 8;

pub struct RenderPool {
    workers: Vec<RenderThread>,
    max_workers: usize,
    /// The renderer for the caller's thread, used when every worker's queue is full.
    own_renderer: Box<dyn CallRenderer>,
    /// Batches that were submitted and are not yet delivered, oldest first.
    in_flight: VecDeque<InFlightBatch>,
    pub filling: RecordBatch,
    spare: Vec<RecordBatch>,
}

/// The channels to one worker thread. Dropping them ends the thread.
struct RenderThread {
    work: Sender<RecordBatch>,
    done: Receiver<RecordBatch>,
    queued: usize,
}

enum InFlightBatch {
    WithWorker(usize),
    Rendered(RecordBatch),
}

impl RenderPool {
    /// Returns `None` if the sink has no call renderer, and so must see every syscall itself.
    pub fn new(max_workers: usize, clock: &WallClock, sink: &impl EventSink) -> Option<Self> {
        Some(Self {
            workers: Vec::new(),
            max_workers,
            own_renderer: sink.call_renderer()?,
            in_flight: VecDeque::new(),
            filling: RecordBatch::new(clock.clone()),
            spare: Vec::new(),
        })
    }

    /// Finds a worker with room in its queue. Starts a new one only if all are full.
    fn free_worker(&mut self, decoder: &RecordDecoder, sink: &impl EventSink) -> Option<usize> {
        let free = self
            .workers
            .iter()
            .position(|worker| worker.queued < QUEUE_DEPTH);
        if free.is_some() || self.workers.len() == self.max_workers {
            return free;
        }
        let (mut decoder, mut renderer) = (decoder.another(), sink.call_renderer()?);
        let ((work, batches), (finished, done)) = (mpsc::channel::<RecordBatch>(), mpsc::channel());
        let run = move || {
            batches.iter().try_for_each(|mut batch| {
                batch.render(&mut decoder, &mut *renderer);
                finished.send(batch).ok()
            })
        };
        threads::named("render").spawn(run).ok()?;
        self.workers.push(RenderThread {
            work,
            done,
            queued: 0,
        });
        Some(self.workers.len() - 1)
    }

    /// Submits the current batch for rendering, and delivers finished batches in order. With
    /// `waits_for_all`, blocks until all are delivered. After an error, the pool must be dropped.
    pub fn advance(
        &mut self,
        clock: &WallClock,
        decoder: &mut RecordDecoder,
        sink: &mut impl EventSink,
        waits_for_all: bool,
    ) -> Result<()> {
        let mut next = self
            .spare
            .pop()
            .unwrap_or_else(|| RecordBatch::new(clock.clone()));
        next.reset(clock);
        let mut batch = std::mem::replace(&mut self.filling, next);
        match self.free_worker(decoder, sink).filter(|_| !waits_for_all) {
            Some(index) => {
                let worker = &mut self.workers[index];
                worker.work.send(batch).ok().context(threads::PANICKED)?;
                worker.queued += 1;
                self.in_flight.push_back(InFlightBatch::WithWorker(index));
            }
            None => {
                batch.render(decoder, &mut *self.own_renderer);
                self.in_flight.push_back(InFlightBatch::Rendered(batch));
            }
        }
        let most = if waits_for_all {
            0
        } else {
            QUEUE_DEPTH * (self.workers.len() + 1)
        };
        while let Some(batch) = self.take_oldest(self.in_flight.len() > most)? {
            batch.deliver(decoder, sink)?;
            self.spare.push(batch);
        }
        Ok(())
    }

    fn take_oldest(&mut self, waits: bool) -> Result<Option<RecordBatch>> {
        let index = match self.in_flight.pop_front() {
            None => return Ok(None),
            Some(InFlightBatch::Rendered(batch)) => return Ok(Some(batch)),
            Some(InFlightBatch::WithWorker(index)) => index,
        };
        let worker = &mut self.workers[index];
        let batch = match waits {
            true => Some(worker.done.recv().context(threads::PANICKED)?),
            false => worker.done.try_recv().ok(),
        };
        match batch {
            Some(_) => worker.queued -= 1,
            None => self.in_flight.push_front(InFlightBatch::WithWorker(index)),
        }
        Ok(batch)
    }
}
