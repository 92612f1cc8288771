//! A file reader that shows its progress on the terminal, if reading takes a while.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, SeekFrom},
    time::{Duration, Instant},
};

use rtrace_model::failure;

const FIRST_UPDATE: Duration = Duration::from_millis(500);
const UPDATE_PERIOD: Duration = Duration::from_millis(200);

pub struct ProgressFile {
    file: File,
    length: u64,
    position: u64,
    /// When to update the progress next. `None` if progress is not shown.
    due: Option<Instant>,
    is_shown: bool,
}

impl ProgressFile {
    /// `length` is 0 for a pipe.
    pub fn new(file: File, length: u64, is_wanted: bool) -> Self {
        Self {
            file,
            length,
            position: 0,
            due: (is_wanted && io::stderr().is_terminal()).then(|| Instant::now() + FIRST_UPDATE),
            is_shown: false,
        }
    }

    pub fn into_file(self) -> io::Result<File> {
        self.file.try_clone()
    }
}

impl Read for ProgressFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        if self.due.is_some_and(|due| due <= Instant::now()) {
            (self.due, self.is_shown) = (Some(Instant::now() + UPDATE_PERIOD), true);
            failure::show_progress(self.position, self.length);
        }
        Ok(count)
    }
}

impl Seek for ProgressFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}

impl Drop for ProgressFile {
    fn drop(&mut self) {
        if self.is_shown {
            failure::clear_progress();
        }
    }
}
