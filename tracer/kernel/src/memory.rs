//! Reads another process's memory, without stopping it.

mod image;

use std::io;

use rtrace_model::Tid;

pub use image::MemoryImage;

/// Reads from `address` into `to`, as far as the memory is readable. Returns the number of bytes
/// read.
pub fn read(tid: Tid, address: u64, to: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: to.as_mut_ptr().cast(),
        iov_len: to.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: to.len(),
    };
    // SAFETY: the kernel writes only to `to`, and checks the other process's addresses itself.
    let count = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}
