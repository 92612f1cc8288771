//! The file, pipe or terminal that output is written to. Even after a failure, the output ends with
//! a complete line.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, IsTerminal, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::rotation::Rotation;
use rtrace_kernel::private_file;
use rtrace_model::{Controls, StopTrace, failure::Failure};

/// A write to a pipe of up to this many bytes is atomic: it is never split or mixed with another
/// writer's bytes.
const PIPE_BUF: usize = 4096;
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};
/// How long to wait for a stalled reader after the user has asked rtrace to stop.
const STALL_TIMEOUT: Duration = Duration::from_millis(250);
/// The largest pipe buffer that an unprivileged process can ask for by default.
const MAX_PIPE_SIZE: usize = 1 << 20;

/// A shell prefix that makes the output command ignore Ctrl-C and Ctrl-\. Those keys may be meant
/// for the traced command, and the output command exits at the end of its input anyway.
const IGNORE_KEYBOARD_SIGNALS: &str = "trap '' INT QUIT; ";

/// The output that `-o` selects.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum OutputName {
    Stdout,
    #[default]
    Stderr,
    File {
        path: PathBuf,
        append: bool,
    },
    /// A shell command that reads the lines.
    Command(OsString),
}

impl OutputName {
    /// Parses the value of `-o`: a file, `-` for stdout, or `|CMD`.
    pub fn named(name: &OsStr, append: bool) -> Self {
        match name.as_bytes() {
            b"-" => Self::Stdout,
            [b'|' | b'!', line @ ..] => Self::Command(OsStr::from_bytes(line).into()),
            _ => Self::File {
                path: name.into(),
                append,
            },
        }
    }
}

/// Prints a short result on stdout. A closed pipe is not an error.
pub fn print(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
    let mut lines = Vec::new();
    write(&mut lines)?;
    match io::stdout().write_all(&lines) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub struct Destination {
    file: File,
    name: String,
    /// Whether this is a regular file or `/dev/null`, which accepts a write of any size. Anything
    /// else may block.
    is_file: bool,
    reader: Option<Child>,
    give_up_at: Option<Instant>,
    /// The path for reopening, if this is a regular file.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// The file's current size in bytes.
    size: u64,
    controls: Controls,
}

/// The error for when the reader has stopped reading, and the user has asked rtrace to stop.
#[derive(Debug)]
pub struct Stalled {
    pub lines: usize,
}

impl std::fmt::Display for Stalled {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "the output is stalled, so its last {} lines are missing",
            self.lines
        )
    }
}

impl std::error::Error for Stalled {}

impl Destination {
    pub fn open(place: &OutputName, controls: &Controls) -> Result<Self> {
        let standard = |fd: BorrowedFd<'_>| fd.try_clone_to_owned().map(File::from);
        let (file, name, reader) = match place {
            OutputName::Stdout => (
                standard(io::stdout().as_fd())?,
                "standard output".to_owned(),
                None,
            ),
            OutputName::Stderr => (
                standard(io::stderr().as_fd())?,
                "standard error".to_owned(),
                None,
            ),
            OutputName::File { path, append } => (
                private_file::create(path, *append)?,
                path.display().to_string(),
                None,
            ),
            OutputName::Command(line) => {
                let name = format!("|{}", line.display());
                let started = Command::new("/bin/sh")
                    .arg("-c")
                    .arg([OsStr::new(IGNORE_KEYBOARD_SIGNALS), line].join(OsStr::new("")))
                    .stdin(Stdio::piped())
                    .spawn();
                let mut reader = started.with_context(|| format!("cannot start {name}"))?;
                let input = reader
                    .stdin
                    .take()
                    .context("the output command has no input")?;
                (File::from(OwnedFd::from(input)), name, Some(reader))
            }
        };
        let metadata = file.metadata()?;
        Ok(Self {
            is_file: metadata.is_file() || is_null(&file),
            path: match place {
                OutputName::File { path, .. } if metadata.is_file() => Some(path.clone()),
                _ => None,
            },
            rotation: None,
            size: metadata.len(),
            file,
            name,
            reader,
            give_up_at: None,
            controls: controls.clone(),
        })
    }

    /// Opens a file that is rotated by size. Output from an earlier run is rotated and never
    /// truncated, because it may not have been read yet.
    pub fn rotating(
        path: &Path,
        append: bool,
        rotation: Rotation,
        controls: &Controls,
    ) -> Result<Self> {
        Rotation::check_path(path)?;
        let mut destination = Self::open(
            &OutputName::File {
                path: path.to_owned(),
                append: true,
            },
            controls,
        )?;
        destination.rotation = Some(rotation);
        if destination.size > 0 && (!append || destination.room() < PIPE_BUF) {
            destination.rotate()?;
        }
        Ok(destination)
    }

    /// How many more bytes fit before the file must be rotated.
    pub fn room(&self) -> usize {
        self.rotation.map_or(usize::MAX, |rotation| {
            rotation.size.saturating_sub(self.size) as usize
        })
    }

    /// Rotates the file and continues in a new one. After a failure, writing continues in the old
    /// file and rotation is turned off.
    pub fn rotate(&mut self) -> Result<()> {
        let (Some(rotation), Some(path)) = (self.rotation.take(), &self.path) else {
            return Ok(());
        };
        let shifted = rotation.shift(path, &self.file);
        shifted.and_then(|()| self.reopen()).with_context(|| {
            Failure::new(format!(
                "cannot rotate {}, so the trace ends here",
                self.name
            ))
            .remedy("-o in a folder that rtrace can write to")
        })?;
        self.rotation = Some(rotation);
        Ok(())
    }

