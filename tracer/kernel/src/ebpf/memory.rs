//! An eBPF map's memory, mapped into rtrace's address space.

use std::{ffi::c_void, ptr, sync::atomic::AtomicU64};

use anyhow::{Context, Result};
use aya::maps::MapData;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct MapMemory {
    pub start: *mut c_void,
    pub len: usize,
}

// SAFETY: the mapping is not tied to a thread, and any thread may unmap it.
unsafe impl Send for MapMemory {}
// SAFETY: the methods that take `&self` give access to the memory only through atomics.
unsafe impl Sync for MapMemory {}

impl MapMemory {
    pub fn new(map: &MapData, offset: usize, len: usize, access: ProtFlags) -> Result<Self> {
        let (anywhere, fd) = (ptr::null_mut(), map.fd());
        // SAFETY: the kernel chooses the address, so the new mapping replaces no memory in use.
        let start = unsafe { mmap(anywhere, len, access, MapFlags::SHARED, fd, offset as u64) };
        let start = start.context("cannot map the memory of an eBPF map")?;
        Ok(Self { start, len })
    }

    pub fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.len / size_of::<u64>());
        // SAFETY: the word is within the page-aligned mapping, and the kernel also accesses it
        // atomically.
        unsafe { AtomicU64::from_ptr(self.start.cast::<u64>().add(index)) }
    }
}

impl Drop for MapMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and no borrow of it can outlive `self`.
        _ = unsafe { munmap(self.start, self.len) };
    }
}
