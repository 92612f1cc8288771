//! The memory of a map, mapped into ours.

use std::{ffi::c_void, ptr, sync::atomic::AtomicU64};

use anyhow::{Context, Result};
use aya::maps::MapData;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct MapMemory {
    pub start: *mut c_void,
    pub len: usize,
}

// SAFETY: the mapping belongs to no thread, and its words are shared as atomics.
unsafe impl Send for MapMemory {}
// SAFETY: likewise.
unsafe impl Sync for MapMemory {}

impl MapMemory {
    pub fn new(map: &MapData, offset: usize, len: usize, access: ProtFlags) -> Result<Self> {
        let (anywhere, fd) = (ptr::null_mut(), map.fd());
        // SAFETY: a new mapping aliases nothing.
        let start = unsafe { mmap(anywhere, len, access, MapFlags::SHARED, fd, offset as u64) };
        let start = start.context("cannot map the memory of an eBPF map")?;
        Ok(Self { start, len })
    }

    pub fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.len / size_of::<u64>());
        // SAFETY: the word is mapped and aligned, and the kernel too accesses it atomically.
        unsafe { AtomicU64::from_ptr(self.start.cast::<u64>().add(index)) }
    }
}

impl Drop for MapMemory {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        _ = unsafe { munmap(self.start, self.len) };
    }
}