    /// Reopens the path. Returns true if it is now a different or empty file, without the lines
    /// written so far.
    pub fn reopen(&mut self) -> Result<bool> {
        let Some(path) = &self.path else {
            return Ok(false);
        };
        let file = private_file::create(path, true)?;
        let (old, new) = (self.file.metadata()?, file.metadata()?);
        (self.file, self.size) = (file, new.len());
        Ok(new.len() == 0 || (old.dev(), old.ino()) != (new.dev(), new.ino()))
    }

    /// Whether the user has asked for [`Self::reopen`] since the last call to this method.
    pub(crate) fn should_reopen(&self) -> bool {
        self.controls.reopen.take()
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// The number of columns, if this is a terminal.
    pub fn width(&self) -> Option<usize> {
        let size = rustix::termios::tcgetwinsize(&self.file).ok()?;
        Some(size.ws_col.into())
    }

    /// Writes whole lines.
    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.size += lines.len() as u64;
        let mut rest = lines;
        while !rest.is_empty() {
            let chunk = if self.is_file {
                rest
            } else {
                self.next_chunk(rest)?
            };
            match self.file.write(chunk) {
                Ok(written) => rest = &rest[written..],
                Err(error) => match error.kind() {
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock => {}
                    io::ErrorKind::BrokenPipe => return Err(self.reader_gone()),
                    _ => return Err(self.failed(error, &lines[..lines.len() - rest.len()])),
                },
            }
        }
        Ok(())
    }

    /// Fails if the reader has closed the pipe. This detects that even when there is nothing to
    /// write.
    pub fn check(&mut self) -> Result<()> {
        if !self.is_file
            && self
                .poll(PollFlags::empty(), &Timespec::default())
                .intersects(PollFlags::ERR | PollFlags::HUP)
        {
            return Err(self.reader_gone());
        }
        Ok(())
    }

    /// Closes the output, and waits for the output command to exit if there is one.
    pub fn close(self) -> Result<()> {
        drop(self.file);
        let Some(mut reader) = self.reader else {
            return Ok(());
        };
        match wait(&mut reader, || self.controls.hurry.is_set()) {
            // Status 1 is accepted, because grep returns it when nothing matched.
            Some(status) if !matches!(status.code(), Some(0 | 1)) => {
                Err(reader_failed(&self.name, status))
            }
            _ => Ok(()),
        }
    }

    /// The error for a closed pipe. If the reader exited successfully, as `head` does, the trace
    /// just stops.
    fn reader_gone(&mut self) -> anyhow::Error {
        let give_up_at = Instant::now() + STALL_TIMEOUT;
        let status = self
            .reader
            .as_mut()
            .and_then(|reader| wait(reader, || Instant::now() > give_up_at));
        match status.filter(|status| !status.success()) {
            Some(status) => reader_failed(&self.name, status),
            None => StopTrace::ReaderGone.into(),
        }
    }

    fn poll(&self, wanted: PollFlags, wait: &Timespec) -> PollFlags {
        let mut watched = [PollFd::new(&self.file, wanted)];
        poll(&mut watched, Some(wait)).map_or(PollFlags::empty(), |_| watched[0].revents())
    }

    /// Waits until the output is writable, and returns the whole lines to write next: as many as
    /// fit in `PIPE_BUF`, or one longer line.
    fn next_chunk<'a>(&mut self, lines: &'a [u8]) -> Result<&'a [u8]> {
        loop {
            if self.controls.hurry.is_set() {
                let give_up_at = *self.give_up_at.get_or_insert_with(|| {
                    // Enlarge the pipe, so that the last lines fit even if the reader is not
                    // reading yet.
                    _ = rustix::pipe::fcntl_setpipe_size(&self.file, MAX_PIPE_SIZE);
                    Instant::now() + STALL_TIMEOUT
                });
                if Instant::now() > give_up_at
                    && self.poll(PollFlags::OUT, &Timespec::default()).is_empty()
                {
                    let lines = memchr::memchr_iter(b'\n', lines).count();
                    return Err(Stalled { lines }.into());
                }
            }
            if !self.poll(PollFlags::OUT, &POLL_INTERVAL).is_empty() {
                break;
            }
        }
        let end = memchr::memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]);
        Ok(&lines[..end
            .or_else(|| memchr::memchr(b'\n', lines))
            .map_or(lines.len(), |end| end + 1)])
    }

    /// The error for a failed write. This also truncates the partial line that a full disk leaves.
    fn failed(&mut self, error: io::Error, written: &[u8]) -> anyhow::Error {
        let half = written.len() - memchr::memrchr(b'\n', written).map_or(0, |end| end + 1);
        if half != 0
            && let Ok(end) = self.file.stream_position()
        {
            // This fails if the output is not a regular file, and then the partial line has to
            // stay.
            _ = self.file.set_len(end.saturating_sub(half as u64));
        }
        let failure = Failure::new(format!(
            "cannot write to {}, so the trace ends here",
            self.name
        ));
        anyhow!(error).context(failure.remedy("-o with a file on a disk that has free space"))
    }
}

fn wait(reader: &mut Child, gives_up: impl Fn() -> bool) -> Option<ExitStatus> {
    loop {
        match reader.try_wait().ok()? {
            None if !gives_up() => std::thread::sleep(Duration::from_millis(5)),
            status => return status,
        }
    }
}

fn reader_failed(name: &str, status: ExitStatus) -> anyhow::Error {
    Failure::new(format!(
        "the output command {name} failed ({status}), so lines may be missing"
    ))
    .into()
}

fn is_null(file: &File) -> bool {
    rustix::fs::fstat(file).is_ok_and(|stat| stat.st_rdev == rustix::fs::makedev(1, 3))
}

impl AsFd for Destination {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
