//! Where lines go. Whatever happens, a destination ends on a whole line.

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

/// A pipe takes this much whole or not at all, and never mixed with another writer's bytes.
const PIPE_BUF: usize = 4096;
const WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};
/// How long a stalled reader is waited for, once the user has asked for the end.
const PATIENCE: Duration = Duration::from_millis(250);
/// As large as anyone may make a pipe.
const ROOMY_PIPE: usize = 1 << 20;

/// Ctrl-C may be meant for the traced command, and a reader ends with its input anyway.
const DEAF_TO_KEYS: &str = "trap '' INT QUIT; ";

/// What `-o` names.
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
    /// A file, `-` for stdout, or `|CMD`.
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

/// Prints a short answer on stdout. Its reader may leave early.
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
    /// A file takes any amount at once. Anything else may keep us waiting.
    is_file: bool,
    reader: Option<Child>,
    give_up_at: Option<Instant>,
    /// Where a plain file can be opened again.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// How many bytes the file has.
    size: u64,
    controls: Controls,
}

/// The reader took nothing more, and the user would not wait.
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
                    .arg([OsStr::new(DEAF_TO_KEYS), line].join(OsStr::new("")))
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

    /// What an earlier run left in the file is rotated, not emptied: it may not have been read yet.
    pub fn rotating(
        path: &Path,
        append: bool,
        rotation: Rotation,
        controls: &Controls,
    ) -> Result<Self> {
        Rotation::suits(path)?;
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

    /// How many more bytes it takes before it must be rotated.
    pub fn room(&self) -> usize {
        self.rotation.map_or(usize::MAX, |rotation| {
            rotation.size.saturating_sub(self.size) as usize
        })
    }

    /// Goes on in a new file. After a failure it goes on in the old one, and never rotates again.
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

    /// Opens the path again, and says whether the lines so far are no longer there.
    pub fn reopen(&mut self) -> Result<bool> {
        let Some(path) = &self.path else {
            return Ok(false);
        };
        let file = private_file::create(path, true)?;
        let (old, new) = (self.file.metadata()?, file.metadata()?);
        (self.file, self.size) = (file, new.len());
        Ok(new.len() == 0 || (old.dev(), old.ino()) != (new.dev(), new.ino()))
    }

    /// Whether the user has asked for [`Self::reopen`] since this was last asked.
    pub fn is_told_to_reopen(&self) -> bool {
        self.controls.reopen.take()
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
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

    /// Notices a reader that has gone, though there is nothing to write.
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

    /// Lets a command that reads the lines finish.
    pub fn close(self) -> Result<()> {
        drop(self.file);
        let Some(mut reader) = self.reader else {
            return Ok(());
        };
        match wait(&mut reader, || self.controls.hurry.is_set()) {
            // To grep, 1 means only that nothing matched.
            Some(status) if !matches!(status.code(), Some(0 | 1)) => {
                Err(reader_failed(&self.name, status))
            }
            _ => Ok(()),
        }
    }

    /// A command that has read enough, as `head` does, is no failure.
    fn reader_gone(&mut self) -> anyhow::Error {
        let give_up_at = Instant::now() + PATIENCE;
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

    /// Waits until a write will not block, and returns the lines that it is sure to take.
    fn next_chunk<'a>(&mut self, lines: &'a [u8]) -> Result<&'a [u8]> {
        loop {
            if self.controls.hurry.is_set() {
                let give_up_at = *self.give_up_at.get_or_insert_with(|| {
                    // With room for the last lines, even a reader that sleeps gets a whole trace.
                    _ = rustix::pipe::fcntl_setpipe_size(&self.file, ROOMY_PIPE);
                    Instant::now() + PATIENCE
                });
                if Instant::now() > give_up_at
                    && self.poll(PollFlags::OUT, &Timespec::default()).is_empty()
                {
                    let lines = memchr::memchr_iter(b'\n', lines).count();
                    return Err(Stalled { lines }.into());
                }
            }
            if !self.poll(PollFlags::OUT, &WAIT).is_empty() {
                break;
            }
        }
        let end = memchr::memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]);
        Ok(&lines[..end
            .or_else(|| memchr::memchr(b'\n', lines))
            .map_or(lines.len(), |end| end + 1)])
    }

    /// Takes back the half line that a full disk leaves.
    fn failed(&mut self, error: io::Error, written: &[u8]) -> anyhow::Error {
        let half = written.len() - memchr::memrchr(b'\n', written).map_or(0, |end| end + 1);
        if half != 0
            && let Ok(end) = self.file.stream_position()
        {
            // It is no file if this fails, and then nothing can be taken back.
            _ = self.file.set_len(end.saturating_sub(half as u64));
        }
        let failure = Failure::new(format!(
            "cannot write to {}, so the trace ends here",
            self.name
        ));
        anyhow!(error).context(failure.remedy("-o with a place that has room"))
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
