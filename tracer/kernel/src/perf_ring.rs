//! The ring into which perf events write their records.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr::{NonNull, null_mut},
    sync::atomic::{AtomicU64, Ordering},
};

use perf_event_open_sys::{bindings::perf_event_mmap_page, ioctls};
use rustix::{
    mm::{MapFlags, ProtFlags, mmap, munmap},
    param::page_size,
};

use super::perf::PerfEvent;

pub struct PerfRing {
    event: PerfEvent,
    /// A page for the positions, then `size` bytes of records.
    memory: NonNull<perf_event_mmap_page>,
    size: usize,
    /// For a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping is this value's alone, and is tied to no thread.
unsafe impl Send for PerfRing {}

impl PerfRing {
    /// `size` is a power of two, and at least a page.
    pub fn map(event: PerfEvent, size: usize) -> io::Result<Self> {
        let (len, access) = (page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let memory = unsafe { mmap(null_mut(), len, access, MapFlags::SHARED, &event, 0) }?;
        let memory = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            event,
            memory,
            size,
            joined: Vec::new(),
        })
    }

    /// Makes another event on the same CPU and clock write here.
    pub fn receive(&self, from: &PerfEvent) -> io::Result<()> {
        let (from, to) = (from.as_fd().as_raw_fd(), self.event.as_fd().as_raw_fd());
        // SAFETY: both descriptors are perf events', and no memory is passed.
        match unsafe { ioctls::SET_OUTPUT(from, to) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Passes on each record that is there, with its header, and frees its room.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let page = self.memory.as_ptr();
        // SAFETY: the positions are aligned, live as long as the mapping, and are only used atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*page).data_head),
                AtomicU64::from_ptr(&raw mut (*page).data_tail),
            )
        };
        let size = self.size;
        let bytes = |at: usize, len: usize| {
            assert!(at + len <= size);
            // SAFETY: it is within the mapping, and the kernel writes nothing between tail and head.
            unsafe { std::slice::from_raw_parts(page.cast::<u8>().add(page_size() + at), len) }
        };
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            // Records are aligned to eight bytes, so a header never wraps.
            let at = position as usize % size;
            let header = bytes(at, 8);
            let len = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            if at + len <= size {
                each(bytes(at, len));
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(bytes(at, size - at));
                self.joined.extend_from_slice(bytes(0, at + len - size));
                each(&self.joined);
            }
            position += len as u64;
            tail.store(position, Ordering::Release);
        }
    }
}

impl AsFd for PerfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for PerfRing {
    fn drop(&mut self) {
        // SAFETY: it is the whole of our own mapping, and nothing borrows from it now.
        _ = unsafe { munmap(self.memory.as_ptr().cast(), page_size() + self.size) };
    }
}
