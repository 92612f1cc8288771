//! The queue that carries records from the tracing thread to the drain thread.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Error, Result};
use rtrace_ebpf::record::Header;

use crate::source::Source;
use rtrace_model::{Nanos, Record, push_frame};

/// When the queue holds more bytes than this, the tracing thread waits, and so do its tracees. That
/// is why ptrace loses no records.
const CAPACITY: usize = 8 << 20;

#[derive(Default)]
pub struct RecordQueue {
    frames: Mutex<Vec<u8>>,
    /// The first error that keeps the tracing thread from doing what was asked.
    failure: Mutex<Option<Error>>,
    pub is_ending: AtomicBool,
    /// No task is left that can be traced.
    pub has_no_tasks: AtomicBool,
}

impl RecordQueue {
    fn frames(&self) -> MutexGuard<'_, Vec<u8>> {
        self.frames.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the run with this error.
    pub fn fail(&self, error: Error) {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        failure.get_or_insert(error);
        self.has_no_tasks.store(true, Ordering::Release);
    }

    pub fn send(&self, header: Header, body: &[u8]) {
        let mut frames = self.frames();
        while frames.len() > CAPACITY && !self.is_ending.load(Ordering::Relaxed) {
            drop(frames);
            thread::sleep(Duration::from_millis(1));
            frames = self.frames();
        }
        push_frame(&mut frames, &Record::new(header, body));
    }
}

impl Source for Arc<RecordQueue> {
    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        frames.append(&mut self.frames());
        Ok(true)
    }

    fn close(&mut self, _: Nanos, _: &mut Vec<u8>) -> Result<()> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        failure.take().map_or(Ok(()), Err)
    }
}
