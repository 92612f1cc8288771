//! Finds a command's file ahead of time, so that the trace holds one `execve` rather than one for
//! each folder of `PATH`, and explains why a file cannot be run.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::interpreter;
use rtrace_model::failure::Failure;

const DEFAULT_PATH: &[u8] = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn find(name: &OsStr, search_path: Option<&[u8]>) -> Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return runnable(name.into());
    }
    let files = (search_path.unwrap_or(DEFAULT_PATH))
        .split(|&byte| byte == b':')
        .map(|folder| Path::new(OsStr::from_bytes(folder)).join(name))
        .filter(|path| path.is_file());
    let mut first_refusal = None;
    for file in files {
        match runnable(file) {
            Ok(path) => return Ok(path),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    Err(first_refusal.unwrap_or_else(|| {
        let shown = name.display();
        let remedy = if Path::new(name).is_file() {
            format!("./{shown}")
        } else {
            "its full path".into()
        };
        let message = format!("cannot run '{shown}': command not found on PATH");
        Failure::not_found(message).remedy(remedy).into()
    }))
}

fn runnable(path: PathBuf) -> Result<PathBuf> {
    let what = format!("cannot run '{}'", path.display());
    let (error, failure) = match accessat(CWD, &path, Access::EXEC_OK, AtFlags::EACCESS) {
        _ if path.is_dir() => (
            io::Error::from_raw_os_error(libc::EISDIR),
            Failure::not_executable(what),
        ),
        Ok(()) => return Ok(path),
        Err(errno @ (rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR)) => {
            (errno.into(), Failure::not_found(what))
        }
        Err(errno) if path.is_file() => (
            errno.into(),
            Failure::not_executable(what).remedy(format!("chmod +x {}", path.display())),
        ),
        Err(errno) => (errno.into(), Failure::not_executable(what)),
    };
    Err(anyhow::Error::from(error).context(failure))
}

/// Explains the failed exec of a file that [`find`] accepted.
pub fn exec_failure(path: &Path, error: io::Error) -> anyhow::Error {
    let what = format!("cannot run '{}'", path.display());
    let failure = match error.raw_os_error() {
        Some(libc::ENOENT) => interpreter::missing(&what, path),
        Some(libc::ENOEXEC) => interpreter::unknown_format(&what, path),
        _ => Failure::not_executable(what),
    };
    anyhow::Error::from(error).context(failure)
}
