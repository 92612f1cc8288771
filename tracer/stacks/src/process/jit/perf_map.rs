//! Reads the `/tmp/perf-PID.map` that a runtime appends to.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    ops::Range,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::names::JitNames;
use crate::elf::{file::OffsetReader, find::reopen_regular};
use rtrace_kernel::{
    mappings::roots,
    status::{TaskStatus, started_at},
};
use rtrace_model::{Pid, Tid};

const LINE_LIMIT: u64 = 4096;
/// The most bytes read for one stack, so that a huge file cannot stall the trace.
const READ_LIMIT: u64 = 64 << 20;

pub struct PerfMap {
    /// The process's pid in its own pid namespace, which is the one in the file's name.
    inner: Pid,
    owner: Option<u32>,
    /// The process's start time. A file last written before it is from an earlier process with this
    /// pid.
    born: Option<SystemTime>,
    file: Option<File>,
    read: u64,
}

impl PerfMap {
    /// Call this while the process is alive, if possible. `born` is its start time, if that was
    /// seen.
    pub fn new(pid: Pid, born: Option<SystemTime>) -> Self {
        let status = TaskStatus::of(Tid(pid.0));
        let last_of = |key| status.numbers(key).last();
        Self {
            inner: last_of("NSpid").map_or(pid, Pid),
            owner: last_of("Uid"),
            born: born.or_else(|| started_at(pid)),
            file: None,
            read: 0,
        }
    }

    /// Reads the lines that the runtime has appended since the last call.
    pub fn refresh(&mut self, family: &[Pid], names: &mut JitNames) {
        if self.file.is_none() {
            self.file = self.open(family);
        }
        let Some(file) = &self.file else { return };
        let len = file.metadata().map_or(0, |metadata| metadata.len());
        if len < self.read {
            self.read = 0;
            names.forget();
        }
        if len == self.read {
            return;
        }
        let mut lines = BufReader::new(OffsetReader::new(file, self.read).take(READ_LIMIT));
        let mut line = Vec::new();
        while (&mut lines)
            .take(LINE_LIMIT)
            .read_until(b'\n', &mut line)
            .is_ok()
            && (line.ends_with(b"\n") || line.len() as u64 == LINE_LIMIT)
        {
            self.read += line.len() as u64;
            if let Some((code, name)) = parse(&String::from_utf8_lossy(&line)) {
                names.add(code, name.into(), Vec::new());
            }
            line.clear();
        }
    }

    fn open(&self, family: &[Pid]) -> Option<File> {
        // Use only the first root that exists. Under any other, this pid may mean a different
        // process.
        let root = roots(family).find_map(|root| File::open(root).ok())?;
        let path = format!("tmp/perf-{}.map", self.inner);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let place = openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        let file = reopen_regular(&place.into())?;
        let metadata = file.metadata().ok()?;
        let is_own = metadata.uid() == 0 || self.owner.is_none_or(|uid| uid == metadata.uid());
        // File timestamps come from a coarse clock, so allow a margin.
        let written = metadata
            .modified()
            .ok()?
            .checked_add(Duration::from_millis(20))?;
        (is_own && self.born.is_none_or(|born| written >= born)).then_some(file)
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.split_once(' ')?;
    let (size, name) = rest.split_once(' ')?;
    let start = hex(start)?;
    Some((start..start.checked_add(hex(size)?)?, name.trim()))
}
