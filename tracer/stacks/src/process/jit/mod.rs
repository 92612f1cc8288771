//! Names for JIT code, from the perf maps and jitdumps that runtimes write for perf.

mod dump;
mod names;
mod perf_map;

use std::{fs::File, mem, time::SystemTime};

use self::{dump::JitDump, names::JitNames, perf_map::PerfMap};
use rtrace_model::{Frame, Nanos, Pid};

/// The most jitdumps read for a process. Each runtime, or copy of a runtime, in it writes its own.
const DUMPS_LIMIT: usize = 4;

/// The names of one process's JIT code, and the files that they come from.
pub struct JitCode {
    perf_map: PerfMap,
    dumps: Vec<JitDump>,
    names: JitNames,
    /// Whether the files have been read for the current stack. `is_counted` says whether that stack
    /// has been counted as having an unnamed frame.
    is_refreshed: bool,
    is_counted: bool,
}

impl JitCode {
    /// Call this while the process is alive, if possible. `born` is its start time, if that was
    /// seen.
    pub fn new(pid: Pid, born: Option<SystemTime>) -> Self {
        Self {
            perf_map: PerfMap::new(pid, born),
            dumps: Vec::new(),
            names: JitNames::default(),
            is_refreshed: false,
            is_counted: false,
        }
    }

    pub fn add_dump(&mut self, file: File) {
        if self.dumps.len() < DUMPS_LIMIT {
            self.dumps.push(JitDump::new(file));
        }
    }

    /// Resets the per-stack state. Call it before each stack.
    pub fn begin(&mut self) {
        (self.is_refreshed, self.is_counted) = (false, false);
    }

    /// The frame for `address`. The name is looked up at `within`, which for a return address is
    /// inside the call instruction.
    pub fn frame(
        &mut self,
        address: u64,
        within: u64,
        family: &[Pid],
        time: Option<Nanos>,
    ) -> Frame {
        if !mem::replace(&mut self.is_refreshed, true) {
            self.refresh(family, time);
        }
        self.names.frame(address, within, &mut self.is_counted)
    }

    fn refresh(&mut self, family: &[Pid], time: Option<Nanos>) {
        self.perf_map.refresh(family, &mut self.names);
        for dump in &mut self.dumps {
            dump.refresh(time, &mut self.names);
        }
    }

    /// Reads the rest of the runtime's files. Returns the frames that were named late, and how many
    /// stacks still have an unnamed frame.
    pub fn finish(mut self, family: &[Pid]) -> (Vec<Frame>, u64) {
        if self.names.unnamed_stacks > 0 {
            self.refresh(family, None);
        }
        (self.names.late, self.names.unnamed_stacks)
    }
}
