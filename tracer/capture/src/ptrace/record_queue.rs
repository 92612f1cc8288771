//! Where the tracing thread leaves its records for the drain.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use rtrace_ebpf::record::Header;

use crate::source::Source;
use rtrace_model::{Nanos, Record, push_frame};

/// Beyond this the tracing thread waits, and its targets with it. So ptrace loses nothing.
const ROOM: usize = 8 << 20;

#[derive(Default)]
pub struct RecordQueue {
    frames: Mutex<Vec<u8>>,
    pub is_ending: AtomicBool,
    /// The last task has ended.
    pub is_deserted: AtomicBool,
}

impl RecordQueue {
    fn frames(&self) -> MutexGuard<'_, Vec<u8>> {
        self.frames.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, header: Header, body: &[u8]) {
        let mut frames = self.frames();
        while frames.len() > ROOM && !self.is_ending.load(Ordering::Relaxed) {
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
}
