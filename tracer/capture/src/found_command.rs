//! A process's command line from `/proc`, as a record.

use std::{fs::File, io::Read};

use rtrace_ebpf::record::{COMMAND_LINE_ROOM, CommandLine, Header, command_flag, kind};
use zerocopy::IntoBytes;

use rtrace_kernel::{processes, status::path_of};
use rtrace_model::{Pid, Tid};

#[derive(Default)]
pub struct FoundCommand {
    /// The NUL-separated arguments, empty if they cannot be read. One byte more than a record holds
    /// is read, to detect truncation.
    words: Vec<u8>,
}

impl FoundCommand {
    pub fn of(pid: Pid) -> Self {
        let through = |tid: Tid| {
            let (file, mut words) = (File::open(path_of(tid, "cmdline")?).ok()?, Vec::new());
            let most = COMMAND_LINE_ROOM as u64 + 1;
            (file.take(most).read_to_end(&mut words).ok()? > 0).then_some(words)
        };
        // The leader may have ended before the other threads.
        let others = || {
            processes::threads_of(pid)
                .ok()?
                .into_iter()
                .find_map(through)
        };
        let words = through(Tid(pid.0)).or_else(others).unwrap_or_default();
        Self { words }
    }

    /// Reads the command line again, and keeps the old one if the process has exited.
    pub fn read_again(&mut self, pid: Pid) {
        let again = Self::of(pid);
        if !again.words.is_empty() {
            *self = again;
        }
    }

    /// The record for a process that is stopped at its exec. `header` gives the task and the time.
    pub(crate) fn after_exec(self, header: Header) -> (Header, Vec<u8>) {
        self.record(header, 0, None)
    }

    pub fn at_attach(mut self, header: Header, parent: Option<Pid>) -> (Header, Vec<u8>) {
        // A server that sets its process title pads the rest of its arguments with NULs.
        while self.words.ends_with(&[0, 0]) {
            self.words.pop();
        }
        self.record(header, command_flag::FOUND, parent)
    }

    fn record(self, header: Header, flags: u16, parent: Option<Pid>) -> (Header, Vec<u8>) {
        let header = Header {
            kind: kind::COMMAND_LINE,
            flags,
            code: self.words.len() as u32,
            ..header
        };
        let fixed = CommandLine {
            parent: parent.map_or(0, |parent| parent.0),
            reserved: 0,
        };
        let kept = &self.words[..self.words.len().min(COMMAND_LINE_ROOM)];
        (header, [fixed.as_bytes(), kept].concat())
    }
}
