//! `--rotate`: renames old output files to make way for a new one, with the same names as
//! logrotate.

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
    /// The largest size of a file, in bytes. Only a single event that is larger can exceed it.
    pub size: u64,
    /// How many old files to keep. `None` keeps all.
    pub keep: Option<u32>,
}

impl Rotation {
    /// Checks that `path` is a regular file, if it exists. Renaming `/dev/stdout` or `/dev/null`
    /// would break the whole machine.
    pub(crate) fn check_path(path: &Path) -> Result<(), Failure> {
        if fs::symlink_metadata(path).is_ok_and(|entry| !entry.is_file()) {
            let cause = format!("cannot rotate {}: it is not a regular file", path.display());
            return Err(Failure::usage(cause).remedy("-o FILE, by its real path"));
        }
        Ok(())
    }

    /// Renames `path` to `path.1`, `path.1` to `path.2`, and so on. Does nothing if `path` does not
    /// refer to `file`, because then another program has already rotated it.
    pub(crate) fn shift(self, path: &Path, file: &File) -> Result<()> {
        // Resolve every name from one open folder, so that a symbolic link cannot be swapped into
        // the path after the check.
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
                // A missing file is fine: a log shipper may delete the files that it has read.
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
