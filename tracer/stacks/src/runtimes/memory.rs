//! The memory of a process whose tasks are being listed. The process runs on meanwhile.

use std::{cell::Cell, io};

use crate::live::LiveThread;

pub struct ProcessMemory<'a> {
    pub thread: LiveThread,
    /// Asked every few hundred reads whether to give up.
    should_stop: &'a dyn Fn() -> bool,
    reads: Cell<u32>,
    /// Once this is set, every read fails, which soon ends any walk.
    interruption: Cell<Option<Interruption>>,
}

/// Why a process's memory could not be read to the end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Interruption {
    Exited,
    Forbidden,
    Stopped,
}

impl<'a> ProcessMemory<'a> {
    pub fn new(thread: LiveThread, should_stop: &'a dyn Fn() -> bool) -> Self {
        Self {
            thread,
            should_stop,
            reads: Cell::new(0),
            interruption: Cell::new(None),
        }
    }

    pub fn interruption(&self) -> Option<Interruption> {
        self.interruption.get()
    }

    /// Reads `len` bytes, or as many of them as are mapped.
    pub fn read(&self, address: u64, len: usize) -> Option<Fields> {
        self.reads.set(self.reads.get().wrapping_add(1));
        if self.reads.get().is_multiple_of(256) && (self.should_stop)() {
            self.interruption.set(Some(Interruption::Stopped));
        }
        if self.interruption().is_some() || address == 0 {
            return None;
        }
        let note = |error: &io::Error| match error.raw_os_error() {
            Some(libc::ESRCH) => self.interruption.set(Some(Interruption::Exited)),
            Some(libc::EPERM) => self.interruption.set(Some(Interruption::Forbidden)),
            _ => {}
        };
        let bytes = self.thread.try_read(address, len).inspect_err(note);
        bytes.ok().map(Fields)
    }

    /// Reads exactly `len` bytes at `offset` from `address`.
    pub fn exactly(&self, address: u64, offset: u64, len: usize) -> Option<Fields> {
        let fields = self.read(address.checked_add(offset).filter(|_| address != 0)?, len)?;
        (fields.0.len() == len).then_some(fields)
    }

    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.exactly(address, offset, 8)?.word(0)
    }
}

/// A copy of the start of a structure.
#[derive(Default, PartialEq)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    fn at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.0.get(offset as usize..)?.first_chunk().copied()
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.at(offset).map(u64::from_le_bytes)
    }

    pub fn int(&self, offset: u64) -> Option<i32> {
        self.at(offset).map(i32::from_le_bytes)
    }

    pub fn byte(&self, offset: u64) -> Option<u8> {
        self.at(offset).map(u8::from_le_bytes)
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        let words = self.0.as_chunks().0.iter();
        words.map(|word| u64::from_le_bytes(*word))
    }
}
