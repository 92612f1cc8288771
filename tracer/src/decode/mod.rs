//! Turns records into events: it joins what the kernel sent in parts, adds what is known of each
//! task and of the wall clock, and has calls decoded. It reads nothing but records, so a recording
//! replays alike anywhere.

mod calls;
mod facts;
mod parts;
mod threads;
mod wall;

use anyhow::Result;
use rtrace_ebpf::record::{Clock, Fork, kind};

use self::{threads::KnownThreads, wall::WallClock};
use crate::{
    model::{Event, EventSink, Kind, Nanos, Pid, Record, RecordSink, Run, Task, Tid},
    syscall::{Decoder, Detail},
};

pub struct EventDecoder<S> {
    run: Run,
    decoder: Decoder,
    threads: KnownThreads,
    output: Output<S>,
}

/// Stamps events with their times, and passes them on.
struct Output<S> {
    clock: WallClock,
    sink: S,
}

impl<S: EventSink> Output<S> {
    /// `began` is 0 for an instant, or a start that was not seen.
    #[inline]
    fn send(
        &mut self,
        record: &Record<'_>,
        began: u64,
        task: Option<&Task>,
        kind: Kind<'_>,
    ) -> Result<()> {
        let ended = record.time();
        let began = if began == 0 { ended } else { Nanos(began) };
        self.sink.event(&Event {
            began,
            ended,
            wall: self.clock.at(began),
            task,
            kind,
            stack: record.stack,
        })
    }
}

impl<S: EventSink> EventDecoder<S> {
    pub fn new(run: &Run, detail: Detail, sink: S) -> Self {
        Self {
            run: run.clone(),
            decoder: Decoder::new(detail),
            threads: KnownThreads::default(),
            output: Output {
                clock: WallClock::new(run),
                sink,
            },
        }
    }

    pub fn into_sink(self) -> S {
        self.output.sink
    }

    /// `None` for a record that is damaged, or that makes no event.
    fn about_a_task(&mut self, record: &Record<'_>) -> Option<Result<()>> {
        let header = &record.header;
        if header.kind == kind::EXEC {
            self.threads.take_over(Tid(header.code), &header.task);
        }
        let thread = self.threads.of(&header.task);
        let mut send =
            |began, kind: Kind<'_>| self.output.send(record, began, Some(&thread.task), kind);
        Some(match header.kind {
            kind::SIGNAL => {
                let info = record.body.first_chunk()?;
                send(
                    0,
                    Kind::Signal(&facts::signal(header, info, &mut self.decoder)),
                )
            }
            kind::FORK => {
                let (
                    Fork {
                        child_pid,
                        child_tid,
                    },
                    _,
                ) = record.split()?;
                send(
                    0,
                    Kind::Fork {
                        pid: Pid(child_pid),
                        tid: Tid(child_tid),
                    },
                )
            }
            kind::EXEC => {
                let path = record.body.split(|byte| *byte == 0).next()?;
                let former = (header.code != header.task.tid).then_some(Tid(header.code));
                send(0, Kind::Exec { path, former })
            }
            kind::EXIT => {
                let sent = send(0, Kind::Exit(facts::exit(record)?));
                self.threads.forget(Tid(header.task.tid));
                sent
            }
            kind::WAIT => {
                let (began, wait) = facts::wait(record)?;
                send(began, Kind::Wait(&wait))
            }
            kind::FAULT => {
                let (began, fault) = facts::fault(record)?;
                send(began, Kind::Fault(&fault))
            }
            kind::SAMPLE => send(0, Kind::Sample(facts::sample(record, &self.run)?)),
            kind::URING => {
                let (began, operation) = facts::uring(record)?;
                send(began, Kind::Uring(operation))
            }
            kind::PLACE => {
                thread.place(&record.split()?.0);
                self.output
                    .send(record, 0, Some(&thread.task), Kind::Present)
            }
            _ => return None,
        })
    }

    fn about_the_trace(&mut self, record: &Record<'_>) -> Option<Result<()>> {
        let (task, kind) = match record.header.kind {
            kind::CLOCK => {
                let (Clock { to_wall }, _) = record.split()?;
                self.output.clock.step(record.time(), to_wall);
                return None;
            }
            kind::LOST => (None, Kind::Lost(facts::lost(record)?)),
            kind::TALLY => {
                let (task, tallied) = facts::tallied(record, &self.run)?;
                (Some(task), Kind::Tallied(tallied))
            }
            _ => (None, Kind::Interval),
        };
        Some(self.output.send(record, 0, task.as_ref(), kind))
    }
}

impl<S: EventSink> RecordSink for EventDecoder<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let sent = match record.header.kind {
            kind::CALL | kind::BLOCKED | kind::PART => self.call(record),
            kind::CLOCK | kind::LOST | kind::TALLY | kind::INTERVAL => self.about_the_trace(record),
            _ => self.about_a_task(record),
        };
        sent.unwrap_or(Ok(()))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.output.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.output.sink.finish(now, self.output.clock.at(now))
    }
}
