//! Reads an eBPF ring buffer in bulk. aya's reader updates the consumer position after every
//! record, and each update costs the producer a cache miss.

use std::{
    hint::black_box,
    os::fd::{AsFd, BorrowedFd},
    slice,
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Result, bail};
use aya::maps::{Map, MapData};
use rustix::mm::ProtFlags;

use super::memory::MapMemory;
use rtrace_model::FRAME_HEADER;

const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const CACHE_LINE: usize = 64;

/// An eBPF ring buffer. The consumer's and the producer's positions are each the first word of
/// their own page.
pub struct EbpfRing {
    map: MapData,
    consumer: MapMemory,
    /// The producer's page, followed by the data mapped twice in a row, so that no record wraps
    /// around.
    producer: MapMemory,
    size: usize,
}

impl EbpfRing {
    pub fn new(map: Map, size: usize) -> Result<Self> {
        let Map::RingBuf(map) = map else {
            bail!("an eBPF map has the wrong type: expected a ring buffer");
        };
        let page = rustix::param::page_size();
        Ok(Self {
            consumer: MapMemory::new(&map, 0, page, ProtFlags::READ | ProtFlags::WRITE)?,
            producer: MapMemory::new(&map, page, page + 2 * size, ProtFlags::READ)?,
            map,
            size,
        })
    }

    /// Moves committed records, with their headers, to `out`, and stops after about `most` bytes.
    /// Returns whether the ring buffer was emptied.
    pub fn drain(&mut self, out: &mut Vec<u8>, most: usize) -> bool {
        let from = self.consumer.word(0).load(Ordering::Relaxed);
        let held = (self.producer.word(0).load(Ordering::Acquire) - from) as usize;
        let data = self.producer.len - 2 * self.size + (from as usize & (self.size - 1));
        let data = self.producer.start.cast::<u8>().wrapping_add(data);
        let mut copy = |start: usize, end: usize| {
            // SAFETY: these records are committed and within the mapping. The kernel does not
            // overwrite them until the consumer position has passed them.
            out.extend_from_slice(unsafe { slice::from_raw_parts(data.add(start), end - start) });
        };
        // The walk below finds each header from the one before, so it would wait for every cache
        // miss in turn. These loads do not depend on each other, so their misses overlap.
        for at in (0..held.min(most)).step_by(CACHE_LINE) {
            // SAFETY: the word is aligned and within the mapping, and its value is not used.
            black_box(unsafe { AtomicU32::from_ptr(data.add(at).cast()) }.load(Ordering::Relaxed));
        }
        let (mut start, mut end) = (0, 0);
        while end < held.min(most) {
            // SAFETY: an aligned record header starts here, and the kernel writes its length
            // atomically.
            let len = unsafe { AtomicU32::from_ptr(data.add(end).cast()) }.load(Ordering::Acquire);
            if len & BUSY != 0 {
                break;
            }
            let next = end + FRAME_HEADER + ((len & !DISCARDED) as usize).next_multiple_of(8);
            if len & DISCARDED != 0 {
                copy(start, end);
                start = next;
            }
            end = next;
        }
        if end != 0 {
            copy(start, end);
            let position = self.consumer.word(0);
            position.store(from + end as u64, Ordering::Release);
        }
        end == held
    }
}

impl AsFd for EbpfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}
