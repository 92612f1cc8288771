//! The ring buffer into which perf events write their records.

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
    /// The mapping: one header page with the head and tail positions, then `size` bytes of records.
    memory: NonNull<perf_event_mmap_page>,
    size: usize,
    /// Scratch space for reassembling a record that wraps around the end of the buffer.
    joined: Vec<u8>,
}

// SAFETY: this value is the only owner of the mapping, which is not tied to any thread.
unsafe impl Send for PerfRing {}

impl PerfRing {
    /// Maps the ring buffer of `event`. `size` must be a power of two, and at least a page.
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

    /// Redirects another event's records into this ring buffer. It must use the same CPU and clock.
    pub fn receive(&self, from: &PerfEvent) -> io::Result<()> {
        let (from, to) = (from.as_fd().as_raw_fd(), self.event.as_fd().as_raw_fd());
        // SAFETY: both descriptors are perf events, and this ioctl takes no pointer.
        match unsafe { ioctls::SET_OUTPUT(from, to) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Calls `each` with every available record, including its header, and frees the record's
    /// space.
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
            // SAFETY: the range is within the mapping, and the kernel does not write between the
            // tail and the head.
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
        // SAFETY: this is exactly the mapping that `map` created, and no borrow of it can outlive
        // `self`.
        _ = unsafe { munmap(self.memory.as_ptr().cast(), page_size() + self.size) };
    }
}
