//! Moves records out of the rings promptly, however slowly they are used.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::Result;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use super::format::{Raw, RecordLayout};
use crate::{
    kernel::{perf::bindings as sys, perf_ring::PerfRing},
    model::Pid,
    stacks::{pin, unpin_all},
};

/// The most bytes that wait. Samples may take three quarters, so that mappings outlast them.
const LIMIT: usize = 48 << 20;
/// A ring that is not filling is still looked at this often, to pin the files that were mapped.
const INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// A record's time, and the record with its header.
pub type Timed = (u64, Box<[u8]>);

pub struct Queue {
    shared: Arc<Mutex<Shared>>,
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    format: RecordLayout,
    rings: Vec<PerfRing>,
    records: Vec<Timed>,
    bytes: usize,
    dropped: u64,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Queue {
    pub fn start(format: RecordLayout, rings: Vec<PerfRing>) -> Result<Self> {
        let (ready, stop) = (
            epoll::create(epoll::CreateFlags::CLOEXEC)?,
            eventfd(0, EventfdFlags::CLOEXEC)?,
        );
        let watch = |fd, stops| {
            epoll::add(
                &ready,
                fd,
                epoll::EventData::new_u64(stops),
                epoll::EventFlags::IN,
            )
        };
        watch(stop.as_fd(), 1)?;
        rings.iter().try_for_each(|ring| watch(ring.as_fd(), 0))?;
        let shared = Shared {
            format,
            rings,
            records: Vec::new(),
            bytes: 0,
            dropped: 0,
        };
        let shared = Arc::new(Mutex::new(shared));
        let theirs = shared.clone();
        let thread = thread::Builder::new()
            .name("rtrace-perf".into())
            .spawn(move || {
                let mut events = Vec::<epoll::Event>::with_capacity(64);
                while events.drain(..).all(|event| { event.data }.u64() == 0) {
                    _ = epoll::wait(
                        &ready,
                        rustix::buffer::spare_capacity(&mut events),
                        Some(&INTERVAL),
                    );
                    lock(&theirs).drain();
                }
            })?;
        Ok(Self {
            shared,
            stop,
            thread: Some(thread),
        })
    }

    /// All that the rings have had up to now, in no order; and how many records found no room here.
    pub fn take(&self) -> (Vec<Timed>, u64) {
        let mut shared = lock(&self.shared);
        shared.drain();
        shared.bytes = 0;
        (
            std::mem::take(&mut shared.records),
            std::mem::take(&mut shared.dropped),
        )
    }
}

impl Shared {
    fn drain(&mut self) {
        for ring in &mut self.rings {
            ring.drain(|record| {
                let Some(raw) = Raw::parse(record) else {
                    return;
                };
                let is_sample = raw.kind == sys::PERF_RECORD_SAMPLE;
                if self.bytes > if is_sample { LIMIT / 4 * 3 } else { LIMIT } {
                    self.dropped += 1;
                    return;
                }
                if let Some((pid, mapped)) = raw.mapping() {
                    pin(Pid(pid), &mapped);
                }
                let kept = if is_sample {
                    trim(&self.format, raw, record)
                } else {
                    record.into()
                };
                self.bytes += kept.len() + 48;
                self.records
                    .push((self.format.time(raw).unwrap_or(0), kept));
            });
        }
    }
}

/// Leaves out the room for stack that a sample did not use. Our samples end with that room's
/// length, the room, and the length used.
fn trim(format: &RecordLayout, raw: Raw, record: &[u8]) -> Box<[u8]> {
    let stack = format
        .sample(raw.body)
        .map(|sample| sample.stack)
        .unwrap_or_default();
    let Some(start) = stack.first().and_then(|first| record.element_offset(first)) else {
        return record.into();
    };
    let len = (stack.len() as u64).to_ne_bytes();
    [&record[..start - 8], &len, stack, &len].concat().into()
}

impl Drop for Queue {
    fn drop(&mut self) {
        if rustix::io::write(&self.stop, &1_u64.to_ne_bytes()).is_ok() {
            _ = self.thread.take().map(JoinHandle::join);
        }
        unpin_all();
    }
}
