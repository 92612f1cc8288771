//! A bounded queue of bytes in an unlinked temporary file, so that no file is ever left behind.

use std::{env, fs::File, io, os::unix::fs::FileExt, path::PathBuf};

/// `/var/tmp` comes first: `/tmp` is often a tmpfs, and the spool exists to save memory.
const FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];

/// A file that is used as a circular buffer. Positions only ever increase, and the caller keeps
/// them, so that one thread can write while another reads.
pub struct Spool {
    file: File,
    capacity: u64,
}

impl Spool {
    /// Creates a spool of at most `most` bytes, and at most half of the free disk space.
    pub fn create(most: u64) -> io::Result<Self> {
        let file = match env::var_os("TMPDIR") {
            Some(folder) => tempfile::tempfile_in(PathBuf::from(folder)),
            None => {
                tempfile::tempfile_in(FOLDERS[0]).or_else(|_| tempfile::tempfile_in(FOLDERS[1]))
            }
        }?;
        let disk = rustix::fs::fstatvfs(&file)?;
        let capacity = match disk.f_blocks {
            // Some file systems report no size.
            0 => most,
            _ => most.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 2),
        };
        Ok(Self { file, capacity })
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The file offset of `position`, and how many of `len` bytes fit before the buffer wraps.
    fn place(&self, position: u64, len: usize) -> (u64, usize) {
        let offset = position % self.capacity;
        (offset, (self.capacity - offset).min(len as u64) as usize)
    }

    pub fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let (offset, first) = self.place(position, bytes.len());
        self.file.write_all_at(&bytes[..first], offset)?;
        self.file.write_all_at(&bytes[first..], 0)
    }

    pub fn read(&self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (offset, first) = self.place(position, bytes.len());
        self.file.read_exact_at(&mut bytes[..first], offset)?;
        self.file.read_exact_at(&mut bytes[first..], 0)
    }
}
