//! Threads that decode and render calls while records come fast. The sink still gets everything in
//! order, and on the caller's thread.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, Sender},
};

use anyhow::{Context, Result};

use super::{batch::RecordBatch, events::RecordDecoder, wall::WallClock};
use rtrace_kernel::threads;
use rtrace_model::{CallRenderer, EventSink};

/// Beyond this many, the caller's thread is the limit: it joins every record, and writes every line.
pub const MOST_HELPERS: usize = 4;
/// The batches that a helper may have at once. It must not run dry while a recording's chunk is unpacked.
const QUEUE: usize = 8;

pub struct RenderPool {
    helpers: Vec<RenderThread>,
    most_helpers: usize,
    /// For the batches that the caller renders itself, when every helper has enough to do.
    own: Box<dyn CallRenderer>,
    /// Oldest first.
    in_flight: VecDeque<InFlightBatch>,
    pub filling: RecordBatch,
    spare: Vec<RecordBatch>,
}

/// It ends when this is dropped.
struct RenderThread {
    work: Sender<RecordBatch>,
    done: Receiver<RecordBatch>,
    held: usize,
}

enum InFlightBatch {
    WithHelper(usize),
    Rendered(RecordBatch),
}

impl RenderPool {
    /// `None` if the sink must see each call itself.
    pub fn new(most_helpers: usize, clock: &WallClock, sink: &impl EventSink) -> Option<Self> {
        Some(Self {
            helpers: Vec::new(),
            most_helpers,
            own: sink.call_renderer()?,
            in_flight: VecDeque::new(),
            filling: RecordBatch::new(clock.clone()),
            spare: Vec::new(),
        })
    }

    /// One that has room; a new one only if none has.
    fn free_helper(&mut self, decoder: &RecordDecoder, sink: &impl EventSink) -> Option<usize> {
        let free = self.helpers.iter().position(|helper| helper.held < QUEUE);
        if free.is_some() || self.helpers.len() == self.most_helpers {
            return free;
        }
        let (mut decoder, mut renderer) = (decoder.another(), sink.call_renderer()?);
        let ((work, batches), (finished, done)) = (mpsc::channel::<RecordBatch>(), mpsc::channel());
        let help = move || {
            batches.iter().try_for_each(|mut batch| {
                batch.render(&mut decoder, &mut *renderer);
                finished.send(batch).ok()
            })
        };
        threads::named("render").spawn(help).ok()?;
        self.helpers.push(RenderThread {
            work,
            done,
            held: 0,
        });
        Some(self.helpers.len() - 1)
    }

    /// Has the batch that was being filled rendered, and delivers those that are due. With
    /// `waits_for_all`, none is left. After an error, the pool must be dropped.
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
        match self.free_helper(decoder, sink).filter(|_| !waits_for_all) {
            Some(index) => {
                let helper = &mut self.helpers[index];
                helper.work.send(batch).ok().context(threads::PANICKED)?;
                helper.held += 1;
                self.in_flight.push_back(InFlightBatch::WithHelper(index));
            }
            None => {
                batch.render(decoder, &mut *self.own);
                self.in_flight.push_back(InFlightBatch::Rendered(batch));
            }
        }
        let most = if waits_for_all {
            0
        } else {
            QUEUE * (self.helpers.len() + 1)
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
            Some(InFlightBatch::WithHelper(index)) => index,
        };
        let helper = &mut self.helpers[index];
        let batch = match waits {
            true => Some(helper.done.recv().context(threads::PANICKED)?),
            false => helper.done.try_recv().ok(),
        };
        match batch {
            Some(_) => helper.held -= 1,
            None => self.in_flight.push_front(InFlightBatch::WithHelper(index)),
        }
        Ok(batch)
    }
}
