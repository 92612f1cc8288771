//! A bounded queue of bytes in a file that has no name, so that none is ever left behind.

use std::{env, fs::File, io, os::unix::fs::FileExt, path::PathBuf};

/// `/tmp` is often memory, which is what the spool is there to spare.
const FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];

/// The file is used as a circle. Positions count up for ever, and are the caller's to keep, so that
/// one thread can write while another reads.
pub struct Spool {
    file: File,
    capacity: u64,
}

impl Spool {
    /// It takes at most `most` bytes, and at most half of what is free.
    pub fn create(most: u64) -> io::Result<Self> {
        let file = match env::var_os("TMPDIR") {
            Some(folder) => tempfile::tempfile_in(PathBuf::from(folder)),
            None => {
                tempfile::tempfile_in(FOLDERS[0]).or_else(|_| tempfile::tempfile_in(FOLDERS[1]))
            }
        }?;
        let disk = rustix::fs::fstatvfs(&file)?;
        let capacity = match disk.f_blocks {
            // Some file systems have no size to tell.
            0 => most,
            _ => most.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 2),
        };
        Ok(Self { file, capacity })
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Where `len` bytes at `position` start in the file, and how many lie before its end.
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
