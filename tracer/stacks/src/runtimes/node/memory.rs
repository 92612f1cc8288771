//! Reads the memory of one of Node's threads, or a copy of it once the thread has exited.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use rtrace_kernel::{
    clock,
    memory::{self, MemoryImage},
};
use rtrace_model::{Nanos, Tid};

/// The unit in which memory is mapped.
pub const BLOCK: u64 = 4096;
const BLOCKS_LIMIT: usize = 2048;

pub trait V8Memory {
    /// Reads up to `len` bytes at `address`.
    fn up_to(&self, address: u64, len: usize) -> Vec<u8>;

    /// The earliest time that the next read's bytes can be from. `None` if they may be of another
    /// isolate than the thread's.
    fn as_of(&self) -> Option<Nanos>;

    fn exactly(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        Some(self.up_to(address, len)).filter(|it| it.len() == len)
    }

    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.up_to(address, 8).first_chunk()?))
    }
}

/// Reads through the thread itself, and never through another of the process. A worker's memory is
/// given to the next worker when it exits, often at the same addresses.
#[derive(Clone, Copy)]
pub struct ThreadMemory<'a> {
    pub tid: Tid,
    /// The image was made while the thread still had its isolate.
    pub is_own_image: bool,
    /// Set once a read has found that the thread has exited.
    pub is_gone: &'a Cell<bool>,
    pub is_denied: &'a Cell<bool>,
    pub image: Option<&'a MemoryImage>,
}

impl V8Memory for ThreadMemory<'_> {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        if !self.is_gone.get() {
            let mut bytes = vec![0; len];
            let read = memory::read(self.tid, address, &mut bytes);
            match read.as_ref().err().and_then(|it| it.raw_os_error()) {
                Some(libc::ESRCH) => self.is_gone.set(true),
                error => {
                    self.is_denied.set(error == Some(libc::EPERM));
                    bytes.truncate(read.unwrap_or(0));
                    return bytes;
                }
            }
        }
        self.image.map_or(Vec::new(), |it| it.read(address, len))
    }

    fn as_of(&self) -> Option<Nanos> {
        match self.is_gone.get() {
            false => Some(clock::now()),
            true => self.image.filter(|_| self.is_own_image).map(|it| it.taken),
        }
    }
}

/// Caches memory in blocks, for a search that reads thousands of neighbouring objects.
pub struct BlockMemory<'a> {
    memory: &'a dyn V8Memory,
    blocks: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> BlockMemory<'a> {
    pub fn new(memory: &'a dyn V8Memory) -> Self {
        Self {
            memory,
            blocks: RefCell::default(),
        }
    }
}

impl V8Memory for BlockMemory<'_> {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        let at = (address % BLOCK) as usize;
        if at + len > BLOCK as usize {
            return self.memory.up_to(address, len);
        }
        let (mut blocks, start) = (self.blocks.borrow_mut(), address - at as u64);
        if blocks.len() >= BLOCKS_LIMIT {
            blocks.clear();
        }
        let block = blocks
            .entry(start)
            .or_insert_with(|| self.memory.up_to(start, BLOCK as usize));
        block.get(at..at + len).unwrap_or_default().into()
    }

    fn as_of(&self) -> Option<Nanos> {
        None
    }
}
