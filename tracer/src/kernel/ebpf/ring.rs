//! Reads a ring map in bulk. aya's reader publishes its position after every record, and each time
//! that costs the producer a cache miss.

use std::{
    ffi::c_void,
    os::fd::{AsFd, BorrowedFd},
    ptr, slice,
    sync::atomic::{AtomicU32, AtomicU64, Ordering},
};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::model::FRAME_HEADER;

const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

struct RingMemory {
    start: *mut c_void,
    len: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for RingMemory {}

impl RingMemory {
    fn new(map: &MapData, offset: usize, len: usize, access: ProtFlags) -> Result<Self> {
        let (anywhere, fd) = (ptr::null_mut(), map.fd());
        // SAFETY: a new mapping aliases nothing.
        let start = unsafe { mmap(anywhere, len, access, MapFlags::SHARED, fd, offset as u64) };
        let start = start.context("cannot map a ring")?;
        Ok(Self { start, len })
    }

    /// Either side's position is the first word of its page.
    fn position(&self) -> &AtomicU64 {
        // SAFETY: the page is mapped and aligned, and the kernel too accesses the word atomically.
        unsafe { AtomicU64::from_ptr(self.start.cast()) }
    }
}

impl Drop for RingMemory {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        _ = unsafe { munmap(self.start, self.len) };
    }
}

pub struct EbpfRing {
    map: MapData,
    consumer: RingMemory,
    /// The producer's page, then the data twice over, so that no record wraps.
    producer: RingMemory,
    size: usize,
}

impl EbpfRing {
    pub fn new(map: Map, size: usize) -> Result<Self> {
        let Map::RingBuf(map) = map else {
            bail!("a map that should be a ring is not one");
        };
        let page = rustix::param::page_size();
        Ok(Self {
            consumer: RingMemory::new(&map, 0, page, ProtFlags::READ | ProtFlags::WRITE)?,
            producer: RingMemory::new(&map, page, page + 2 * size, ProtFlags::READ)?,
            map,
            size,
        })
    }

    /// Moves finished frames to `out` until it has grown by `most` bytes, and says whether that was
    /// all that the ring held.
    pub fn drain(&mut self, out: &mut Vec<u8>, most: usize) -> bool {
        let from = self.consumer.position().load(Ordering::Relaxed);
        let held = (self.producer.position().load(Ordering::Acquire) - from) as usize;
        let data = self.producer.len - 2 * self.size + (from as usize & (self.size - 1));
        let data = self.producer.start.cast::<u8>().wrapping_add(data);
        let mut copy = |start: usize, end: usize| {
            // SAFETY: these frames are finished, and the kernel leaves them alone until we move on.
            out.extend_from_slice(unsafe { slice::from_raw_parts(data.add(start), end - start) });
        };
        let (mut start, mut end) = (0, 0);
        while end < held.min(most) {
            // SAFETY: a frame starts here, aligned, and the kernel sets its length atomically.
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
            let position = self.consumer.position();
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
