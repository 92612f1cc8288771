//! `--rotate`: makes way for a new file by renaming the old ones, as logrotate names them.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::fd::OwnedFd,
    path::Path,
};

use anyhow::Result;
use rustix::{
    fs::{AtFlags, Mode, OFlags, fstat, renameat, statat, unlinkat},
    io::Errno,
};

use rtrace_model::failure::Failure;

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// No file grows beyond this many bytes, unless one event does not fit in it.
    pub size: u64,
    /// How many old files stay; `None` for all.
    pub keep: Option<u32>,
}

impl Rotation {
    /// To rename `/dev/stdout` or `/dev/null` would harm the whole machine.
    pub fn suits(path: &Path) -> Result<(), Failure> {
        if fs::symlink_metadata(path).is_ok_and(|entry| !entry.is_file()) {
            let cause = format!("cannot rotate {}: it is no plain file", path.display());
            return Err(Failure::usage(cause).remedy("-o FILE, by its real path"));
        }
        Ok(())
    }

    /// Renames `path` to `path.1`, that to `path.2`, and so on. If `path` is no longer `file`,
    /// somebody else has rotated it, and nothing is touched.
    pub fn shift(self, path: &Path, file: &File) -> Result<()> {
        // All names are taken from one open folder, so no link can be swapped in after the check.
        let folder = folder_of(path)?;
        let numbered = |age: u32| {
            let mut name = OsString::from(path.file_name().unwrap_or_default());
            if age > 0 {
                name.push(format!(".{age}"));
            }
            name
        };
        let look = |age| statat(&folder, numbered(age), AtFlags::SYMLINK_NOFOLLOW);
        let ours = fstat(file)?;
        if !look(0).is_ok_and(|named| (named.st_dev, named.st_ino) == (ours.st_dev, ours.st_ino)) {
            return Ok(());
        }
        let keep = self.keep.unwrap_or(u32::MAX);
        if keep == 0 {
            return Ok(unlinkat(&folder, numbered(0), AtFlags::empty())?);
        }
        let last = (1..keep).find(|age| look(*age).is_err()).unwrap_or(keep);
        for age in (0..last).rev() {
            match renameat(&folder, numbered(age), &folder, numbered(age + 1)) {
                // A shipper may delete what it has read.
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn folder_of(path: &Path) -> rustix::io::Result<OwnedFd> {
    let folder = path.parent().filter(|name| !name.as_os_str().is_empty());
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(folder.unwrap_or(".".as_ref()), flags, Mode::empty())
}
